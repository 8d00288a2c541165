//! Databases that release 0.1.0 wrote still open whole. Each holds the messages of `vectors.json`,
//! one unresolved outbound attempt and one dead letter. They are never written again.

use idem_runtime::dead_letters::Header;
use idem_runtime::{ErrorKind, Layout, Outcome, Store};
use idem_support::database::TestDb;
use idem_support::sql::TestBackend;
use sqlx::{MySql, Postgres, Sqlite};

use crate::{Message, Vector, charge, project};

#[tokio::test]
async fn sqlite() {
    let db = TestDb::<Sqlite>::create().await;
    let file = db
        .column("SELECT file FROM pragma_database_list")
        .await
        .remove(0);
    std::fs::write(file, include_bytes!("format-1/sqlite.db")).unwrap();
    assert_opens_whole(db, Layout::Flat).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres() {
    let db = TestDb::<Postgres>::create().await;
    db.run(include_str!("format-1/postgres.sql")).await;
    assert_opens_whole(db, Layout::Flat).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_partitioned() {
    let db = TestDb::<Postgres>::create().await;
    db.run(include_str!("format-1/postgres-partitioned.sql"))
        .await;
    assert_opens_whole(db, Layout::Partitioned).await;
}

#[tokio::test]
#[ignore = "needs MySQL or MariaDB"]
async fn mysql() {
    let db = TestDb::<MySql>::create().await;
    db.run(include_str!("format-1/mysql.sql")).await;
    assert_opens_whole(db, Layout::Flat).await;
}

async fn assert_opens_whole<DB: TestBackend>(db: TestDb<DB>, layout: Layout) {
    let store = Store::open(db.pool(2).await).await.unwrap();
    assert_eq!(store.layout().await.unwrap(), layout);
    let kind = |error: sqlx::Error| ErrorKind::of(&error);

    for vector in Vector::all() {
        let (store, message) = (vector.scoped(&store), &vector.message);
        assert_eq!(charge(&store, message).await.unwrap(), Outcome::Duplicate);
        assert_eq!(project(&store, message).await.unwrap(), Outcome::Duplicate);
        let changed = Message {
            amount: 1,
            ..message.clone()
        };
        assert_eq!(
            charge(&store, &changed).await.map_err(kind),
            Err(Some(ErrorKind::KeyConflict))
        );
        if let Some(position) = message.position.checked_sub(1) {
            let older = Message {
                position,
                ..message.clone()
            };
            assert_eq!(project(&store, &older).await.unwrap(), Outcome::Stale);
        }
    }

    let unresolved = Message {
        id: "evt_unresolved".to_owned(),
        ..Vector::all().remove(0).message
    };
    assert_eq!(
        charge(&store, &unresolved).await.map_err(kind),
        Err(Some(ErrorKind::LateRedelivery))
    );

    let parked = store
        .dead_letters()
        .list(Some("format"), None, 10)
        .await
        .unwrap();
    let letter = store
        .dead_letters()
        .get(parked[0].id)
        .await
        .unwrap()
        .unwrap()
        .letter;
    assert_eq!(letter.body.as_deref(), Some(&b"\xff\0not json"[..]));
    assert_eq!(letter.headers, [Header::new("ce_id", "evt_9")]);

    db.run("DELETE FROM idem_claims; DELETE FROM idem_versions")
        .await;
    for vector in Vector::all() {
        vector.assert_applies_with_its_keys(&store).await;
    }
    db.remove().await;
}
