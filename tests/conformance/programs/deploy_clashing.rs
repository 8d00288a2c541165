//! A service in which two handlers have one name. It opens the SQLite store at the URL it is given.

#![expect(dead_code, reason = "a handler is registered without being called")]

use idem_runtime::{Store, Tx, idempotent};
use sqlx::{Sqlite, SqlitePool};

#[idempotent(key = "id", strategy = "dedup_table", name = "orders.placed")]
async fn bill(_tx: &mut Tx<Sqlite>, id: &str) -> sqlx::Result<()> {
    Ok(())
}

#[idempotent(key = "id", strategy = "dedup_table", name = "orders.placed")]
async fn ship(_tx: &mut Tx<Sqlite>, id: &str) -> sqlx::Result<()> {
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let url = std::env::args().nth(1).expect("a database URL");
    Store::open(SqlitePool::connect(&url).await?).await?;
    Ok(())
}
