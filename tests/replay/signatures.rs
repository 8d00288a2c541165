//! With `replay`, a handler still acts like the function that was written.

#![deny(warnings, clippy::pedantic)]

use std::rc::Rc;

use idem_runtime::{Reply, Store, Tx, idempotent};
use idem_support::database::TestDb;
use sqlx::Sqlite;

/// Not `Send`, though the handler's future is.
#[derive(Debug)]
struct Local(#[expect(dead_code, reason = "it only makes the type local")] Rc<()>);

impl From<idem_runtime::Error> for Local {
    fn from(_: idem_runtime::Error) -> Self {
        Self(Rc::default())
    }
}

type Counted = Result<usize, Local>;

#[idempotent(
    key = "id",
    strategy = "dedup_table",
    retention = "forever",
    replay = "forever"
)]
async fn count(_tx: &mut Tx<Sqlite>, id: String, mut extra: Vec<u8>) -> Counted {
    if extra.is_empty() {
        return Ok(0);
    }
    extra.extend(id.into_bytes());
    Ok(extra.len())
}

trait Till {
    #[idempotent(replay)]
    async fn total(&self, tx: &mut Tx<Sqlite>, id: &str) -> sqlx::Result<i64>;
}

struct Fixed(i64);

impl Till for Fixed {
    #[idempotent(
        name = "replay.till",
        key = "id",
        strategy = "dedup_table",
        replay = "1h"
    )]
    async fn total(&self, tx: &mut Tx<Sqlite>, id: &str) -> sqlx::Result<i64> {
        let select = sqlx::query_scalar("SELECT ?").bind(self.0);
        select.fetch_one(&mut *tx).await
    }
}

#[idempotent(key = "id", strategy = "dedup_table", replay = "1h")]
async fn nothing(_tx: &mut Tx<Sqlite>, id: &str) -> sqlx::Result<()> {
    Ok(())
}

#[tokio::test]
async fn early_returns_aliases_methods_and_unit_are_replayed() {
    let db = TestDb::<Sqlite>::create().await;
    let store = db.store().await;
    let spawned = |store: Store<Sqlite>, extra| {
        tokio::spawn(async move { count(&store, "a".to_owned(), extra).await.ok() })
    };
    assert_eq!(
        spawned(store.clone(), vec![]).await.unwrap(),
        Some(Reply::Applied(0))
    );
    store.prune().await.unwrap();
    assert_eq!(
        spawned(store.clone(), vec![1]).await.unwrap(),
        Some(Reply::Replayed(0))
    );

    assert_eq!(
        Fixed(5).total(&store, "a").await.unwrap(),
        Reply::Applied(5)
    );
    assert_eq!(
        Fixed(6).total(&store, "a").await.unwrap(),
        Reply::Replayed(5)
    );

    assert_eq!(nothing(&store, "a").await.unwrap(), Reply::Applied(()));
    assert_eq!(nothing(&store, "a").await.unwrap(), Reply::Replayed(()));
}
