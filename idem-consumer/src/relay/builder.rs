//! The settings of a relay, and the call that starts it.

use std::fmt;
use std::future::{Future, pending};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use idem_runtime::{Backend, Store};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::serve::serve;
use super::shared::{Settings, Shared};
use crate::{Error, Health, Sink};

/// Sends what was published to one destination, and deletes each message once it is confirmed.
///
/// Start one in every instance of a service: one of them sends, and the others stand by.
///
/// ```
/// # use idem_consumer::{Error, Relay, Sink, termination};
/// # async fn example(store: idem_runtime::Store<impl idem_runtime::Backend>, sink: impl Sink) -> Result<(), Error> {
/// Relay::new("orders", &store, sink).until(termination()).run().await
/// # }
/// ```
#[must_use = "a relay does nothing until `run` is awaited"]
pub struct Relay<DB: Backend, S> {
    store: Store<DB>,
    sink: S,
    settings: Settings,
    health: Health,
    stop: BoxFuture<'static, ()>,
}

impl<DB: Backend, S: Sink> Relay<DB, S> {
    /// A relay with the default settings.
    pub fn new(destination: impl Into<String>, store: &Store<DB>, sink: S) -> Self {
        Self {
            store: store.clone(),
            settings: Settings {
                destination: destination.into(),
                concurrency: sink.concurrency().max(1),
                poll_interval: Duration::from_millis(250),
                deadline: Duration::from_mins(1),
                grace: Duration::from_secs(15),
            },
            sink,
            health: Health::new(),
            stop: pending().boxed(),
        }
    }

    /// How many calls to the sink may be under way. The default is the sink's own: 64 for a closure.
    ///
    /// # Panics
    ///
    /// If `calls` is 0.
    pub fn concurrency(mut self, calls: usize) -> Self {
        assert!(calls > 0, "a relay's concurrency must be at least 1");
        self.settings.concurrency = calls;
        self
    }

    /// How often an idle relay looks for what other processes have published. The default is 250 ms.
    /// It looks more often after a message, and at once after one from its own process.
    pub fn poll_interval(mut self, poll_interval: Duration) -> Self {
        self.settings.poll_interval = poll_interval;
        self
    }

    /// How long a call to the sink may take before it is dropped and tried again. The default is a minute.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.settings.deadline = deadline;
        self
    }

    /// A handle that says what this relay is doing, for liveness and readiness probes.
    #[must_use]
    pub fn health(&self) -> Health {
        self.health.clone()
    }

    /// Stops gracefully when `stop` resolves, for instance [`termination()`](crate::termination).
    /// Another relay can then take over at once.
    pub fn until(mut self, stop: impl Future + Send + 'static) -> Self {
        self.stop = stop.map(drop).boxed();
        self
    }

    /// How long calls to the sink get to finish once the relay stops. The default is 15 seconds.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.settings.grace = grace;
        self
    }

    /// Sends messages until the relay is stopped. Dropping the future is as safe as a crash: what was
    /// not deleted is sent again, with the same id.
    ///
    /// # Errors
    ///
    /// When the relay cannot go on. An outage of the database or the broker is not such a case.
    pub async fn run(self) -> Result<(), Error> {
        let span = tracing::info_span!("relay", destination = self.settings.destination);
        let shared = Shared::new(self.settings, self.health);
        // As for a consumer, a task of its own spares each message a change of thread.
        let mut task = JoinSet::new();
        task.spawn(serve(self.store, self.sink, shared, self.stop).instrument(span));
        task.join_all().await.remove(0)
    }
}

impl<DB: Backend, S> fmt::Debug for Relay<DB, S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Relay")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
