//! One run: the same insert for every message, by hand or through idem.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Context;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use futures_util::StreamExt;
use idem_consumer::amqp::AmqpSource;
use idem_consumer::kafka::KafkaSource;
use idem_consumer::nats::NatsSource;
use idem_consumer::{Consumer, Source};
use idem_runtime::{Store, Tx, idempotent, stage};
use rdkafka::consumer::{Consumer as _, StreamConsumer};
use rdkafka::{ClientConfig, Message};
use serde::Deserialize;
use sqlx::{PgExecutor, PgPool, Postgres};
use tokio::sync::{Mutex, Notify};
use tokio::task::JoinSet;
use uuid::Uuid;

use crate::run::{Broker, Report, Run, Way};

const WORKERS: usize = 8;

pub const TABLES: &str = "
    CREATE TABLE ledger (event_id text NOT NULL, account text NOT NULL, amount bigint NOT NULL);
    CREATE TABLE processed (consumer text, event_id text, PRIMARY KEY (consumer, event_id))";

#[derive(Deserialize)]
struct Deposit {
    event_id: String,
    account: String,
    amount: i64,
    fails: bool,
    is_slow: bool,
}

async fn write(executor: impl PgExecutor<'_>, deposit: &Deposit) -> sqlx::Result<()> {
    sqlx::query("INSERT INTO ledger VALUES ($1, $2, $3)")
        .bind(&deposit.event_id)
        .bind(&deposit.account)
        .bind(deposit.amount)
        .execute(executor)
        .await?;
    Ok(())
}

