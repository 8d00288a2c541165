//! The settings of a consumer, and the calls that start it.

use std::error::Error as StdError;
use std::fmt;
use std::future::{Future, pending};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use idem_runtime::{Backend, Slot, Store};
use serde::de::DeserializeOwned;

use crate::backoff::Backoff;
use crate::policy::{Classifier, Failure};
use crate::runner::dead_letter_sink::{self, DeadLetterSink};
use crate::runner::{self, Callbacks, Handler, OrderBy};
use crate::settings::Settings;
use crate::{BoxError, Error, Handled, HandlerError, Health, Message, Sink, Source, Verdict};

/// Feeds a source's messages to a handler, and acks each only after its commit.
///
/// See the [crate's documentation](crate) for an example.
#[must_use = "a consumer does nothing until `run` is awaited"]
pub struct Consumer<DB: Backend, S> {
    store: Store<DB>,
    source: S,
    settings: Settings,
    classifier: Arc<Classifier>,
    order_by: Option<Box<OrderBy>>,
    dead_letter_sink: Option<Box<DeadLetterSink>>,
    health: Health,
    stop: BoxFuture<'static, ()>,
}

impl<DB: Backend, S: Source> Consumer<DB, S> {
    /// A consumer with the default settings.
    ///
    /// Its dead letters are filed under `name`, and it runs those of that name that are marked for
    /// another run. Give the instances of one service the same name, and other consumers another.
    pub fn new(name: impl Into<String>, store: &Store<DB>, source: S) -> Self {
        // SQLite has one writer, whatever the size of the pool.
        let connections = match DB::NAME {
            "SQLite" => 1,
            _ => store.pool().options().get_max_connections() as usize,
        };
        Self {
            store: store.clone(),
            source,
            settings: Settings::new(name.into(), connections),
            classifier: Arc::new(|_| None),
            order_by: None,
            dead_letter_sink: None,
            health: Health::new(),
            stop: pending().boxed(),
        }
    }

    /// How many messages, or batches, run at once. Each needs a connection of the pool. The default
    /// is 8, or one less than the size of the pool if that is less, and 1 on SQLite.
    ///
    /// # Panics
    ///
    /// If `workers` is 0.
    pub fn concurrency(mut self, workers: usize) -> Self {
        assert!(workers > 0, "a consumer's concurrency must be at least 1");
        self.settings.concurrency = workers;
        self
    }

    /// Lets up to 64 waiting messages share a transaction, through [`Store::batch`]. No message
    /// waits for a batch to fill. Off by default.
    pub fn batches(mut self, on: bool) -> Self {
        self.settings.batches = on;
        self
    }

    /// How many unacked messages the consumer holds at most. Those that back off, and those behind
    /// their keys, come on top, up to about 64 MiB in all. The default is 32 for each worker, or 128
    /// with batches.
    ///
    /// # Panics
    ///
    /// If `messages` is 0.
    pub fn prefetch(mut self, messages: usize) -> Self {
        assert!(messages > 0, "a consumer's prefetch must be at least 1");
        self.settings.prefetch = Some(messages);
        self
    }

    /// Runs messages with the same `key` one at a time, in the order of their arrival. It replaces
    /// the broker's key, which `None` keeps.
    ///
    /// Order holds within this consumer. Instances that share a RabbitMQ queue, a NATS consumer or a
    /// standard SQS queue each get some of a key's messages, and run them side by side.
    ///
    /// ```
    /// # fn example<DB: idem_runtime::Backend>(consumer: idem_consumer::Consumer<DB, idem_consumer::memory::MemorySource>) {
    /// let by_account = consumer.order_by(|message| message.header("account-id").map(Vec::from));
    /// # }
    /// ```
    pub fn order_by<K: Into<Bytes>>(
        mut self,
        key: impl Fn(&Message) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        self.order_by = Some(Box::new(move |message| key(message).map(Into::into)));
        self
    }

