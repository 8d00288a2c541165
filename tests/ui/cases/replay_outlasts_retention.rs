use idem_runtime::{Store, Tx, idempotent};
use sqlx::Sqlite;

#[idempotent(key = "id", strategy = "dedup_table", retention = "1h", replay = "24h")]
async fn handle(_tx: &mut Tx<Sqlite>, id: &str) -> anyhow::Result<i64> {
    Ok(7)
}

async fn deliver(store: &Store<Sqlite>) -> anyhow::Result<()> {
    handle(store, "a").await?.value();
    Ok(())
}

fn main() {}
