//! NATS JetStream, through [`async_nats`].

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, PullConsumer};
use async_nats::jetstream::context::ConsumerInfoErrorKind;
use async_nats::jetstream::message::Acker;
use async_nats::jetstream::{self, AckKind};
use futures_util::StreamExt;
use tokio::time::Instant;

use crate::source::{CALL_LIMIT, within};
use crate::{BoxError, Delivery, Header, Message, Position, Source, SourceError};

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
#[derive(Debug)]
pub struct NatsSource {
    consumer: PullConsumer,
    /// The most messages that one request may ask for.
    request_size: usize,
    /// How long the server keeps a request that it has nothing for.
    request_expiry: Duration,
}

/// Settles one JetStream delivery.
#[derive(Clone)]
pub struct NatsReceipt(Arc<Acker>);

crate::never_a_key!(NatsReceipt);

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
    /// If the consumer would lose messages: its ack policy is not explicit, or it has a `max_deliver`.
    pub fn new(consumer: PullConsumer) -> Result<Self, SourceError> {
        let config = &consumer.cached_info().config;
        if config.ack_policy != AckPolicy::Explicit {
            return Err(SourceError::fatal(
                "give the JetStream consumer `AckPolicy::Explicit`: with any other, a message \
                can count as acked before it is finished",
            ));
        }
        if config.max_deliver > 0 {
            return Err(SourceError::fatal(
                "remove `max_deliver` from the JetStream consumer: past it the server gives up \
                on a message, even after mere restarts. `Consumer::max_attempts` parks it instead",
            ));
        }
        // The server reports "no limit" as 0 or -1.
        let limits = [config.max_batch, config.max_ack_pending].map(usize::try_from);
        let expiries = [
            Duration::from_secs(1),
            config.ack_wait / 4,
            config.max_expires,
        ];
        Ok(Self {
            request_size: limits
                .into_iter()
                .flatten()
                .filter(|&limit| limit > 0)
                .fold(usize::MAX, usize::min),
            request_expiry: expiries
                .into_iter()
                .filter(|expiry| !expiry.is_zero())
                .fold(Duration::MAX, Duration::min),
            consumer,
        })
    }

    /// With an expiry, `fetch` waits for the first message and then returns what there is.
    async fn fetch(
        &self,
        limit: usize,
        into: &mut Vec<Delivery<NatsReceipt>>,
    ) -> Result<(), BoxError> {
        let started = Instant::now();
        let request = self
            .consumer
            .fetch()
            .max_messages(limit.min(self.request_size));
        let mut messages = request.expires(self.request_expiry).messages().await?;
        while let Some(message) = messages.next().await {
            into.push(delivery(message?)?);
        }
        // The client ends a request that got no answer just as it ends an empty one, only later.
        if started.elapsed() > self.request_expiry + Duration::from_secs(4) {
            return Err("the server did not answer a pull request".into());
        }
        Ok(())
    }
}

impl Source for NatsSource {
    type Receipt = NatsReceipt;

    async fn receive(&self, limit: usize) -> Result<Vec<Delivery<NatsReceipt>>, SourceError> {
        let mut deliveries = Vec::new();
        let fetch = async {
            self.fetch(limit, &mut deliveries)
                .await
                .map_err(SourceError::Unavailable)
        };
        match within(CALL_LIMIT, fetch).await {
            Err(error) if deliveries.is_empty() => match self.consumer.get_info().await {
                Err(gone) if is_gone(&gone.kind()) => Err(SourceError::fatal(gone)),
                _ => Err(error),
            },
            _ => Ok(deliveries),
        }
    }

    async fn ack(&self, receipts: Vec<NatsReceipt>) -> Result<(), SourceError> {
        reply(&receipts, AckKind::Ack).await
    }

    fn keep_alive_interval(&self) -> Option<Duration> {
        Some(self.consumer.cached_info().config.ack_wait / 3)
    }

    async fn keep_alive(&self, receipts: Vec<NatsReceipt>) -> Result<(), SourceError> {
        reply(&receipts, AckKind::Progress).await
    }

    async fn close(self, unfinished: Vec<NatsReceipt>) -> Result<(), SourceError> {
        // The delay keeps the server from sending them to this source's last, abandoned request.
        reply(&unfinished, AckKind::Nak(Some(self.request_expiry))).await
    }
}

/// Replies to every delivery, and waits for the server to confirm the last, which follows the rest.
async fn reply(receipts: &[NatsReceipt], kind: AckKind) -> Result<(), SourceError> {
    let Some((last, others)) = receipts.split_last() else {
        return Ok(());
    };
    for receipt in others {
        receipt
            .0
            .ack_with(kind)
            .await
            .map_err(SourceError::Unavailable)?;
    }
    last.0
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
        receipt: NatsReceipt(Arc::new(acker)),
    })
}

fn is_gone(kind: &ConsumerInfoErrorKind) -> bool {
    matches!(
        kind,
        ConsumerInfoErrorKind::NotFound | ConsumerInfoErrorKind::StreamNotFound
    )
}
