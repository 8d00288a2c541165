use idem_runtime::{Store, Tx, idempotent};
use sqlx::Sqlite;

struct Event {
    event_id: String,
}

#[idempotent(key = "event_id", strategy = "natural")]
async fn handle(tx: &mut Tx<Sqlite>, event: &Event) -> anyhow::Result<()> {
    sqlx::query("INSERT INTO audit (note) VALUES ('seen')")
        .execute(&mut *tx)
        .await?;
    Ok(())
}

async fn deliver(store: &Store<Sqlite>, event: &Event) -> anyhow::Result<()> {
    handle(store, event).await?;
    Ok(())
}

fn main() {}
