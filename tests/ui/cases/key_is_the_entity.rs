use idem_runtime::{Store, Tx, idempotent};
use sqlx::Sqlite;

struct Change {
    id: i64,
    version: u64,
}

#[idempotent(key = "id", strategy = "versioned", entity = "id")]
async fn handle(_tx: &mut Tx<Sqlite>, change: &Change) -> anyhow::Result<()> {
    Ok(())
}

async fn deliver(store: &Store<Sqlite>, change: &Change) -> anyhow::Result<()> {
    handle(store, change).await?;
    Ok(())
}

fn main() {}