    /// How many times a message may fail before it is parked. The default is 10.
    ///
    /// # Panics
    ///
    /// If `attempts` is 0.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        assert!(attempts > 0, "a consumer's max_attempts must be at least 1");
        self.settings.max_attempts = attempts;
        self
    }

    /// The wait after a message's first failure, which doubles up to `longest`. Jitter takes off up
    /// to half. The defaults are 500 ms and one minute.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.settings.backoff = Backoff { first, longest };
        self
    }

    /// How long the consumer stays paused by failures before it suspects the messages. From then on
    /// it parks one that has failed again, for each sixtieth of this time. The default is an hour.
    pub fn max_pause(mut self, max_pause: Duration) -> Self {
        self.settings.max_pause = max_pause;
        self
    }

    /// How long one run of the handler may take before it is dropped, which rolls it back and
    /// counts as a failure. The default is two minutes.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.settings.deadline = deadline;
        self
    }

    /// The most bytes of key, headers and body that are decoded. A larger message is parked unread.
    /// The default is 4 MiB.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.settings.max_message_size = bytes;
        self
    }

    /// Sends dead letters to `sink` instead of the store, with the headers `idem-error` and
    /// `idem-topic`. One that it has not confirmed within five seconds is parked in the store after all.
    pub fn dead_letter_sink(mut self, sink: impl Sink) -> Self {
        self.dead_letter_sink = Some(dead_letter_sink::erase(sink));
        self
    }

    /// Deletes this consumer's dead letters once they are this old, unless they are marked for another
    /// run. **Their effects then never happen.** By default they are kept for ever.
    pub fn dead_letter_retention(mut self, retention: Duration) -> Self {
        self.settings.dead_letter_retention = Some(retention);
        self
    }

    /// How long the consumer may hold messages and finish none, before its [`health`](Self::health)
    /// is stalled. The default is five minutes.
    pub fn stall_after(mut self, stall_after: Duration) -> Self {
        self.settings.stall_after = stall_after;
        self
    }

    /// A handle that says what this consumer is doing, for liveness and readiness probes.
    #[must_use]
    pub fn health(&self) -> Health {
        self.health.clone()
    }

    /// Decides what a failure leads to. It sees the handler's error, or a [`RunError`](crate::RunError).
    ///
    /// `None` keeps the default. That is to park a message that is unreadable, or whose key is absent,
    /// conflicting or too old to call out with; to halt on a broken schema; and to retry the rest. No
    /// verdict applies to a failure of the database, and a `Misuse` is never retried.
    pub fn classify(
        mut self,
        classifier: impl Fn(&(dyn StdError + 'static)) -> Option<Verdict> + Send + Sync + 'static,
    ) -> Self {
        self.classifier = Arc::new(classifier);
        self
    }

    /// Stops gracefully when `stop` resolves, for instance [`termination()`](crate::termination).
    pub fn until(mut self, stop: impl Future + Send + 'static) -> Self {
        self.stop = stop.map(drop).boxed();
        self
    }

    /// How long running handlers get to finish once the consumer stops, before they are rolled
    /// back. The default is 15 seconds.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.settings.grace = grace;
        self
    }

    /// Decodes each body as JSON and hands it to `handler`, until the consumer is stopped.
    ///
    /// `handler` passes its slot to an `#[idempotent]` function and returns that function's result.
    /// Dropping the future is as safe as a crash: running handlers roll back, and what was not
    /// acked comes again.
    ///
    /// # Errors
    ///
    /// When the consumer cannot go on. An outage of the database or the broker is not such a case.
    pub async fn run<M, T, E, Via, Fut>(
        self,
        handler: impl Fn(Slot<DB>, M) -> Fut + Send + Sync + 'static,
    ) -> Result<(), Error>
    where
        M: DeserializeOwned,
        Fut: Future<Output = Result<T, E>> + Send + 'static,
        T: Handled,
        E: HandlerError<Via>,
    {
        self.run_with(|message| json(message).map(Some), handler)
            .await
    }

    /// Like [`run`](Self::run), with a decoder of your own. A message for which `decode` returns
    /// `None` is acked and skipped. One for which it fails or panics is parked, by default.
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub async fn run_with<M, T, E, Via, Fut>(
        self,
        decode: impl Fn(&Message) -> Result<Option<M>, BoxError> + Send + Sync + 'static,
        handler: impl Fn(Slot<DB>, M) -> Fut + Send + Sync + 'static,
    ) -> Result<(), Error>
    where
        Fut: Future<Output = Result<T, E>> + Send + 'static,
        T: Handled,
        E: HandlerError<Via>,
    {
        let classifier = Arc::clone(&self.classifier);
        // Erasing the user's types here compiles the runner once for each database and broker.
        let handler: Box<Handler<DB>> = Box::new(move |slot, message| {
            let Some(decoded) = runner::decode(&decode, message)? else {
                return Ok(None);
            };
            let classifier = classifier.clone();
            let run = handler(slot, decoded).map(move |result| match result {
                Ok(outcome) => Ok(outcome.is_applied()),
                Err(error) => Err(Failure::classify(error.as_error(), &*classifier)),
            });
            Ok(Some(run.boxed()))
        });
        let callbacks = Callbacks {
            handler,
            classifier: self.classifier,
            order_by: self.order_by,
            dead_letter_sink: self.dead_letter_sink,
        };
        runner::run(
            self.store,
            self.source,
            self.settings,
            callbacks,
            self.health,
            self.stop,
        )
        .await
    }
}

impl<DB: Backend, S> fmt::Debug for Consumer<DB, S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Consumer")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}

/// Decodes a message's body as JSON, as [`Consumer::run`] does. For use in your own decoder.
///
/// # Errors
///
/// If there is no body, or it is not JSON of this shape.
pub fn json<M: DeserializeOwned>(message: &Message) -> Result<M, BoxError> {
    let body = message.body.as_deref().ok_or(
        "it has no body; to skip or handle tombstones, give `Consumer::run_with` a decoder",
    )?;
    // Some producers, .NET's among them, start UTF-8 with a byte order mark.
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    Ok(serde_json::from_slice(body)?)
}
