use idem_runtime::{Tx, idempotent};
use sqlx::Sqlite;

struct Event {
    event_id: String,
    entity_id: u64,
    updated_at: i64,
}

#[idempotent(key = "event_id", strategy = "versioned", version = "updated_at as time")]
async fn handle(_tx: &mut Tx<Sqlite>, event: &Event) -> anyhow::Result<()> {
    Ok(())
}

fn main() {}
