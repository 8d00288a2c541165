//! The handlers of the program whose database the command is run on.

use idem_runtime::{OutboundKey, Outcome, Tx, idempotent};
use idem_support::sql::{TestBackend, record};

pub const APPLIED: Outcome<()> = Outcome::Applied(());

pub struct Event {
    pub source: String,
    pub id: String,
    pub version: i64,
}

pub fn event(id: &str) -> Event {
    Event {
        source: "shop".to_owned(),
        id: id.to_owned(),
        version: 7,
    }
}

#[idempotent(
    key = "event_id",
    strategy = "dedup_table",
    name = "billing.credit",
    retention = "7d"
)]
pub async fn credit<DB: TestBackend>(tx: &mut Tx<DB>, event_id: &str) -> sqlx::Result<()> {
    record(&mut *tx, event_id).await
}

#[idempotent(
    key = "source, id",
    strategy = "dedup_table",
    name = "cloud",
    retention = "forever"
)]
pub async fn cloud<DB: TestBackend>(
    tx: &mut Tx<DB>,
    event: &Event,
) -> sqlx::Result<[OutboundKey; 2]> {
    Ok([
        tx.outbound_key("charge")?,
        tx.outbound_key(("refund", &event.id, 3))?,
    ])
}

#[idempotent(
    key = "id",
    strategy = "versioned",
    entity = "source",
    name = "orders.upsert",
    stream = "orders"
)]
pub async fn upsert<DB: TestBackend>(tx: &mut Tx<DB>, event: &Event) -> sqlx::Result<OutboundKey> {
    record(&mut *tx, &event.id).await?;
    Ok(tx.outbound_key("notify")?)
}
