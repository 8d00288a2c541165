use idem_runtime::{Tx, idempotent};
use sqlx::Sqlite;

enum Event {
    Paid { event_id: String },
}

#[idempotent(key = "*.event_id", strategy = "dedup_table")]
async fn handle(_tx: &mut Tx<Sqlite>, event: &Event) -> anyhow::Result<()> {
    Ok(())
}

fn main() {}
