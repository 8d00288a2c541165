//! An axum endpoint for Stripe's webhooks, which arrive at least once and in any order.
//!
//! ```sh
//! cargo run --example stripe_webhook
//! ```
//!
//! That sends the endpoint a few signed events. With `STRIPE_WEBHOOK_SECRET` set it serves
//! `http://127.0.0.1:4242/webhook` until Ctrl-C, for `stripe listen --forward-to`. Either way it keeps
//! its rows in a temporary SQLite file.

mod signature;
#[cfg(test)]
mod tests;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::{Router, routing::post};
use idem_runtime::{Outcome, Store, Tx, idempotent};
use serde::Deserialize;
use serde_json::json;
use sqlx::{Sqlite, SqlitePool};
use tokio::net::TcpListener;

#[derive(Deserialize)]
struct Event<T> {
    /// `evt_...`
    id: String,
    #[serde(rename = "type")]
    kind: String,
    data: Data<T>,
}

#[derive(Deserialize)]
struct Data<T> {
    object: T,
}

#[derive(Deserialize)]
struct PaymentIntent {
    id: String,
    amount: i64,
}

/// Stripe can send two events for one change. An intent succeeds only once, so its own id is the key.
#[idempotent(
    key = "data.object.id",
    strategy = "dedup_table",
    verify = "data.object.amount"
)]
async fn record_payment(tx: &mut Tx<Sqlite>, event: &Event<PaymentIntent>) -> sqlx::Result<()> {
    sqlx::query("INSERT INTO payments (intent_id, amount) VALUES (?, ?)")
        .bind(&event.data.object.id)
        .bind(event.data.object.amount)
        .execute(&mut *tx)
        .await?;
    Ok(())
}

/// An intent can fail many times, so here only the event's id tells one failure from the next.
#[idempotent(key = "id", strategy = "dedup_table")]
async fn record_failure(tx: &mut Tx<Sqlite>, event: &Event<PaymentIntent>) -> sqlx::Result<()> {
    sqlx::query("INSERT INTO failures (intent_id) VALUES (?)")
        .bind(&event.data.object.id)
        .execute(&mut *tx)
        .await?;
    Ok(())
}

/// Returns `None` for a type of event that this service has no use for.
async fn dispatch(store: &Store<Sqlite>, body: &[u8]) -> anyhow::Result<Option<Outcome<()>>> {
    let event: Event<serde::de::IgnoredAny> = serde_json::from_slice(body)?;
    Ok(Some(match event.kind.as_str() {
        "payment_intent.succeeded" => record_payment(store, &serde_json::from_slice(body)?).await?,
        "payment_intent.payment_failed" => {
            record_failure(store, &serde_json::from_slice(body)?).await?
        }
        _ => return Ok(None),
    }))
}

#[derive(Clone)]
struct App {
    store: Store<Sqlite>,
    secret: String,
}

/// A 2xx is Stripe's ack, so it is sent only after the commit. Stripe retries anything else.
async fn webhook(State(app): State<App>, headers: HeaderMap, body: Bytes) -> (StatusCode, String) {
    let header = headers
        .get("stripe-signature")
        .and_then(|value| value.to_str().ok());
    // The signature covers the bytes as sent, so check it before parsing them.
    if !header.is_some_and(|header| signature::is_valid(&app.secret, header, &body)) {
        return (StatusCode::BAD_REQUEST, "bad signature".into());
    }
    match dispatch(&app.store, &body).await {
        Ok(Some(outcome)) => (StatusCode::OK, format!("{outcome:?}")),
        Ok(None) => (StatusCode::OK, "ignored".into()),
        Err(error) => {
            eprintln!("cannot handle an event: {:?}", format!("{error:#}"));
            (StatusCode::INTERNAL_SERVER_ERROR, "try again".into())
        }
    }
}

impl App {
    async fn open(directory: &std::path::Path, secret: &str) -> anyhow::Result<Self> {
        let url = format!(
            "sqlite:{}?mode=rwc",
            directory.join("webhooks.db").display()
        );
        let pool = SqlitePool::connect(&url).await?;
        let tables = "CREATE TABLE payments (intent_id TEXT NOT NULL, amount INTEGER NOT NULL);
                      CREATE TABLE failures (intent_id TEXT NOT NULL)";
        sqlx::raw_sql(tables).execute(&pool).await?;
        Ok(Self {
            store: Store::open(pool).await?,
            secret: secret.to_owned(),
        })
    }

    fn router(self) -> Router {
        Router::new()
            .route("/webhook", post(webhook))
            .with_state(self)
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let directory = tempfile::tempdir()?;
    let Ok(secret) = std::env::var("STRIPE_WEBHOOK_SECRET") else {
        return demo(App::open(directory.path(), "whsec_demo").await?).await;
    };
    anyhow::ensure!(
        !secret.is_empty(),
        "STRIPE_WEBHOOK_SECRET is empty, so anyone could sign an event"
    );
    let router = App::open(directory.path(), &secret).await?.router();
    let server = axum::serve(TcpListener::bind("127.0.0.1:4242").await?, router);
    Ok(server
        .with_graceful_shutdown(idem_consumer::termination())
        .await?)
}

/// Plays Stripe: one payment fails twice and then succeeds, which is announced three times.
async fn demo(app: App) -> anyhow::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/webhook", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app.clone().router()).into_future());

    for (id, kind) in [
        ("evt_1", "payment_intent.created"),
        ("evt_2", "payment_intent.payment_failed"),
        ("evt_3", "payment_intent.payment_failed"),
        ("evt_4", "payment_intent.succeeded"),
        ("evt_4", "payment_intent.succeeded"),
        ("evt_5", "payment_intent.succeeded"),
    ] {
        let body = event(id, kind);
        let header = signature::sign(&app.secret, signature::now(), body.as_bytes());
        let request = idem_support::stripe::http_client()
            .post(&url)
            .header("Stripe-Signature", header);
        let response = request.body(body).send().await?;
        println!(
            "{id} {kind}: {}, {}",
            response.status(),
            response.text().await?
        );
    }
    Ok(())
}

fn event(id: &str, kind: &str) -> String {
    json!({ "id": id, "type": kind, "data": { "object": { "id": "pi_1", "amount": 2000 } } })
        .to_string()
}
