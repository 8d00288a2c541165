//! Runs both handlers on one database.

use anyhow::Context;
use idem_runtime::Store;
use sqlx::Pool;
use uuid::Uuid;

use super::{Db, handler, naive};
use crate::broker;
use crate::events::ChargeRequested;
use crate::ledger::{Comparison, Ledger};
use crate::stripe::Stripe;

pub async fn compare(url: &str, events: &[ChargeRequested]) -> anyhow::Result<Comparison> {
    let pool = Pool::<Db>::connect(url)
        .await
        .context("cannot connect to the database: check DATABASE_URL, or unset it to use SQLite")?;
    // Each run has a new Stripe and a new table, so it takes a new scope for its claims too.
    let scope = format!("example-{}", Uuid::new_v4());
    let store = Store::open(pool.clone()).await?.scoped(&scope);

    let naive = run(&pool, events, async |event, stripe| {
        naive::charge(&pool, event, stripe).await
    })
    .await?;
    let annotated = run(&pool, events, async |event, stripe| {
        // Any `Ok` means: ack.
        handler::charge(&store, event, stripe).await.map(drop)
    })
    .await?;
    Ok(Comparison::new(events, &naive, &annotated))
}

async fn run(
    pool: &Pool<Db>,
    events: &[ChargeRequested],
    handler: impl AsyncFn(&ChargeRequested, &Stripe) -> anyhow::Result<()>,
) -> anyhow::Result<Ledger> {
    // No unique key, so that a second application shows.
    let table = "DROP TABLE IF EXISTS example_payments;
        CREATE TABLE example_payments (event_id TEXT NOT NULL, amount BIGINT NOT NULL, charge_id TEXT)";
    sqlx::raw_sql(table).execute(pool).await?;

    let charges = broker::deliver(events, handler).await?;
    let rows = sqlx::query_scalar("SELECT event_id FROM example_payments");
    Ok(Ledger::new(&charges, rows.fetch_all(pool).await?))
}
