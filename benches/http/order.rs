//! The endpoint's own work. The peer's program includes this file, so it must suit sqlx 0.8 too.

use axum::Router;
use axum::serve::ListenerExt;
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgExecutor, PgPool};
use tokio::net::TcpListener;

#[derive(Deserialize)]
pub struct NewOrder {
    sku: String,
    quantity: i32,
}

#[derive(Serialize)]
pub struct Order {
    id: i64,
    sku: String,
    quantity: i32,
}

pub async fn insert(on: impl PgExecutor<'_>, order: NewOrder) -> sqlx::Result<Order> {
    let NewOrder { sku, quantity } = order;
    let insert =
        sqlx::query_scalar("INSERT INTO orders (sku, quantity) VALUES ($1, $2) RETURNING id");
    let id = insert.bind(&sku).bind(quantity).fetch_one(on).await?;
    Ok(Order { id, sku, quantity })
}

/// The endpoint with no idempotency.
pub async fn place(pool: &PgPool, order: NewOrder) -> sqlx::Result<Order> {
    let mut tx = pool.begin().await?;
    let order = insert(&mut *tx, order).await?;
    tx.commit().await?;
    Ok(order)
}

/// A default pool on the database that the benchmark names.
pub async fn pool() -> anyhow::Result<PgPool> {
    let connections = std::env::var("CONNECTIONS")?.parse()?;
    let options = PgPoolOptions::new().max_connections(connections);
    Ok(options.connect(&std::env::var("DATABASE_URL")?).await?)
}

/// Prints its address, and serves until it is killed.
pub async fn serve(router: Router) -> anyhow::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    Ok(axum::serve(listener, router).await?)
}
