//! The `versioned` strategy keeps a projection right when its events arrive late, twice or out of
//! order. The upsert and the delete share one stream, so a late update cannot undo a delete.

use idem_runtime::{Store, Tx, idempotent};
use sqlx::{Sqlite, SqlitePool};

pub(crate) struct OrderUpdated {
    pub(crate) event_id: &'static str,
    pub(crate) order_id: i64,
    pub(crate) version: u32,
    pub(crate) status: &'static str,
}

pub(crate) struct OrderDeleted {
    pub(crate) event_id: &'static str,
    pub(crate) order_id: i64,
    pub(crate) version: u32,
}

#[idempotent(
    key = "event_id",
    strategy = "versioned",
    entity = "order_id",
    stream = "orders"
)]
pub(crate) async fn upsert(tx: &mut Tx<Sqlite>, event: &OrderUpdated) -> sqlx::Result<()> {
    sqlx::query(
        "INSERT INTO orders (id, status) VALUES ($1, $2)
         ON CONFLICT (id) DO UPDATE SET status = excluded.status",
    )
    .bind(event.order_id)
    .bind(event.status)
    .execute(&mut *tx)
    .await?;
    Ok(())
}

#[idempotent(
    key = "event_id",
    strategy = "versioned",
    entity = "order_id",
    stream = "orders"
)]
pub(crate) async fn delete(tx: &mut Tx<Sqlite>, event: &OrderDeleted) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM orders WHERE id = $1")
        .bind(event.order_id)
        .execute(&mut *tx)
        .await?;
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let pool = SqlitePool::connect("sqlite::memory:").await?;
    sqlx::query("CREATE TABLE orders (id INTEGER PRIMARY KEY, status TEXT NOT NULL)")
        .execute(&pool)
        .await?;
    let store = Store::open(pool.clone()).await?;

    let order_id = 7;
    let deliveries = [
        ("evt_1", 1, Some("placed")),
        ("evt_3", 3, Some("shipped")),
        ("evt_3", 3, Some("shipped")),
        ("evt_2", 2, Some("paid")),
        ("evt_5", 5, None),
        ("evt_4", 4, Some("returned")),
    ];
    for (event_id, version, status) in deliveries {
        let outcome = match status {
            Some(status) => {
                upsert(
                    &store,
                    &OrderUpdated {
                        event_id,
                        order_id,
                        version,
                        status,
                    },
                )
                .await?
            }
            None => {
                delete(
                    &store,
                    &OrderDeleted {
                        event_id,
                        order_id,
                        version,
                    },
                )
                .await?
            }
        };
        let stored: Option<String> = sqlx::query_scalar("SELECT status FROM orders")
            .fetch_optional(&pool)
            .await?;
        println!(
            "v{version} {:9} {:12} the order is {}",
            status.unwrap_or("deleted"),
            format!("{outcome:?}"),
            stored.as_deref().unwrap_or("gone"),
        );
    }
    Ok(())
}
