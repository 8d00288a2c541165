use idem_runtime::{Store, Tx, idempotent};
use sqlx::Sqlite;

struct Receipt;

#[idempotent(key = "id", strategy = "dedup_table", replay = "24h")]
async fn handle(_tx: &mut Tx<Sqlite>, id: &str) -> anyhow::Result<Receipt> {
    Ok(Receipt)
}

async fn deliver(store: &Store<Sqlite>) -> anyhow::Result<()> {
    handle(store, "a").await?.value();
    Ok(())
}

fn main() {}
