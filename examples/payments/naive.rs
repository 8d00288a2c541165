//! The same handler without idem. It is right as long as every event arrives exactly once.

use sqlx::Pool;

use super::{Db, sql};
use crate::events::ChargeRequested;
use crate::stripe::{Charge, Stripe};

pub async fn charge(
    pool: &Pool<Db>,
    event: &ChargeRequested,
    stripe: &Stripe,
) -> anyhow::Result<()> {
    let charge_id = match stripe.charge(event, None).await? {
        Charge::Paid { id } => Some(id),
        Charge::Declined => None,
    };
    let insert = "INSERT INTO example_payments (event_id, amount, charge_id) VALUES ($1, $2, $3)";
    let insert = sqlx::query(sql(insert)).bind(&event.event_id);
    let insert = insert.bind(event.amount).bind(charge_id);
    insert.execute(pool).await?;
    Ok(())
}
