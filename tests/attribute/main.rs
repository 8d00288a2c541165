//! The rewritten function acts like the one that was written. These handlers run on SQLite, and the
//! workspace's pedantic clippy over this crate checks that the expansion sets off no lint.

mod attributes;
mod enums;
mod fields;
mod methods;
mod signatures;
mod suspicious;
mod verify;
mod versions;

use idem_runtime::{Store, Tx};
use idem_support::database::TestDb;
use sqlx::Sqlite;

#[derive(Clone, Debug, serde::Deserialize)]
struct Event {
    id: String,
    amount: i64,
}

fn event(id: &str) -> Event {
    Event {
        id: id.to_owned(),
        amount: 10,
    }
}

async fn open() -> (TestDb<Sqlite>, Store<Sqlite>) {
    let db = TestDb::create().await;
    let store = Store::open(db.pool(2).await).await.unwrap();
    (db, store)
}

async fn record(tx: &mut Tx<Sqlite>, label: &str) -> sqlx::Result<()> {
    idem_support::sql::record(tx, label).await
}
