use idem_runtime::{Store, Tx, idempotent};
use sqlx::Sqlite;

struct Meta {
    id: String,
}

struct Event {
    meta: Option<Meta>,
}

#[idempotent(key = "meta.uuid", strategy = "dedup_table")]
async fn handle(_tx: &mut Tx<Sqlite>, event: &Event) -> anyhow::Result<()> {
    Ok(())
}

async fn deliver(store: &Store<Sqlite>, event: &Event) -> anyhow::Result<()> {
    handle(store, event).await?;
    Ok(())
}

fn main() {}
