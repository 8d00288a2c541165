//! The messages and the clock. The peers' program includes this file, so it must not name sqlx.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// How many messages each worker delivers over and over in a replay.
const REPLAYED: usize = 500;
pub const HOT_ROWS: i64 = 100;
const ENTITIES_PER_WORKER: i64 = 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Traffic {
    New,
    Replay,
    Versioned,
    OnePercentFail,
    HotRows,
    /// New messages, whose bodies use `&mut **tx`.
    OnBareConnection,
    TwoTables,
    /// Each sets its entity's row.
    VersionedUpserts,
    Natural,
    /// The write is that of a handler which another calls.
    Nested,
    /// The body takes an outbound key.
    CallsOut,
    /// Rows of 20 values.
    WideRows,
    /// Rows with a value of 100 KB.
    LargeValues,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Keys {
    Uuid,
    Stripe,
}

#[derive(Clone)]
pub enum EventId {
    Uuid(Uuid),
    Text(String),
}

#[derive(Clone)]
pub struct Message {
    pub event_id: EventId,
    pub entity_id: i64,
    pub version: i64,
    pub amount: i64,
    pub hot_row: Option<i64>,
    pub fails: bool,
    pub traffic: Traffic,
}

/// One timed run of one contender.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub url: String,
    pub traffic: Traffic,
    pub keys: Keys,
    pub workers: u32,
    pub duration: Duration,
    pub seed: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Measurement {
    pub per_second: f64,
    /// How long calls took. A batch is one call.
    pub latencies: Vec<Duration>,
    /// How many messages were delivered, warm-up included.
    pub delivered: usize,
    /// The sum of the amounts that the database must now hold.
    pub expected_total: i64,
}

impl Job {
    /// The same for every contender: sqlx's default of 10 for 8 workers.
    pub fn pool_size(&self) -> u32 {
        self.workers + 2
    }

    /// Has each worker call `deliver` with `at_once` messages at a time: to warm up, then timed.
    pub async fn drive<F, Fut>(&self, at_once: usize, deliver: F) -> Measurement
    where
        F: Fn(usize, Vec<Message>) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = ()> + Send,
    {
        let mut feeds: Vec<Feed> = (0..self.workers)
            .map(|worker| Feed::new(self, worker))
            .collect();
        let mut measurement = Measurement::default();
        for duration in [self.duration / 3, self.duration] {
            let before: usize = feeds.iter().map(|feed| feed.delivered).sum();
            let started = Instant::now();
            let workers = feeds.drain(..).enumerate().map(|(worker, mut feed)| {
                let deliver = deliver.clone();
                tokio::spawn(async move {
                    let mut latencies = Vec::new();
                    while started.elapsed() < duration || feed.is_priming() {
                        let messages = feed.by_ref().take(at_once).collect();
                        let called = Instant::now();
                        deliver(worker, messages).await;
                        latencies.push(called.elapsed());
                    }
                    (feed, latencies)
                })
            });
            measurement = Measurement::default();
            for worker in workers.collect::<Vec<_>>() {
                let (feed, latencies) = worker.await.expect("no worker fails");
                measurement.latencies.extend(latencies);
                measurement.delivered += feed.delivered;
                measurement.expected_total += feed.expected_total;
                feeds.push(feed);
            }
            let timed = u32::try_from(measurement.delivered - before).expect("a short run");
            measurement.per_second = f64::from(timed) / started.elapsed().as_secs_f64();
        }
        measurement
    }
}

/// One worker's endless messages. Its entities are its own, as a partition's are.
struct Feed {
    traffic: Traffic,
    keys: Keys,
    seed: u64,
    rng: fastrand::Rng,
    worker: i64,
    delivered: usize,
    expected_total: i64,
}

impl Feed {
    fn new(job: &Job, worker: u32) -> Self {
        let seed = fastrand::Rng::with_seed(job.seed ^ u64::from(worker)).u64(..);
        let rng = fastrand::Rng::with_seed(seed);
        Self {
            traffic: job.traffic,
            keys: job.keys,
            seed,
            rng,
            worker: worker.into(),
            delivered: 0,
            expected_total: 0,
        }
    }

    fn is_priming(&self) -> bool {
        self.traffic == Traffic::Replay && self.delivered < REPLAYED
    }
}

impl Iterator for Feed {
    type Item = Message;

    fn next(&mut self) -> Option<Message> {
        let replay = self.traffic == Traffic::Replay;
        if replay && self.delivered.is_multiple_of(REPLAYED) {
            self.rng.seed(self.seed);
        }
        let rng = &mut self.rng;
        let message = Message {
            event_id: match self.keys {
                Keys::Uuid => EventId::Uuid(Uuid::from_u128(rng.u128(1..))),
                Keys::Stripe => EventId::Text(
                    "evt_"
                        .chars()
                        .chain((0..24).map(|_| rng.alphanumeric()))
                        .collect(),
                ),
            },
            entity_id: self.worker * ENTITIES_PER_WORKER + rng.i64(1..=ENTITIES_PER_WORKER),
            version: self.delivered.try_into().ok()?,
            amount: rng.i64(1..10_000),
            hot_row: (self.traffic == Traffic::HotRows).then(|| rng.i64(0..HOT_ROWS)),
            fails: self.traffic == Traffic::OnePercentFail && rng.u8(..100) == 0,
            traffic: self.traffic,
        };
        if !message.fails && (!replay || self.is_priming()) {
            self.expected_total += message.amount;
        }
        self.delivered += 1;
        Some(message)
    }
}
