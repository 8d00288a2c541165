//! NATS JetStream, through [`async_nats`].

mod config;
mod pull;
mod sink;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::context::ConsumerInfoErrorKind;
use async_nats::jetstream::message::Acker;
use async_nats::jetstream::{self, AckKind};
use futures_util::TryFutureExt;
use tokio::sync::{Mutex, OnceCell, watch};

use self::config::Limits;
use self::pull::Puller;
pub use self::sink::NatsSink;
use crate::source::{CALL_LIMIT, within};
use crate::{BoxError, Delivery, Header, History, Message, Position, Source, SourceError};

/// Reads a JetStream pull consumer.
///
/// ```no_run
/// # async fn example() -> Result<(), idem_consumer::BoxError> {
/// use async_nats::jetstream::{self, consumer::pull};
/// use idem_consumer::nats::NatsSource;
///
/// let jetstream = jetstream::new(async_nats::connect("localhost:4222").await?);
/// let config = pull::Config { durable_name: Some("payments".into()), ..Default::default() };
/// let source = NatsSource::new(jetstream.create_consumer_on_stream(config, "charges").await?)?;
/// # Ok(()) }
/// ```
pub struct NatsSource {
    consumer: PullConsumer,
    /// An operator can change them at any time.
    limits: watch::Sender<Limits>,
    /// Locked by whoever is reading the open request.
    puller: Mutex<Puller>,
    /// With an order to keep, set once an earlier process's messages are due again.
    caught_up: Option<OnceCell<()>>,
}

/// Settles one JetStream delivery.
#[derive(Clone)]
pub struct NatsReceipt {
    acker: Arc<Acker>,
    history: History,
}

crate::never_a_key!(NatsReceipt);

impl fmt::Debug for NatsSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("NatsSource")
            .field("consumer", &self.consumer.cached_info().name)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for NatsReceipt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("NatsReceipt")
            .finish_non_exhaustive()
    }
}

impl NatsSource {
    /// Reads from `consumer`, whose `ack_wait` is extended for as long as a message is held.
    ///
    /// # Errors
    ///
    /// If the consumer would lose messages: it is not durable, its ack policy is not explicit, or it
    /// has `max_deliver`, `headers_only` or an `inactive_threshold` under an hour.
    pub fn new(consumer: PullConsumer) -> Result<Self, SourceError> {
        Ok(Self {
            limits: watch::Sender::new(Limits::of(&consumer.cached_info().config)?),
            consumer,
            puller: Mutex::default(),
            caught_up: None,
        })
    }

    fn limits(&self) -> Limits {
        *self.limits.borrow()
    }

    /// Reads the consumer's state, and takes over its current limits.
    async fn refresh(&self) -> Result<jetstream::consumer::Info, SourceError> {
        match self.consumer.get_info().await {
            Ok(info) => {
                self.limits.send_replace(Limits::of(&info.config)?);
                Ok(info)
            }
            Err(error) if is_gone(&error.kind()) => Err(SourceError::fatal(error)),
            Err(error) => Err(SourceError::unavailable(error)),
        }
    }

    /// The server sends new messages ahead of those whose `ack_wait` is still running, and those in
    /// the order in which it ran out.
    async fn catch_up(&self) -> Result<(), SourceError> {
        let unacked = self.refresh().await?.num_ack_pending;
        if unacked == 0 {
            return Ok(());
        }
        let wait = self.limits().ack_wait + Duration::from_millis(500);
        tracing::info!(?wait, "waiting for unacked messages to come first");
        tokio::time::sleep(wait).await;
        let mut puller = self.puller.lock().await;
        let sorted = puller.gather_in_order(&self.consumer, unacked, self.limits());
        match within(CALL_LIMIT, sorted.map_err(SourceError::Unavailable)).await {
            Ok(()) => Ok(()),
            Err(error) => self.refresh().await.and(Err(error)),
        }
    }

