use idem_runtime::{Store, Tx, idempotent};
use sqlx::Sqlite;

fn sha256(text: &str) -> String {
    text.to_owned()
}

struct Event {
    event_id: String,
    body: String,
}

#[idempotent(key = "event_id", strategy = "dedup_table")]
async fn handle(_tx: &mut Tx<Sqlite>, event: &Event) -> anyhow::Result<()> {
    let request = reqwest::Client::new().post("http://payments.invalid/charges");
    request.header("Idempotency-Key", sha256(&event.body)).send().await?;
    Ok(())
}

async fn deliver(store: &Store<Sqlite>, event: &Event) -> anyhow::Result<()> {
    handle(store, event).await?;
    Ok(())
}

fn main() {}
