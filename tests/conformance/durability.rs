//! `Applied` means on disk, even in a session that has traded durability for speed.

use std::pin::pin;

use idem_runtime::ErrorKind;
use idem_support::database::{Server, TestDb};
use idem_support::database_tests;
use idem_support::sql::{Dialect, TestBackend, run};
use sqlx::{Postgres, Sqlite};

use crate::harness::{APPLIED, DUPLICATE, Handler, Pause, assert_fails, assert_redelivery_applies};

database_tests!(sqlite: synchronous_is_at_least_full);
database_tests!(postgres: synchronous_commit_is_never_off_or_weakened);
database_tests!(servers: database_crash_keeps_what_was_applied_and_nothing_else);

async fn synchronous_is_at_least_full(db: &TestDb<Sqlite>) {
    for (session, level) in [("OFF", 2), ("NORMAL", 2), ("FULL", 2), ("EXTRA", 3)] {
        let setting = format!("PRAGMA synchronous = {session}");
        let store = db.store_on(db.pool_with(1, &setting).await).await;
        for handler in Handler::ALL {
            // SQLite refuses to change this inside a transaction, so it holds for the commit.
            let call = handler.run(&store, session, async |tx| {
                let found: u8 = run(&mut *tx, "PRAGMA synchronous").await?[0][0].parse()?;
                assert!(found >= level, "{handler:?} in {session}: {found}");
                Ok(())
            });
            assert_eq!(call.await.unwrap(), APPLIED);
        }
    }
}

async fn synchronous_commit_is_never_off_or_weakened(db: &TestDb<Postgres>) {
    // A deferred trigger runs inside the commit.
    db.run(
        "CREATE TABLE at_commit (label TEXT, setting TEXT);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO at_commit VALUES (NEW.label, current_setting('synchronous_commit'));
             RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER note AFTER INSERT ON effects
             INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()",
    )
    .await;
    for (session, expected) in [
        ("off", "on"),
        ("on", "on"),
        ("remote_apply", "remote_apply"),
    ] {
        let setting = format!("SET synchronous_commit = {session}");
        let store = db.store_on(db.pool_with(1, &setting).await).await;
        for handler in Handler::ALL {
            handler.deliver(&store, session).await.unwrap();
        }
        let seen = format!("SELECT setting FROM at_commit WHERE label = '{session}'");
        assert_eq!(db.column(&seen).await, [expected; 3]);
    }
}

async fn database_crash_keeps_what_was_applied_and_nothing_else<DB: TestBackend>(db: &TestDb<DB>) {
    let hasty = match DB::DIALECT {
        Dialect::Postgres => "SET synchronous_commit = off",
        _ => "DO 0",
    };
    let store = db.store_on(db.pool_with(2, hasty).await).await;
    let (handler, pause) = (Handler::Dedup, Pause::default());
    let mut unfinished = pin!(handler.deliver_paused(&store, "unfinished", &pause, Ok(())));
    pause.reach(&mut unfinished).await;
    let ids: Vec<_> = (10..30).map(|n| n.to_string()).collect();
    for id in &ids {
        assert_eq!(handler.deliver(&store, id).await.unwrap(), APPLIED);
    }

    Server::<DB>::crash().await;
    Server::<DB>::start().await;

    pause.resume();
    assert_fails(unfinished.await, ErrorKind::Unavailable);
    assert_eq!(db.effects().await, ids);
    for id in &ids {
        assert_eq!(handler.deliver(&store, id).await.unwrap(), DUPLICATE);
    }
    assert_redelivery_applies(db, handler, &store, "unfinished").await;
}
