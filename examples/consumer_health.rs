//! A consumer's health behind `/livez` and `/readyz`, through a provider's outage. It needs no server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use idem_consumer::memory::MemoryQueue;
use idem_consumer::{Consumer, Health, Message, Report};
use idem_runtime::{Store, Tx, idempotent};
use serde_json::{Value, json};
use sqlx::{Sqlite, SqlitePool};
use tokio::net::TcpListener;

fn probes(health: Health) -> Router {
    Router::new()
        .route(
            "/livez",
            get(async |State(health)| answer(&health, Report::is_live)),
        )
        .route(
            "/readyz",
            get(async |State(health)| answer(&health, Report::is_ready)),
        )
        .with_state(health)
}

fn answer(health: &Health, passes: fn(&Report) -> bool) -> (StatusCode, Json<Value>) {
    let report = health.report();
    let status = if passes(&report) {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    let idle = report.last_success.and_then(|time| time.elapsed().ok());
    let body = json!({
        "state": report.state.to_string(),
        "held": report.held,
        "lag": report.lag,
        "seconds_since_success": idle.map(|idle| idle.as_secs()),
    });
    (status, Json(body))
}

#[derive(serde::Deserialize)]
struct Order {
    order_id: String,
}

#[idempotent(key = "order_id", strategy = "dedup_table")]
async fn ship(
    tx: &mut Tx<Sqlite>,
    order: &Order,
    carrier_is_up: &AtomicBool,
) -> anyhow::Result<()> {
    anyhow::ensure!(carrier_is_up.load(Relaxed), "the carrier answers 503");
    sqlx::query("INSERT INTO shipments VALUES (?)")
        .bind(&order.order_id)
        .execute(&mut *tx)
        .await?;
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let directory = tempfile::tempdir()?;
    let url = format!(
        "sqlite:{}?mode=rwc",
        directory.path().join("shop.db").display()
    );
    let store = Store::open(SqlitePool::connect(&url).await?).await?;
    sqlx::query("CREATE TABLE shipments (order_id TEXT)")
        .execute(store.pool())
        .await?;
    let queue = MemoryQueue::new();
    for number in 1..=50 {
        queue.publish(Message::new(
            json!({ "order_id": format!("ord_{number}") }).to_string(),
        ));
    }

    let consumer = Consumer::new("shipping", &store, queue.source()).until(queue.drained());
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, probes(consumer.health())).into_future());

    let carrier_is_up = Arc::new(AtomicBool::new(false));
    let carrier = Arc::clone(&carrier_is_up);
    let running = tokio::spawn(consumer.run(move |slot, order: Order| {
        let carrier = Arc::clone(&carrier);
        async move { ship(slot, &order, &carrier).await }
    }));

    tokio::time::sleep(Duration::from_secs(1)).await;
    println!("The carrier is down.");
    let http = reqwest::Client::builder().no_proxy().build()?;
    for probe in ["livez", "readyz"] {
        let response = http.get(format!("http://{address}/{probe}")).send().await?;
        println!(
            "  /{probe}: {} {}",
            response.status().as_u16(),
            response.text().await?
        );
    }

    carrier_is_up.store(true, Relaxed);
    running.await??;
    let shipped: i64 = sqlx::query_scalar("SELECT count(*) FROM shipments")
        .fetch_one(store.pool())
        .await?;
    let parked = store.dead_letters().list(None, None, 50).await?.len();
    println!("The carrier is back: {shipped} orders shipped, {parked} parked.");
    Ok(())
}
