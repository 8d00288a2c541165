//! Rebuilding a projection from the start of its stream.

use idem_runtime::{Outcome, Store, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, record};

database_tests!(
    after_a_reset_every_message_applies,
    a_reset_goes_page_by_page
);

struct Change {
    entity_id: u32,
    version: u32,
}

macro_rules! projecting {
    ($function:ident, $($option:tt)*) => {
        #[idempotent(key = "entity_id", strategy = "versioned", assume_stable = "one change a version", $($option)*)]
        async fn $function<DB: TestBackend>(tx: &mut Tx<DB>, change: &Change) -> sqlx::Result<()> {
            record(&mut *tx, &format!("{} v{}", change.entity_id, change.version)).await
        }
    };
}

projecting!(upsert, name = "orders.upsert", stream = "orders");
projecting!(delete, name = "orders.delete", stream = "orders");
projecting!(audit, name = "audit");

/// How many of the stream's three messages apply.
async fn replay<DB: TestBackend>(store: &Store<DB>) -> usize {
    let change = |entity_id, version| Change { entity_id, version };
    let outcomes = [
        upsert(store, &change(1, 1)).await,
        upsert(store, &change(2, 1)).await,
        delete(store, &change(1, 2)).await,
    ];
    outcomes
        .into_iter()
        .filter_map(|outcome| outcome.unwrap().applied())
        .count()
}

async fn after_a_reset_every_message_applies<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let (tenant, audited) = (
        store.scoped("acme"),
        Change {
            entity_id: 1,
            version: 1,
        },
    );
    assert_eq!((replay(&store).await, replay(&tenant).await), (3, 3));
    audit(&store, &audited).await.unwrap();
    db.run("DELETE FROM effects").await;
    assert_eq!(replay(&store).await, 0);

    let stream = store.stream("orders").await.unwrap();
    assert_eq!(stream.handlers(), ["orders.delete", "orders.upsert"]);
    assert_eq!(stream.reset(|_| {}).await.unwrap(), 2);

    assert_eq!((replay(&store).await, replay(&tenant).await), (3, 0));
    assert_eq!(audit(&store, &audited).await.unwrap(), Outcome::Duplicate);
    assert_eq!(db.effects().await, ["1 v1", "1 v2", "2 v1"]);

    assert_eq!(stream.in_all_scopes().reset(|_| {}).await.unwrap(), 4);
    assert_eq!(replay(&tenant).await, 3);
}

async fn a_reset_goes_page_by_page<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let changes: Vec<_> = (0..1100)
        .map(|entity_id| Change {
            entity_id,
            version: 1,
        })
        .collect();
    store.batch(&changes, upsert).await;

    let (stream, mut progress) = (store.stream("orders").await.unwrap(), Vec::new());
    assert_eq!(
        stream
            .reset(|removed| progress.push(removed))
            .await
            .unwrap(),
        1100
    );
    assert_eq!(progress, [500, 1000, 1100]);
    assert_eq!(stream.entities().await.unwrap(), 0);
}
