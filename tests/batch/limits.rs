//! What a batch may take from the program around it.

use std::sync::Arc;

use idem_runtime::{Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, run};
use idem_support::wait::within;

database_tests!(sqlite: a_long_batch_holds_one_group_of_futures);
database_tests!(postgres: a_group_shares_one_transaction);
database_tests!(other_users_of_a_pool_of_two_get_their_turn);

#[idempotent(key = "id", strategy = "dedup_table", assume_stable = "ids start at 0")]
async fn claim_only<DB: TestBackend>(_tx: &mut Tx<DB>, id: u64) -> sqlx::Result<()> {
    Ok(())
}

async fn a_long_batch_holds_one_group_of_futures<DB: TestBackend>(db: &TestDb<DB>) {
    let alive = Arc::new(());
    let count_futures = |slot, id| {
        let alive = Arc::clone(&alive);
        async move {
            claim_only::<DB>(slot, id)
                .await
                .map(|_| Arc::strong_count(&alive) - 1)
                .unwrap()
        }
    };
    let counts = db.store().await.batch(0..20_000, count_futures).await;
    assert!(counts.iter().all(|&count| count <= 512));
    assert_eq!(db.int("SELECT count(*) FROM idem_claims").await, 20_000);
}

#[idempotent(key = "id", strategy = "dedup_table", assume_stable = "ids start at 0")]
async fn transaction_id<DB: TestBackend>(tx: &mut Tx<DB>, id: u64) -> sqlx::Result<String> {
    Ok(run(&mut *tx, "SELECT pg_current_xact_id()")
        .await?
        .remove(0)
        .remove(0))
}

async fn a_group_shares_one_transaction<DB: TestBackend>(db: &TestDb<DB>) {
    let results = db.store().await.batch(0..3, transaction_id).await;
    let mut ids: Vec<_> = results
        .into_iter()
        .map(|result| result.unwrap().applied().unwrap())
        .collect();
    ids.dedup();
    assert_eq!(ids.len(), 1);
}

async fn other_users_of_a_pool_of_two_get_their_turn<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store_on(db.pool(2).await).await;
    let mut endless = tokio::task::JoinSet::new();
    for worker in 0..6_u64 {
        let (store, ids) = (store.clone(), (worker << 32..).step_by(100));
        endless.spawn(async move {
            for first in ids {
                claim_only(&store, first).await.unwrap();
                store.batch(first..first + 100, claim_only).await;
            }
        });
    }
    for _ in 0..20 {
        let mut connection = within("a connection", store.pool().acquire())
            .await
            .unwrap();
        assert_eq!(
            DB::on_connection(&mut connection, "SELECT 1")
                .await
                .unwrap(),
            [["1"]]
        );
    }
    assert!(
        endless.try_join_next().is_none(),
        "the load must have lasted"
    );
    endless.shutdown().await;
}

database_tests!(sqlite: a_batch_over_iterator_adapters_can_be_spawned);

async fn a_batch_over_iterator_adapters_can_be_spawned<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, pairs) = (db.store().await, [(1, true), (2, false), (3, true)]);
    let batch = tokio::spawn(async move {
        let ids = pairs.iter().filter(|pair| pair.1).map(|pair| &pair.0);
        store.batch(ids, |slot, id| claim_only(slot, *id)).await
    });
    assert_eq!(batch.await.unwrap().len(), 2);
    assert_eq!(db.int("SELECT count(*) FROM idem_claims").await, 2);
}
