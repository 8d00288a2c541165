use idem_runtime::{Store, Tx, idempotent};
use sqlx::Sqlite;

struct Event {
    event_id: String,
    entity_id: u64,
    version: u64,
    delta: i64,
}

#[idempotent(key = "event_id", strategy = "versioned")]
async fn handle(tx: &mut Tx<Sqlite>, event: &Event) -> anyhow::Result<()> {
    sqlx::query("UPDATE stock SET count = count + $1")
        .bind(event.delta)
        .execute(&mut *tx)
        .await?;
    Ok(())
}

async fn deliver(store: &Store<Sqlite>, event: &Event) -> anyhow::Result<()> {
    handle(store, event).await?;
    Ok(())
}

fn main() {}
