use idem_runtime::{Tx, idempotent};
use sqlx::Sqlite;

pub struct Event {
    pub id: String,
    pub body: String,
}

fn sha256(text: &str) -> String {
    text.into()
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn inner(_tx: &mut Tx<Sqlite>, id: &str) -> sqlx::Result<()> {
    Ok(())
}

#[idempotent(key = "id", strategy = "natural")]
pub async fn handle(tx: &mut Tx<Sqlite>, event: &Event) -> sqlx::Result<()> {
    let id = sha256(&event.body);
    inner(&mut *tx, &id).await.map(drop)
}

fn main() {}
