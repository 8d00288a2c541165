//! The handlers of the program whose database the command is run on.

use idem_runtime::{OutboundKey, Outcome, StableKey, Tx, idempotent};
use idem_support::sql::{TestBackend, record};
use sqlx::types::Uuid;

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

#[derive(StableKey)]
pub struct PaymentId(pub Uuid);

pub struct Payment {
    pub payment: Option<PaymentId>,
}

#[idempotent(key = "payment", strategy = "dedup_table", name = "by_uuid")]
pub async fn by_uuid<DB: TestBackend>(tx: &mut Tx<DB>, _: &Payment) -> sqlx::Result<()> {
    record(&mut *tx, "paid").await
}

#[idempotent(key = "number", strategy = "dedup_table", name = "by_number")]
pub async fn by_number<DB: TestBackend>(tx: &mut Tx<DB>, number: u64) -> sqlx::Result<()> {
    record(&mut *tx, &number.to_string()).await
}

/// idem knows nothing of this type's text.
#[idempotent(
    key = "host",
    strategy = "dedup_table",
    name = "by_host",
    assume_stable = "a test"
)]
pub async fn by_host<DB: TestBackend>(tx: &mut Tx<DB>, host: std::net::IpAddr) -> sqlx::Result<()> {
    record(&mut *tx, &host.to_string()).await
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
