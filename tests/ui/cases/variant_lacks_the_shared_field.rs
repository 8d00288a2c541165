use idem_runtime::{SharedFields, Tx, idempotent};
use sqlx::Sqlite;

#[derive(SharedFields)]
#[shared(event_id: String)]
enum Event {
    Paid { event_id: String },
    Refunded { amount: i64 },
}

#[idempotent(key = "*.event_id", strategy = "dedup_table")]
async fn handle(_tx: &mut Tx<Sqlite>, event: &Event) -> anyhow::Result<()> {
    Ok(())
}

fn main() {}
