//! A payments service on Kafka: each `ChargeRequested` makes one charge and one row, however often
//! it is delivered.
//!
//! ```sh
//! cargo run --example kafka_payments --features kafka
//! ```
//!
//! That needs no cluster: it plays a few events through librdkafka's mock. With `KAFKA_BROKERS` set
//! it consumes the topic `charges` of that cluster until Ctrl-C. Either way it charges a fake Stripe
//! and keeps its rows in a temporary SQLite file.

mod demo;

use std::sync::Arc;

use idem_consumer::kafka::KafkaSource;
use idem_consumer::{Consumer, Verdict, termination};
use idem_runtime::{Store, Tx, idempotent};
use idem_support::stripe::{FakeStripe, http_client};
use rdkafka::ClientConfig;
use reqwest::StatusCode;
use serde::Deserialize;
use sqlx::{Sqlite, SqlitePool};

const TOPIC: &str = "charges";
const GROUP: &str = "payments";

#[derive(Deserialize)]
struct ChargeRequested {
    event_id: String,
    amount: i64,
    card: String,
}

#[idempotent(key = "event_id", strategy = "dedup_table", verify = "amount")]
async fn charge(
    tx: &mut Tx<Sqlite>,
    event: &ChargeRequested,
    stripe: &Stripe,
) -> anyhow::Result<()> {
    let charge = stripe
        .charge(event, tx.outbound_key("charge")?.as_ref())
        .await?;
    sqlx::query("INSERT INTO payments (charge_id, amount) VALUES (?, ?)")
        .bind(charge.id)
        .bind(event.amount)
        .execute(&mut *tx)
        .await?;
    Ok(())
}

async fn serve(
    brokers: &str,
    store: &Store<Sqlite>,
    stripe: Arc<Stripe>,
    stop: impl Future + Send + 'static,
) -> anyhow::Result<()> {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", brokers)
        .set("group.id", GROUP);

    Consumer::new(GROUP, store, KafkaSource::subscribe(&config, &[TOPIC])?)
        // SQLite has one writer. On PostgreSQL or MySQL, leave this out.
        .concurrency(1)
        // A declined card stays declined, so retrying is pointless.
        .classify(|error| {
            let status = error.downcast_ref::<reqwest::Error>()?.status()?;
            (status == StatusCode::PAYMENT_REQUIRED).then_some(Verdict::DeadLetter)
        })
        .until(stop)
        .run(move |slot, event: ChargeRequested| {
            let stripe = Arc::clone(&stripe);
            async move {
                let outcome = charge(slot, &event, &stripe).await?;
                println!("{:?}: {outcome:?}", event.event_id);
                anyhow::Ok(outcome)
            }
        })
        .await?;
    Ok(())
}

struct Stripe {
    http: reqwest::Client,
    url: String,
}

#[derive(Deserialize)]
struct Charge {
    id: String,
}

impl Stripe {
    async fn charge(&self, event: &ChargeRequested, key: &str) -> reqwest::Result<Charge> {
        let amount = event.amount.to_string();
        let form = [
            ("amount", &*amount),
            ("currency", "eur"),
            ("source", &event.card),
        ];
        let request = self.http.post(format!("{}/v1/charges", self.url));
        let response = request
            .header("Idempotency-Key", key)
            .form(&form)
            .send()
            .await?;
        response.error_for_status()?.json().await
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let directory = tempfile::tempdir()?;
    let url = format!(
        "sqlite:{}?mode=rwc",
        directory.path().join("payments.db").display()
    );
    let store = Store::open(SqlitePool::connect(&url).await?).await?;
    sqlx::query("CREATE TABLE payments (charge_id TEXT NOT NULL, amount INTEGER NOT NULL)")
        .execute(store.pool())
        .await?;
    let fake = FakeStripe::start().await;
    let stripe = Arc::new(Stripe {
        http: http_client(),
        url: fake.url().to_owned(),
    });

    if let Ok(brokers) = std::env::var("KAFKA_BROKERS") {
        serve(&brokers, &store, stripe, termination()).await?;
    } else {
        let cluster = demo::cluster_with_events().await?;
        let brokers = cluster.bootstrap_servers();
        serve(&brokers, &store, stripe, demo::all_committed(&brokers)?).await?;
    }

    let (rows, total): (i64, i64) =
        sqlx::query_as("SELECT count(*), coalesce(sum(amount), 0) FROM payments")
            .fetch_one(store.pool())
            .await?;
    println!(
        "{} charges at Stripe; {rows} payments of {total} in all",
        fake.created("charges").len()
    );
    for dead in store.dead_letters().list(None, None, 10).await? {
        println!("parked, from {}: {:?}", dead.origin, dead.error);
    }
    Ok(())
}
