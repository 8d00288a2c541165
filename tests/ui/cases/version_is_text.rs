use idem_runtime::{Store, Tx, idempotent};
use sqlx::Sqlite;

struct Event {
    event_id: String,
    entity_id: u64,
    version: &'static str,
}

#[idempotent(key = "event_id", strategy = "versioned")]
async fn handle(_tx: &mut Tx<Sqlite>, event: &Event) -> anyhow::Result<()> {
    Ok(())
}

async fn deliver(store: &Store<Sqlite>, event: &Event) -> anyhow::Result<()> {
    handle(store, event).await?;
    Ok(())
}

fn main() {}
