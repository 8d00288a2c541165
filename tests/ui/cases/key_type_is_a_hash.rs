use idem_runtime::{StableKey, Store, Tx, idempotent};
use sqlx::Sqlite;

#[derive(StableKey)]
pub struct PayloadHash(String);

pub struct Event {
    pub id: PayloadHash,
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn handle(_tx: &mut Tx<Sqlite>, event: &Event) -> sqlx::Result<()> {
    Ok(())
}

pub async fn call(store: &Store<Sqlite>, event: &Event) -> sqlx::Result<()> {
    handle(store, event).await.map(drop)
}

fn main() {}
