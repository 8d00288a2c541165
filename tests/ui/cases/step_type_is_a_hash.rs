use idem_runtime::{StableKey, Tx, idempotent};
use sqlx::Sqlite;

#[derive(StableKey)]
pub struct Checksum(String);

#[derive(StableKey)]
pub struct Reference(Checksum);

pub struct Event {
    pub id: String,
    pub reference: Reference,
}

#[idempotent(key = "id", strategy = "dedup_table")]
pub async fn handle(tx: &mut Tx<Sqlite>, event: &Event) -> sqlx::Result<()> {
    tx.outbound_key(("charge", &event.reference))?;
    Ok(())
}

fn main() {}
