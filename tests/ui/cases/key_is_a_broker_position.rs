use idem_runtime::{Tx, idempotent};

struct Event {
    place: idem_consumer::Position,
}

#[idempotent(key = "place", strategy = "dedup_table")]
async fn handle(_tx: &mut Tx<sqlx::Sqlite>, event: &Event) -> sqlx::Result<()> {
    Ok(())
}

fn main() {}