    /// Replies to the deliveries, and to those that have arrived and were not yet handed over.
    async fn reply_to_all(
        &self,
        mut receipts: Vec<NatsReceipt>,
        kind: AckKind,
    ) -> Result<(), SourceError> {
        if let Ok(mut puller) = self.puller.try_lock() {
            // The next request meets a lasting error again.
            let _ = puller.collect();
            let arrived = puller.arrived.iter().cloned().map(delivery);
            receipts.extend(arrived.flatten().map(|delivery| delivery.receipt));
        }
        reply(&receipts, kind).await
    }
}

impl Source for NatsSource {
    type Receipt = NatsReceipt;

    fn set_ordered(&mut self) {
        self.caught_up = Some(OnceCell::new());
    }

    fn unacked_limit(&self) -> Option<usize> {
        Some(self.limits().unacked)
    }

    async fn receive(&self, limit: usize) -> Result<Vec<Delivery<NatsReceipt>>, SourceError> {
        if let Some(caught_up) = &self.caught_up {
            caught_up.get_or_try_init(|| self.catch_up()).await?;
        }
        let mut puller = self.puller.lock().await;
        let pull = puller.wait(&self.consumer, limit, self.limits());
        if let Err(error) = within(CALL_LIMIT, pull.map_err(SourceError::Unavailable)).await
            && puller.arrived.is_empty()
        {
            return self.refresh().await.and(Err(error));
        }
        let count = puller.arrived.len().min(limit);
        let deliveries = puller.arrived.drain(..count).map(delivery);
        deliveries
            .collect::<Result<_, _>>()
            .map_err(SourceError::Unavailable)
    }

    async fn ack(&self, receipts: Vec<NatsReceipt>) -> Result<(), SourceError> {
        reply(&receipts, AckKind::Ack).await
    }

    fn keep_alive_interval(&self) -> Option<Duration> {
        Some(self.limits().ack_wait / 3)
    }

    async fn keep_alive(&self, receipts: Vec<NatsReceipt>) -> Result<(), SourceError> {
        self.reply_to_all(receipts, AckKind::Progress).await
    }

    fn history(&self, receipt: &NatsReceipt) -> History {
        receipt.history
    }

    async fn lag(&self) -> Result<Option<u64>, SourceError> {
        Ok(Some(self.refresh().await?.num_pending))
    }

    async fn close(self, unfinished: Vec<NatsReceipt>) -> Result<(), SourceError> {
        // The delay keeps the server from sending them to this source's last, abandoned request.
        let delay = self.limits().request_expiry;
        self.reply_to_all(unfinished, AckKind::Nak(Some(delay)))
            .await
    }
}

/// Replies to every delivery, and waits for the server to confirm the last, which follows the rest.
async fn reply(receipts: &[NatsReceipt], kind: AckKind) -> Result<(), SourceError> {
    let Some((last, others)) = receipts.split_last() else {
        return Ok(());
    };
    for receipt in others {
        receipt
            .acker
            .ack_with(kind)
            .await
            .map_err(SourceError::Unavailable)?;
    }
    last.acker
        .double_ack_with(kind)
        .await
        .map_err(SourceError::Unavailable)
}

fn delivery(message: jetstream::Message) -> Result<Delivery<NatsReceipt>, BoxError> {
    let info = message.info()?;
    let position = format!(
        "nats stream {} sequence {}",
        info.stream, info.stream_sequence
    );
    let history = if info.delivered > 1 {
        History::Repeated
    } else {
        History::First
    };
    let (message, acker) = message.split();
    let mut headers = Vec::new();
    for (name, values) in message.headers.iter().flat_map(async_nats::HeaderMap::iter) {
        headers.extend(
            values
                .iter()
                .map(|value| Header::new(name.to_string(), value.as_str())),
        );
    }
    Ok(Delivery {
        message: Message {
            topic: message.subject.to_string(),
            key: None,
            headers,
            body: Some(message.payload),
            position: Position::new(position),
        },
        receipt: NatsReceipt {
            acker: Arc::new(acker),
            history,
        },
    })
}

fn is_gone(kind: &ConsumerInfoErrorKind) -> bool {
    matches!(
        kind,
        ConsumerInfoErrorKind::NotFound | ConsumerInfoErrorKind::StreamNotFound
    )
}
