//! What every contender is given to do, and the one sink that they all send to.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::time::{MissedTickBehavior, interval, sleep};

pub const LEDGER: &str = "CREATE TABLE ledger (number BIGINT NOT NULL, amount BIGINT NOT NULL)";
const KEYS: u64 = 10_000;
/// Producers wait for a relay that is this far behind, so that they do not take its processor.
const LEAD: u64 = 20_000;

/// An outbox.
pub trait Contender: Clone + Send + Sync + 'static {
    async fn create_tables(job: &Job) -> Result<()>;
    async fn open(job: &Job) -> Result<Self>;
    /// Commits a row of the ledger and a message for each order.
    fn commit(&self, orders: Vec<Order>) -> impl Future<Output = Result<()>> + Send;
    fn relay(self, sink: Sink) -> impl Future<Output = Result<()>> + Send;
}

/// About 150 bytes of JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub number: i64,
    pub amount: i64,
    pub account: String,
    pub note: String,
    /// Just before its transaction began.
    pub placed_at: SystemTime,
}

/// What one process does.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Job {
    pub url: String,
    pub creates_tables: bool,
    pub producers: u32,
    pub per_transaction: u64,
    /// The pause between one producer's transactions.
    pub pace: Option<Duration>,
    pub relays: bool,
    pub sink_delay: Duration,
    /// It ends after this many messages, if that comes before its time is up.
    pub messages: Option<u64>,
    pub warm_up: Duration,
    pub time: Duration,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Measurement {
    /// Confirmed if the process relays, and else committed.
    pub per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub peak_mib: f64,
}

#[derive(Clone, Default)]
pub struct Sink(Arc<Broker>);

#[derive(Default)]
struct Broker {
    delay: Duration,
    /// Copies do not count.
    confirmed: AtomicU64,
    seen: Mutex<Vec<u64>>,
    latencies: Mutex<Vec<Duration>>,
}

impl Sink {
    pub async fn send(&self, order: &Order) {
        const MOST_LATENCIES: usize = 10_000;
        if !self.0.delay.is_zero() {
            sleep(self.0.delay).await;
        }
        let number = usize::try_from(order.number).expect("a small number");
        let (word, bit, mut seen) = (number / 64, 1 << (number % 64), self.0.seen.lock().unwrap());
        if seen.len() <= word {
            seen.resize(word + 1, 0);
        }
        self.0
            .confirmed
            .fetch_add((seen[word] & bit == 0).into(), Relaxed);
        seen[word] |= bit;
        let mut latencies = self.0.latencies.lock().unwrap();
        if latencies.len() < MOST_LATENCIES {
            latencies.push(order.placed_at.elapsed().unwrap_or_default());
        }
    }
}

impl Job {
    pub fn pool_size(&self) -> u32 {
        self.producers + 4
    }

    /// Does the job that is given as JSON, and prints its measurement.
    pub async fn run<C: Contender>(json: &str) -> Result<()> {
        let job: Self = serde_json::from_str(json)?;
        if job.creates_tables {
            C::create_tables(&job).await?;
        }
        let measurement = job.measure(C::open(&job).await?).await?;
        println!("{}", serde_json::to_string(&measurement)?);
        // Some relays have no way to stop.
        std::process::exit(0)
    }

    #[allow(clippy::cast_precision_loss, reason = "counts are far below 2^52")]
    async fn measure(&self, contender: impl Contender) -> Result<Measurement> {
        let sink = Sink(Arc::new(Broker {
            delay: self.sink_delay,
            ..Broker::default()
        }));
        let (counters, mut tasks) = (Arc::new(Counters::default()), tokio::task::JoinSet::new());
        if self.relays {
            tasks.spawn(contender.clone().relay(sink.clone()));
        }
        for _ in 0..self.producers {
            let (counters, sink) = (Arc::clone(&counters), sink.clone());
            tasks.spawn(self.clone().produce(contender.clone(), counters, sink));
        }
        let done = if self.relays {
            &sink.0.confirmed
        } else {
            &counters.committed
        };
        if !self.warm_up.is_zero() {
            sleep(self.warm_up).await;
        }
        sink.0.latencies.lock().unwrap().clear();
        let (started, before) = (Instant::now(), done.load(Relaxed));
        while started.elapsed() < self.time
            && self.messages.is_none_or(|all| done.load(Relaxed) < all)
        {
            tasks.try_join_next().transpose()?.transpose()?;
            sleep(Duration::from_millis(5)).await;
        }
        let per_second = (done.load(Relaxed) - before) as f64 / started.elapsed().as_secs_f64();
        let mut latencies = sink.0.latencies.lock().unwrap().clone();
        latencies.sort_unstable();
        let at = |percent: usize| latencies.get(latencies.len() * percent / 100);
        let at = |percent| {
            at(percent)
                .map_or(f64::NAN, |it| it.as_secs_f64() * 1000.0)
                .max(0.0)
        };
        Ok(Measurement {
            per_second,
            p50_ms: at(50),
            p99_ms: at(99),
            peak_mib: peak_kib()? / 1024.0,
        })
    }

    async fn produce(
        self,
        contender: impl Contender,
        counters: Arc<Counters>,
        sink: Sink,
    ) -> Result<()> {
        let mut ticks = self.pace.map(interval);
        if let Some(ticks) = &mut ticks {
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        }
        loop {
            if let Some(ticks) = &mut ticks {
                ticks.tick().await;
            }
            let first = counters.drawn.fetch_add(self.per_transaction, Relaxed);
            if self.messages.is_some_and(|all| first >= all) {
                return Ok(());
            }
            while self.relays && first > sink.0.confirmed.load(Relaxed) + LEAD {
                sleep(Duration::from_millis(5)).await;
            }
            let orders = (first..first + self.per_transaction).map(|number| Order {
                number: number.cast_signed(),
                amount: 1999,
                account: format!("account-{}", number % KEYS),
                note: "two coffees, and a slice of cake".to_owned(),
                placed_at: SystemTime::now(),
            });
            contender.commit(orders.collect()).await?;
            counters.committed.fetch_add(self.per_transaction, Relaxed);
        }
    }
}

#[derive(Default)]
struct Counters {
    drawn: AtomicU64,
    committed: AtomicU64,
}

/// Linux alone tells.
fn peak_kib() -> Result<f64> {
    let Ok(status) = std::fs::read_to_string("/proc/self/status") else {
        return Ok(0.0);
    };
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    Ok(line
        .context("no peak")?
        .trim()
        .trim_end_matches(" kB")
        .parse()?)
}
