use idem_runtime::{Store, Tx, idempotent};
use sqlx::Sqlite;

struct Price {
    cents: u64,
}

struct Event {
    event_id: String,
    price: Price,
}

#[idempotent(key = "event_id", strategy = "dedup_table", verify = "price")]
async fn handle(_tx: &mut Tx<Sqlite>, event: &Event) -> anyhow::Result<()> {
    Ok(())
}

async fn deliver(store: &Store<Sqlite>, event: &Event) -> anyhow::Result<()> {
    handle(store, event).await?;
    Ok(())
}

fn main() {}
