use idem_runtime::{Store, Tx, idempotent};
use sqlx::Sqlite;

struct Event {
    event_id: String,
}

#[idempotent(key = "event_id", strategy = "dedup_table")]
async fn handle(tx: &mut Tx<Sqlite>, event: &Event) -> anyhow::Result<()> {
    let now = std::time::UNIX_EPOCH.elapsed()?.as_secs();
    tx.outbound_key(("charge", now))?;
    Ok(())
}

async fn deliver(store: &Store<Sqlite>, event: &Event) -> anyhow::Result<()> {
    handle(store, event).await?;
    Ok(())
}

fn main() {}
