use idem_runtime::{Store, Tx, idempotent};
use sqlx::Sqlite;

struct Event {
    event_id: String,
}

#[idempotent(key = "event_id", strategy = "dedup_table")]
async fn handle(_tx: &mut Tx<Sqlite>, event: &Event) -> anyhow::Result<()> {
    let key = uuid::Uuid::new_v4().to_string();
    let request = reqwest::Client::new().post("http://payments.invalid/charges");
    request.header("Idempotency-Key", key).send().await?;
    Ok(())
}

async fn deliver(store: &Store<Sqlite>, event: &Event) -> anyhow::Result<()> {
    handle(store, event).await?;
    Ok(())
}

fn main() {}
