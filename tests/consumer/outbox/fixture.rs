//! A scripted sink, and a relay that runs in the background.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use idem_consumer::{Envelope, Error, Health, Relay, Sink, SinkError, State};
use idem_runtime::outbox::Held;
use idem_runtime::{Outgoing, Store, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::sql::TestBackend;
use idem_support::wait::{until, within};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use uuid::Uuid;

pub const ORDERS: &str = "orders";

/// A message whose body is `label`. What comes before a colon is its key.
pub fn labelled(label: &str) -> Outgoing {
    let message = Outgoing::new(ORDERS, label);
    match label.split_once(':') {
        Some((key, _)) => message.with_key(key),
        None => message,
    }
}

/// `count` labels, dealt out to so many `keys`.
pub fn labels(count: usize, keys: usize) -> Vec<String> {
    let label = |number| format!("k{}:{number:06}", number % keys);
    (0..count).map(label).collect()
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn publish_all<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: Uuid,
    messages: Vec<Outgoing>,
) -> sqlx::Result<()> {
    for message in messages {
        tx.publish(message)?;
    }
    Ok(())
}

/// Publishes in one transaction.
pub async fn publish<DB: TestBackend>(store: &Store<DB>, messages: Vec<Outgoing>) {
    publish_all(store, Uuid::new_v4(), messages).await.unwrap();
}

pub async fn publish_labels<DB: TestBackend>(store: &Store<DB>, labels: &[impl AsRef<str>]) {
    let messages = labels.iter().map(|label| labelled(label.as_ref()));
    publish(store, messages.collect()).await;
}

pub async fn until_rows<DB: TestBackend>(db: &TestDb<DB>, rows: i64) {
    let has_them = async || db.int("SELECT count(*) FROM idem_outbox").await == rows;
    until(&format!("{rows} rows in the outbox"), has_them).await;
}

pub async fn held<DB: TestBackend>(store: &Store<DB>) -> Vec<Held> {
    let outbox = store.outbox().unwrap();
    outbox.held(None, 0, 100_000).await.unwrap()
}

/// Requires exactly `expected`, each at least once, and the first copies of each key in their order.
#[track_caller]
pub fn assert_in_order(arrived: &[String], expected: &[impl AsRef<str>]) {
    fn by_key<'a>(labels: impl Iterator<Item = &'a str>) -> HashMap<&'a str, Vec<&'a str>> {
        let (mut lanes, mut seen) = (HashMap::<_, Vec<_>>::new(), HashSet::new());
        for label in labels.filter(|label| seen.insert(*label)) {
            let key = label.split_once(':').map_or(label, |(key, _)| key);
            lanes.entry(key).or_default().push(label);
        }
        lanes
    }
    let arrived = by_key(arrived.iter().map(String::as_str));
    let expected = by_key(expected.iter().map(AsRef::as_ref));
    for (key, labels) in &expected {
        assert_eq!(arrived.get(key), Some(labels), "the key {key}");
    }
    assert_eq!(arrived.len(), expected.len());
}

type Act = dyn Fn(String, usize) -> BoxFuture<'static, Result<(), SinkError>> + Send + Sync;

/// A sink that does as it is told, and records what it confirmed.
#[derive(Clone)]
pub struct Scripted {
    act: Arc<Act>,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
struct Log {
    tries: HashMap<String, usize>,
    confirmed: Vec<Envelope>,
}

impl Scripted {
    /// `act` gets the message's label, and the number of this try of it, from 1.
    pub fn new<Fut>(act: impl Fn(String, usize) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<(), SinkError>> + Send + 'static,
    {
        Self {
            act: Arc::new(move |label, try_number| act(label, try_number).boxed()),
            log: Arc::default(),
        }
    }

    pub fn confirming() -> Self {
        Self::new(|_, _| async { Ok(()) })
    }

    /// Fails the messages for which `fault` has an error.
    pub fn failing(fault: impl Fn(&str) -> Option<SinkError> + Send + Sync + 'static) -> Self {
        Self::new(move |label, _| std::future::ready(fault(&label).map_or(Ok(()), Err)))
    }

    pub fn envelopes(&self) -> Vec<Envelope> {
        self.log.lock().unwrap().confirmed.clone()
    }

    pub fn labels(&self) -> Vec<String> {
        self.envelopes().iter().map(label).collect()
    }

    pub fn tries(&self, label: &str) -> usize {
        self.log
            .lock()
            .unwrap()
            .tries
            .get(label)
            .map_or(0, |&it| it)
    }

    pub fn all_tries(&self) -> usize {
        self.log.lock().unwrap().tries.values().sum()
    }

    pub async fn until_tries(&self, label: &str, tries: usize) {
        let enough = async || self.tries(label) >= tries;
        until(&format!("try {tries} of {label}"), enough).await;
    }

    pub async fn until_confirmed(&self, count: usize) {
        let enough = async || self.log.lock().unwrap().confirmed.len() >= count;
        until(&format!("{count} confirmations"), enough).await;
    }

    pub fn start<DB: TestBackend>(&self, store: &Store<DB>) -> Relaying {
        start(Relay::new(ORDERS, store, self.clone()))
    }
}

fn label(envelope: &Envelope) -> String {
    let body = envelope.message.body.as_deref().unwrap();
    String::from_utf8_lossy(&body[..body.len().min(64)]).into_owned()
}

impl Sink for Scripted {
    async fn send(&self, envelope: &Envelope) -> Result<(), SinkError> {
        let try_number = {
            let mut log = self.log.lock().unwrap();
            let tries = log.tries.entry(label(envelope)).or_default();
            *tries += 1;
            *tries
        };
        (self.act)(label(envelope), try_number).await?;
        self.log.lock().unwrap().confirmed.push(envelope.clone());
        Ok(())
    }
}

pub fn start<DB: TestBackend>(relay: Relay<DB, impl Sink>) -> Relaying {
    // `RUST_LOG=warn` shows the relay's side of a failing test.
    if std::env::var_os("RUST_LOG").is_some() {
        let _ = tracing_subscriber::fmt::try_init();
    }
    let (stop, stopped) = oneshot::channel();
    Relaying {
        health: relay.health(),
        task: tokio::spawn(relay.until(stopped).run()),
        stop,
    }
}

pub struct Relaying {
    stop: oneshot::Sender<()>,
    pub task: JoinHandle<Result<(), Error>>,
    pub health: Health,
}

impl Relaying {
    pub async fn until_it_is(&self, state: State) {
        let is = async || self.health.report().state == state;
        until(&format!("a relay that is {state}"), is).await;
    }

    /// Stops it gracefully. It must not have ended before.
    pub async fn stop(self) {
        let was_running = self.stop.send(()).is_ok();
        let ended = within("the relay to stop", self.task).await;
        ended.unwrap().unwrap();
        assert!(was_running);
    }

    /// Waits for it to end by itself, and returns why.
    pub async fn error(self) -> Error {
        let ended = within("the relay to fail", self.task).await;
        ended.unwrap().unwrap_err()
    }
}
