use idem_runtime::{Store, Tx, idempotent};
use sqlx::Sqlite;

struct Event {
    event_id: String,
    amount: i64,
}

#[idempotent(key = "event_id", strategy = "dedup_table")]
async fn handle(_tx: &mut Tx<Sqlite>, Event { amount, .. }: &Event) -> anyhow::Result<()> {
    Ok(())
}

async fn deliver(store: &Store<Sqlite>, event: &Event) -> anyhow::Result<()> {
    handle(store, event).await?;
    Ok(())
}

fn main() {}
