//! The `natural` strategy is for a write that is harmless to repeat. idem stores no claim and runs
//! the body on every delivery, and it checks at compile time that the SQL looks repeatable: remove
//! the `ON CONFLICT` clause below and this file no longer builds.

use idem_runtime::{Store, Tx, idempotent};
use sqlx::{Sqlite, SqlitePool};

pub(crate) struct EmailBounced {
    pub(crate) event_id: &'static str,
    pub(crate) address: &'static str,
}

#[idempotent(key = "event_id", strategy = "natural")]
pub(crate) async fn suppress(tx: &mut Tx<Sqlite>, event: &EmailBounced) -> sqlx::Result<()> {
    sqlx::query("INSERT INTO suppressed (address) VALUES ($1) ON CONFLICT DO NOTHING")
        .bind(event.address)
        .execute(&mut *tx)
        .await?;
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let pool = SqlitePool::connect("sqlite::memory:").await?;
    sqlx::query("CREATE TABLE suppressed (address TEXT PRIMARY KEY)")
        .execute(&pool)
        .await?;
    let store = Store::open(pool.clone()).await?;

    let event = EmailBounced {
        event_id: "evt_1",
        address: "nobody@example.com",
    };
    for delivery in 1..=3 {
        let outcome = suppress(&store, &event).await?;
        let rows: i64 = sqlx::query_scalar("SELECT count(*) FROM suppressed")
            .fetch_one(&pool)
            .await?;
        println!("delivery {delivery}: {outcome:?}, {rows} row");
    }
    Ok(())
}
