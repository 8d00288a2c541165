use idem_runtime::{Store, Tx, idempotent};
use sqlx::Sqlite;

struct Event {
    event_id: String,
}

#[idempotent(key = "Uuid::new_v4()", strategy = "dedup_table", assume_stable = "no reason admits this")]
async fn handle(_tx: &mut Tx<Sqlite>, event: &Event) -> anyhow::Result<()> {
    Ok(())
}

async fn deliver(store: &Store<Sqlite>, event: &Event) -> anyhow::Result<()> {
    handle(store, event).await?;
    Ok(())
}

fn main() {}
