//! Two consumer processes are killed over and over, and the database crashes once.
//!
//! Each test runs its own executable again as a consumer. `IDEM_FULL=1` selects the long form.

use std::collections::HashSet;
use std::env;
use std::time::{Duration, Instant};

use idem_consumer::{Consumer, Message};
use idem_runtime::{Tx, idempotent};
use idem_support::database::{Server, TestDb};
use idem_support::sql::record;
use idem_support::stripe::{FakeStripe, http_client};
use idem_support::wait::{until, within};
use serde::{Deserialize, Serialize};
use sqlx::Postgres;
use tokio::io::AsyncReadExt;

use crate::brokers::Remote;
use crate::child::{self, spawn};
use crate::fixture::{Event, NAME, event, ids};

macro_rules! crash_tests {
    ($($feature:literal $module:ident::$broker:ident),*) => {$(
        #[cfg(feature = $feature)]
        mod $module {
            crash_tests!(@test $module::$broker database_crash_and_kills, false);
            crash_tests!(@test $module::$broker database_crash_and_kills_in_batches, true);
        }
    )*};
    (@test $module:ident::$broker:ident $test:ident, $batches:literal) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs the broker, and a PostgreSQL that it may crash"]
        async fn $test() {
            let name = concat!("crash::", stringify!($module), "::", stringify!($test));
            Box::pin(super::run::<crate::brokers::$module::$broker>(name, $batches)).await;
        }
    };
}
crash_tests!("kafka" kafka::Kafka, "nats" nats::Nats, "amqp" amqp::Amqp, "sqs" sqs::Sqs);

#[derive(Serialize, Deserialize)]
struct Setup {
    database: String,
    stripe: String,
    broker: [String; 2],
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn charge(
    tx: &mut Tx<Postgres>,
    event: &Event,
    http: &reqwest::Client,
    url: &str,
) -> anyhow::Result<()> {
    let key = tx.outbound_key("charge")?;
    let form = [
        ("amount", "100"),
        ("currency", "eur"),
        ("description", &event.id),
    ];
    let request = http
        .post(url)
        .header("Idempotency-Key", key.as_ref())
        .form(&form);
    request.send().await?.error_for_status()?;
    Ok(record(&mut *tx, &event.id).await?)
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn credit(tx: &mut Tx<Postgres>, event: &Event) -> anyhow::Result<()> {
    record(&mut *tx, &event.id).await?;
    // Keeps the batch open for long enough that a kill can land inside it.
    tokio::time::sleep(Duration::from_millis(1)).await;
    Ok(())
}

async fn run<B: Remote>(test: &str, batches: bool) {
    match child::setup() {
        Some(setup) => consume::<B>(setup, batches).await,
        None => supervise::<B>(test, batches).await,
    }
}

/// Consumes until its standard input closes, which also happens if the supervisor dies.
async fn consume<B: Remote>(setup: Setup, batches: bool) {
    let store = child::open(&setup.database).await;
    let source = B::attach(&setup.broker[0], &setup.broker[1]).await;
    let (http, url) = (http_client(), format!("{}/v1/charges", setup.stripe));
    let consumer = Consumer::new(NAME, &store, source)
        .batches(batches)
        .until(async { tokio::io::stdin().read_u8().await });
    let run = consumer.run(move |slot, event: Event| {
        let (http, url) = (http.clone(), url.clone());
        async move {
            if batches {
                credit(slot, &event).await
            } else {
                charge(slot, &event, &http, &url).await
            }
        }
    });
    run.await.unwrap();
}

/// Events are published in waves, and each kill comes partway through one, so that no kill is spent
/// on a consumer that has already finished.
async fn supervise<B: Remote>(test: &str, batches: bool) {
    let (events, kills) = if env::var_os("IDEM_FULL").is_some() {
        (10_000, 20)
    } else {
        (400, 4)
    };
    let (db, broker, stripe) = (
        TestDb::<Postgres>::create().await,
        B::create().await,
        FakeStripe::start().await,
    );
    stripe.set_latency(Duration::from_millis(2));
    let setup = Setup {
        database: db.url().to_owned(),
        stripe: stripe.url().to_owned(),
        broker: broker.address(),
    };
    let effects = async || usize::try_from(db.int("SELECT count(*) FROM effects").await).unwrap();
    let (ids, wave_size, started) = (ids(events), events / kills, Instant::now());
    let mut random = fastrand::Rng::with_seed(5);
    let mut children = [spawn(test, &setup), spawn(test, &setup)];
    let mut kills_with_work_left = 0;

    for (number, wave) in ids.chunks(wave_size).enumerate() {
        let published = (number + 1) * wave_size;
        let mut messages: Vec<_> = wave.iter().map(|id| keyed(id)).collect();
        // Half of the copies race their originals, and half come from any earlier time.
        for copy in 0..wave_size / 10 {
            let earliest = if copy % 2 == 0 {
                published - wave_size
            } else {
                0
            };
            messages.push(keyed(&ids[random.usize(earliest..published)]));
        }
        random.shuffle(&mut messages);

        let kill_at = published - wave_size + random.usize(1..wave_size / 2);
        let kill = async {
            until("progress", async || effects().await >= kill_at).await;
            let victim = &mut children[random.usize(..2)];
            assert_eq!(
                victim.try_wait().unwrap(),
                None,
                "a consumer ended by itself"
            );
            victim.kill().await.unwrap();
            kills_with_work_left += usize::from(effects().await < published);
            *victim = spawn(test, &setup);
            if number == kills / 2 {
                Server::<Postgres>::crash().await;
                Server::<Postgres>::start().await;
            }
        };
        tokio::join!(broker.publish(messages), kill);
    }

    until("every effect", async || effects().await >= events).await;
    // RabbitMQ does not count what a consumer holds, so some copies may be left after a stop.
    loop {
        broker.until_drained().await;
        for child in &mut children {
            // `wait` closes the standard input.
            assert!(
                within("a graceful stop", child.wait())
                    .await
                    .unwrap()
                    .success()
            );
        }
        if broker.unacked().await == 0 {
            break;
        }
        children = [spawn(test, &setup), spawn(test, &setup)];
    }

    assert!(db.effects().await == ids, "an event has no effect, or two");
    assert_eq!(db.int("SELECT count(*) FROM idem_dead_letters").await, 0);
    let charges = stripe.created("charges");
    let described: HashSet<_> = charges
        .iter()
        .map(|charge| &charge.parameters["description"])
        .collect();
    let expected = if batches { 0 } else { events };
    assert_eq!((charges.len(), described.len()), (expected, expected));
    println!(
        "{test}: {events} events, {kills} kills ({kills_with_work_left} with work left), {} requests for {} charges, {:.0?}",
        stripe.requests().len(),
        charges.len(),
        started.elapsed(),
    );
    broker.remove().await;
    db.remove().await;
}

/// A hundred keys, so that on Kafka each has several events in flight.
fn keyed(id: &str) -> Message {
    event(id).with_key(id[id.len() - 2..].to_owned())
}
