use idem_runtime::{Store, Tx, idempotent};
use sqlx::Sqlite;

struct Event {
    event_id: String,
}

#[idempotent(key = "event_id", strategy = "dedup_table")]
async fn handle(_tx: &mut Tx<Sqlite>, event: &Event, pool: &sqlx::SqlitePool) -> anyhow::Result<()> {
    sqlx::query("DELETE FROM carts").execute(pool).await?;
    Ok(())
}

async fn deliver(store: &Store<Sqlite>, event: &Event) -> anyhow::Result<()> {
    handle(store, event, store.pool()).await?;
    Ok(())
}

fn main() {}
