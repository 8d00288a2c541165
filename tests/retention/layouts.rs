//! Choosing a layout, and opening tables that have one.

use futures_util::future::join_all;
use idem_runtime::{ErrorKind, Layout, Store};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use sqlx::Postgres;

database_tests!(postgres: a_layout_is_kept_as_it_was_found);
database_tests!(sqlite: only_postgresql_has_partitions);

async fn a_layout_is_kept_as_it_was_found(db: &TestDb<Postgres>) {
    let store = db.store().await;
    assert_eq!(store.layout().await.unwrap(), db.layout());
    for layout in [Layout::Flat, Layout::Partitioned] {
        let opened = Store::open_with_layout(store.pool().clone(), layout).await;
        let refusal = (layout != db.layout()).then_some(ErrorKind::Schema);
        assert_eq!(opened.err().map(|error| error.kind()), refusal);
    }
}

async fn only_postgresql_has_partitions<DB: TestBackend>(db: &TestDb<DB>) {
    let opened = Store::open_with_layout(db.pool(1).await, Layout::Partitioned).await;
    let refusal = opened.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Misuse);
    assert!(refusal.to_string().contains("PostgreSQL"), "{refusal}");
    assert!(db.try_run("SELECT 1 FROM idem_claims").await.is_err());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn many_nodes_create_the_partitioned_layout_at_once() {
    let db = TestDb::<Postgres>::create().await;
    let open = async |_| Store::open_with_layout(db.pool(1).await, Layout::Partitioned).await;
    for store in join_all((0..8).map(open)).await {
        assert_eq!(store.unwrap().layout().await.unwrap(), Layout::Partitioned);
    }
    db.remove().await;
}
