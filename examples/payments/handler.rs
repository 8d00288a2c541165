//! The handler. This is the file to copy.

use idem_runtime::{Tx, idempotent};

// The example builds this file once for each database. `Db` is `sqlx::Sqlite`, `Postgres` or `MySql`,
// and `sql` respells `$1` as `?` for MySQL. A service with one database needs neither.
use super::{Db, sql};
use crate::events::ChargeRequested;
use crate::stripe::{Charge, Stripe};

/// Charges the card and records the payment, once, however often the event is delivered.
#[idempotent(key = "event_id", strategy = "dedup_table")]
pub async fn charge(
    tx: &mut Tx<Db>,
    event: &ChargeRequested,
    stripe: &Stripe,
) -> anyhow::Result<()> {
    // The key is the same on every delivery, so a retry gets the first charge back.
    let key = tx.outbound_key("charge")?;
    let charge_id = match stripe.charge(event, Some(key.as_ref())).await? {
        Charge::Paid { id } => Some(id),
        // A decline is an answer, not a failure: record it, and the message is acked.
        Charge::Declined => None,
    };
    sqlx::query(sql(
        "INSERT INTO example_payments (event_id, amount, charge_id) VALUES ($1, $2, $3)",
    ))
    .bind(&event.event_id)
    .bind(event.amount)
    .bind(charge_id)
    .execute(&mut *tx)
    .await?;
    Ok(())
}
