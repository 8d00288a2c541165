//! A scripted handler, and a consumer that runs in the background.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use idem_consumer::memory::MemoryQueue;
use idem_consumer::{Consumer, Error, Message, Source, SourceError};
use idem_runtime::dead_letters::DeadLetter;
use idem_runtime::{Outcome, Store, Tx, idempotent};
use idem_support::sql::{TestBackend, record};
use idem_support::wait::{until, within};
use serde::Deserialize;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub const NAME: &str = "tests";

#[derive(Deserialize)]
pub struct Event {
    pub id: String,
}

pub fn event(id: &str) -> Message {
    Message::new(serde_json::json!({ "id": id }).to_string())
}

pub fn events(ids: &[String]) -> Vec<Message> {
    ids.iter().map(|id| event(id)).collect()
}

/// `count` ids that sort in the order of their numbers.
pub fn ids(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("e{number:05}")).collect()
}

/// A consumer that retries quickly.
pub fn consumer<DB: TestBackend, S: Source>(store: &Store<DB>, source: S) -> Consumer<DB, S> {
    // `RUST_LOG=warn` shows the consumer's side of a failing test.
    if std::env::var_os("RUST_LOG").is_some() {
        let _ = tracing_subscriber::fmt::try_init();
    }
    let (first, longest) = (Duration::from_millis(5), Duration::from_millis(100));
    Consumer::new(NAME, store, source)
        .concurrency(4)
        .backoff(first, longest)
}

pub async fn dead_letters<DB: TestBackend>(store: &Store<DB>) -> Vec<DeadLetter> {
    let table = store.dead_letters();
    let mut letters = Vec::new();
    for summary in table.list(None, None, 1000).await.unwrap() {
        letters.extend(table.get(summary.id).await.unwrap());
    }
    letters
}

pub fn queue(messages: impl IntoIterator<Item = Message>) -> MemoryQueue {
    let queue = MemoryQueue::new();
    messages
        .into_iter()
        .for_each(|message| queue.publish(message));
    queue
}

pub async fn drain(queue: &MemoryQueue, running: Running) {
    within("every ack", queue.drained()).await;
    running.stop().await;
}

/// Each dead letter's error and attempts, sorted.
pub async fn parked<DB: TestBackend>(store: &Store<DB>) -> Vec<(String, u32)> {
    let letters = dead_letters(store).await.into_iter();
    let mut parked: Vec<_> = letters
        .map(|dead| (dead.summary.error, dead.summary.attempts))
        .collect();
    parked.sort();
    parked
}

/// Writes the event's id to `effects`, then does what the script says.
#[idempotent(key = "id", strategy = "dedup_table")]
pub async fn apply<DB: TestBackend>(
    tx: &mut Tx<DB>,
    event: &Event,
    script: &Script,
) -> anyhow::Result<()> {
    let run = {
        let mut runs = script.runs.lock().unwrap();
        runs.push(event.id.clone());
        runs.iter().filter(|id| **id == event.id).count()
    };
    record(&mut *tx, &event.id).await?;
    (script.act)(event.id.clone(), run).await
}

type Act = dyn Fn(String, usize) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync;

/// What the handler does after its write, and a record of what it did.
#[derive(Clone)]
pub struct Script {
    act: Arc<Act>,
    runs: Arc<Mutex<Vec<String>>>,
    outcomes: Arc<Mutex<Vec<Ended>>>,
}

type Ended = (String, Outcome<()>);

impl Script {
    /// `act` gets the event's id, and the number of this run of it, from 1.
    pub fn new<Fut>(act: impl Fn(String, usize) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        Self {
            act: Arc::new(move |id, run| act(id, run).boxed()),
            runs: Arc::default(),
            outcomes: Arc::default(),
        }
    }

    pub fn succeeding() -> Self {
        Self::new(|_, _| async { Ok(()) })
    }

    pub fn failing_on(bad: &'static str) -> Self {
        Self::failing_if(move |id| id == bad)
    }

    /// Fails the events that `is_bad` picks.
    pub fn failing_if(is_bad: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self::new(move |id, _| {
            let fails = is_bad(&id);
            async move {
                anyhow::ensure!(!fails, "the script fails");
                Ok(())
            }
        })
    }

    pub fn hanging_on(slow: &'static str) -> Self {
        Self::new(move |id, _| async move {
            if id == slow {
                std::future::pending::<()>().await;
            }
            Ok(())
        })
    }

    /// How many times the body has begun for this event.
    pub fn runs(&self, id: &str) -> usize {
        self.runs
            .lock()
            .unwrap()
            .iter()
            .filter(|run| *run == id)
            .count()
    }

    /// How many times the body has begun for any event.
    pub fn all_runs(&self) -> usize {
        self.runs.lock().unwrap().len()
    }

    pub async fn until_applied(&self, count: usize) {
        let enough = async || self.applied().len() >= count;
        until(&format!("{count} effects"), enough).await;
    }

    /// The events that ended with this outcome, in order.
    pub fn ended(&self, outcome: Outcome<()>) -> Vec<String> {
        let outcomes = self.outcomes.lock().unwrap();
        let matching = outcomes.iter().filter(|(_, ended)| *ended == outcome);
        matching.map(|(id, _)| id.clone()).collect()
    }

    pub fn applied(&self) -> Vec<String> {
        self.ended(Outcome::Applied(()))
    }

    pub async fn until_runs(&self, id: &str, runs: usize) {
        until(&format!("run {runs} of {id}"), async || {
            self.runs(id) >= runs
        })
        .await;
    }

    pub async fn until_outcomes(&self, count: usize) {
        let enough = async || self.outcomes.lock().unwrap().len() >= count;
        until(&format!("{count} outcomes"), enough).await;
    }

    pub fn start<DB: TestBackend, S: Source>(&self, consumer: Consumer<DB, S>) -> Running {
        let (stop, stopped) = oneshot::channel();
        let script = self.clone();
        let task = tokio::spawn(consumer.until(stopped).run(move |slot, event: Event| {
            let script = script.clone();
            async move {
                let outcome = apply(slot, &event, &script).await?;
                script.outcomes.lock().unwrap().push((event.id, outcome));
                anyhow::Ok(outcome)
            }
        }));
        Running { stop, task }
    }
}

pub struct Running {
    stop: oneshot::Sender<()>,
    pub task: JoinHandle<Result<(), Error>>,
}

impl Running {
    /// Stops it gracefully. It must not have ended before.
    pub async fn stop(self) {
        let was_running = self.stop.send(()).is_ok();
        within("the consumer to stop", self.task)
            .await
            .unwrap()
            .unwrap();
        assert!(was_running);
    }

    /// Waits for it to end by itself, and returns why.
    pub async fn error(self) -> Error {
        within("the consumer to fail", self.task)
            .await
            .unwrap()
            .unwrap_err()
    }
}

/// Why a source gave up.
pub fn refusal(error: Error) -> String {
    match error {
        Error::Source(SourceError::Fatal(why)) => why.to_string(),
        other => panic!("not a source's refusal: {other}"),
    }
}