#[idempotent(key = "event_id", strategy = "dedup_table")]
async fn credit(tx: &mut Tx<Postgres>, deposit: &Deposit, way: Way) -> anyhow::Result<()> {
    if way == Way::IdemStaged {
        let (id, account) = (deposit.event_id.clone(), deposit.account.clone());
        stage!(
            tx,
            "INSERT INTO ledger VALUES ($1, $2, $3)",
            id,
            account,
            deposit.amount
        );
    } else {
        write(&mut *tx, deposit).await?;
    }
    anyhow::ensure!(!deposit.fails, "this deposit always fails");
    if deposit.is_slow {
        // Slower than the broker, so that the consumer fills up.
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}

/// The usual recipe.
async fn credit_by_hand(pool: &PgPool, clock: &Clock, body: &[u8]) -> anyhow::Result<()> {
    clock.started.get_or_init(Instant::now);
    let deposit: Deposit = serde_json::from_slice(body)?;
    let mut tx = pool.begin().await?;
    let claim = sqlx::query("INSERT INTO processed VALUES ('credit', $1) ON CONFLICT DO NOTHING");
    if claim
        .bind(&deposit.event_id)
        .execute(&mut *tx)
        .await?
        .rows_affected()
        == 1
    {
        write(&mut *tx, &deposit).await?;
    }
    tx.commit().await?;
    clock.committed();
    Ok(())
}

/// Times from the first message to the last commit, which leaves out joining a Kafka group.
#[derive(Default)]
struct Clock {
    left: AtomicUsize,
    started: OnceLock<Instant>,
    ended: OnceLock<Instant>,
    done: Notify,
}

impl Clock {
    fn committed(&self) {
        if self.left.fetch_sub(1, Relaxed) == 1 {
            self.ended.get_or_init(Instant::now);
            self.done.notify_one();
        }
    }
}

pub async fn run(run: Run) -> anyhow::Result<Report> {
    let pool = PgPool::connect(&run.database).await?;
    // Open every connection before the clock starts.
    drop(futures_util::future::try_join_all((0..=WORKERS).map(|_| pool.acquire())).await?);
    let clock = Arc::new(Clock {
        left: run.load.healthy().into(),
        ..Clock::default()
    });
    let mut kafka = ClientConfig::new();
    kafka
        .set("bootstrap.servers", &run.server)
        .set("group.id", Uuid::new_v4());

    match (run.broker, run.way) {
        (Broker::Nats, Way::HandWritten) => nats_by_hand(nats(&run).await?, &pool, &clock).await?,
        (Broker::KafkaMock, Way::HandWritten) => {
            kafka_by_hand(kafka, &run.topic, &pool, &clock).await?;
        }
        (Broker::RabbitMq, Way::HandWritten) => {
            anyhow::bail!("there is no hand-written loop for RabbitMQ")
        }
        (Broker::RabbitMq, way) => {
            let server = Arc::<str>::from(&*run.server);
            let source = AmqpSource::new(&run.topic, move || {
                let server = Arc::clone(&server);
                async move {
                    lapin::Connection::connect(&server, lapin::ConnectionProperties::default())
                        .await
                }
            });
            through_idem(source, way, pool, &clock).await?;
        }
        (Broker::Nats, way) => {
            through_idem(NatsSource::new(nats(&run).await?)?, way, pool, &clock).await?;
        }
        (Broker::KafkaMock, way) => {
            through_idem(
                KafkaSource::subscribe(&kafka, &[&run.topic])?,
                way,
                pool,
                &clock,
            )
            .await?;
        }
    }
    let (started, ended) = clock
        .started
        .get()
        .zip(clock.ended.get())
        .context("the run ended early")?;
    Ok(Report {
        per_second: f64::from(u32::try_from(run.load.healthy())?)
            / (*ended - *started).as_secs_f64(),
        peak_kib: peak_kib(),
    })
}

async fn nats(run: &Run) -> anyhow::Result<PullConsumer> {
    let jetstream = async_nats::jetstream::new(async_nats::connect(&run.server).await?);
    let config = pull::Config {
        durable_name: Some(Uuid::new_v4().to_string()),
        ..Default::default()
    };
    Ok(jetstream
        .create_consumer_on_stream(config, &run.topic)
        .await?)
}

async fn through_idem(
    source: impl Source,
    way: Way,
    pool: PgPool,
    clock: &Arc<Clock>,
) -> anyhow::Result<()> {
    let (clock, stopping) = (Arc::clone(clock), Arc::clone(clock));
    let consumer = Consumer::new("bench", &Store::open(pool).await?, source)
        .concurrency(WORKERS)
        .batches(way != Way::Idem)
        .until(async move { stopping.done.notified().await });
    let run = consumer.run(move |slot, deposit: Deposit| {
        let clock = Arc::clone(&clock);
        clock.started.get_or_init(Instant::now);
        async move {
            credit(slot, &deposit, way)
                .await
                .inspect(|_| clock.committed())
        }
    });
    Ok(run.await?)
}

async fn nats_by_hand(
    consumer: PullConsumer,
    pool: &PgPool,
    clock: &Arc<Clock>,
) -> anyhow::Result<()> {
    let messages = Arc::new(Mutex::new(consumer.messages().await?));
    let worker = || {
        let (messages, pool, clock) = (Arc::clone(&messages), pool.clone(), Arc::clone(clock));
        async move {
            loop {
                let message = messages
                    .lock()
                    .await
                    .next()
                    .await
                    .context("the stream ended")??;
                credit_by_hand(&pool, &clock, &message.payload).await?;
                message.ack().await.map_err(anyhow::Error::from_boxed)?;
            }
        }
    };
    until_done(clock, worker).await
}

/// As fast as such a loop gets: it keeps no order, and stores offsets past unfinished records.
async fn kafka_by_hand(
    mut config: ClientConfig,
    topic: &str,
    pool: &PgPool,
    clock: &Arc<Clock>,
) -> anyhow::Result<()> {
    config
        .set("enable.auto.offset.store", "false")
        .set("auto.offset.reset", "earliest");
    let consumer = Arc::new(config.create::<StreamConsumer>()?);
    consumer.subscribe(&[topic])?;
    let worker = || {
        let (consumer, pool, clock) = (Arc::clone(&consumer), pool.clone(), Arc::clone(clock));
        async move {
            loop {
                let record = consumer.recv().await?;
                credit_by_hand(&pool, &clock, record.payload().unwrap_or_default()).await?;
                consumer.store_offset_from_message(&record)?;
            }
        }
    };
    until_done(clock, worker).await
}

async fn until_done<Fut>(clock: &Clock, worker: impl Fn() -> Fut) -> anyhow::Result<()>
where
    Fut: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let mut workers: JoinSet<_> = (0..WORKERS).map(|_| worker()).collect();
    tokio::select! {
        () = clock.done.notified() => Ok(()),
        Some(failed) = workers.join_next() => failed?,
    }
}

fn peak_kib() -> Option<u32> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    line.split_whitespace().next()?.parse().ok()
}
