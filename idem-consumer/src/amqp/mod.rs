//! RabbitMQ, through [`lapin`].

mod dead_letters;
mod link;
mod properties;
mod publisher;
mod sink;
mod subscription;
mod window;

use std::fmt;
use std::future::Future;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use futures_util::future::try_join_all;
use futures_util::{FutureExt, TryFutureExt};
use lapin::options::BasicAckOptions;
use lapin::{Acker, BasicProperties, Connection, ErrorKind};
use tokio::sync::{Mutex, watch};

use self::dead_letters::DeadLetterQueue;
use self::link::{Connect, Link, queue_name};
pub use self::sink::AmqpSink;
use self::subscription::Subscription;
use crate::source::{CALL_LIMIT, RECEIVE_BYTES, within};
use crate::{Delivery, History, Message, Position, Source, SourceError};

/// Reads a RabbitMQ queue, and connects again whenever the connection is lost.
///
/// A message's properties appear among its headers, as `amqp.message_id`, `amqp.type` and so on.
///
/// ```no_run
/// use idem_consumer::amqp::AmqpSource;
/// use lapin::{Connection, ConnectionProperties};
///
/// let source = AmqpSource::new("charges", || {
///     Connection::connect("amqp://localhost:5672", ConnectionProperties::default())
/// });
/// ```
pub struct AmqpSource {
    connect: Arc<Connect>,
    queue: String,
    dead_letter_queue: Option<DeadLetterQueue>,
    prefetch: u16,
    /// `prefetch`, or less while messages are large.
    window_size: Arc<AtomicU16>,
    /// Locked by `receive` for as long as it waits.
    state: Mutex<State>,
    connection: watch::Sender<Weak<Connection>>,
}

#[derive(Default)]
struct State {
    session: Option<(Link, Subscription)>,
    has_consumed: bool,
}

/// Settles one RabbitMQ delivery, on the channel that it came from.
#[derive(Clone)]
pub struct AmqpReceipt(Arc<Received>);

struct Received {
    acker: Acker,
    properties: BasicProperties,
    history: History,
}

crate::never_a_key!(AmqpReceipt);

impl AmqpSource {
    /// Reads `queue`, which must exist, over connections that `connect` opens. Leave lapin's own
    /// recovery off.
    pub fn new<Fut>(
        queue: impl Into<String>,
        connect: impl Fn() -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = lapin::Result<Connection>> + Send + 'static,
    {
        Self {
            connect: Arc::new(move || connect().boxed()),
            queue: queue.into(),
            dead_letter_queue: None,
            prefetch: 1,
            window_size: Arc::new(AtomicU16::new(1)),
            state: Mutex::default(),
            connection: watch::Sender::default(),
        }
    }

    /// Sends dead letters to this queue instead of the store, with the error in an `idem-error`
    /// header. One that the queue does not take, as during an alarm, is parked in the store after all.
    ///
    /// They are published and confirmed, not rejected: RabbitMQ drops a rejected message without
    /// a word if no dead-letter exchange routes it.
    #[must_use]
    pub fn dead_letter_queue(mut self, queue: impl Into<String>) -> Self {
        self.dead_letter_queue = Some(DeadLetterQueue::new(
            queue.into(),
            Arc::clone(&self.connect),
        ));
        self
    }

    async fn open(&self, is_first: bool) -> Result<(Link, Subscription), SourceError> {
        // At the start a refusal is a wrong name or password. Later, a queue is also "not found"
        // while its node restarts.
        let failure = |error: lapin::Error| {
            if is_first && error.is_amqp_soft_error() {
                SourceError::fatal(error)
            } else {
                lost(error)
            }
        };
        let (queue, link) = (
            queue_name(&self.queue)?,
            Link::open(&*self.connect).await.map_err(failure)?,
        );
        if is_first {
            if subscription::is_stream(&link.connection, queue.clone())
                .await
                .map_err(failure)?
            {
                return Err(SourceError::fatal(format!(
                    "{:?} is a stream, which does not remember acks, so a restart would skip messages; \
                     use a quorum or classic queue",
                    self.queue
                )));
            }
            if let Some(dead_letter_queue) = &self.dead_letter_queue {
                dead_letter_queue.check(&link.connection).await?;
            }
        }
        let window_size = Arc::clone(&self.window_size);
        let subscription =
            Subscription::start(link.channel.clone(), queue, self.prefetch, window_size);
        let subscription = subscription.await.map_err(failure)?;
        self.connection
            .send_replace(Arc::downgrade(&link.connection));
        Ok((link, subscription))
    }

    async fn take(
        &self,
        subscription: &mut Subscription,
        limit: usize,
    ) -> Result<Vec<Delivery<AmqpReceipt>>, SourceError> {
        let cancelled = || SourceError::unavailable("the server cancelled the subscription");
        let first = subscription
            .arrivals
            .recv()
            .await
            .ok_or_else(cancelled)?
            .map_err(lost)?;
        let (mut bytes, mut deliveries) = (first.data.len(), vec![self.delivery(first)]);
        while deliveries.len() < limit
            && bytes < RECEIVE_BYTES
            && let Ok(next) = subscription.arrivals.try_recv()
        {
            let next = next.map_err(lost)?;
            bytes += next.data.len();
            deliveries.push(self.delivery(next));
        }
        Ok(deliveries)
    }

    fn delivery(&self, delivery: lapin::message::Delivery) -> Delivery<AmqpReceipt> {
        let position = format!(
            "amqp queue {} delivery {}",
            self.queue, delivery.delivery_tag
        );
        let headers = properties::headers(&delivery.properties);
        let received = Received {
            acker: delivery.acker,
            properties: delivery.properties,
            history: properties::history(delivery.redelivered, &headers),
        };
        Delivery {
            message: Message {
                topic: delivery.routing_key.into(),
                key: None,
                headers,
                body: Some(delivery.data.into()),
                position: Position::new(position),
            },
            receipt: AmqpReceipt(Arc::new(received)),
        }
    }

    async fn send_dead_letter(
        &self,
        message: &Message,
        original: &BasicProperties,
        error: &str,
    ) -> Result<bool, SourceError> {
        let Some(queue) = &self.dead_letter_queue else {
            return Ok(false);
        };
        let body = message.body.as_deref().unwrap_or_default();
        let properties = properties::of_dead_letter(original, &message.topic, error);
        queue.send(body, properties).await
    }
}

impl Source for AmqpSource {
    type Receipt = AmqpReceipt;

    fn set_prefetch(&mut self, limit: usize) {
        self.prefetch = limit.try_into().unwrap_or(u16::MAX);
    }

    fn unacked_limit(&self) -> Option<usize> {
        Some(self.window_size.load(Relaxed).into())
    }

    async fn receive(&self, limit: usize) -> Result<Vec<Delivery<AmqpReceipt>>, SourceError> {
        let mut state = self.state.lock().await;
        if state.session.is_none() {
            state.session = Some(within(CALL_LIMIT, self.open(!state.has_consumed)).await?);
            // Tells the runner that the broker is back, even if it has nothing.
            if std::mem::replace(&mut state.has_consumed, true) {
                return Ok(Vec::new());
            }
        }
        let taken = match &mut state.session {
            Some((_, subscription)) => self.take(subscription, limit).await,
            None => Ok(Vec::new()),
        };
        if taken.is_err() {
            // The server requeues all that the session held. It is often closed already.
            let _ = within(CALL_LIMIT, state.close()).await;
        }
        taken
    }

    async fn ack(&self, receipts: Vec<AmqpReceipt>) -> Result<(), SourceError> {
        let live = receipts.iter().filter(|receipt| !self.is_revoked(receipt));
        let acks: Vec<_> = live
            .map(|receipt| receipt.0.acker.ack(BasicAckOptions::default()))
            .collect();
        let sent = try_join_all(acks).await.map_err(SourceError::unavailable)?;
        if sent.into_iter().filter(|&sent| sent).count() < receipts.len() {
            return Err(SourceError::unavailable(
                "the channel closed before the ack",
            ));
        }
        Ok(())
    }

    fn is_revoked(&self, receipt: &AmqpReceipt) -> bool {
        receipt.0.acker.poisoned()
    }

    fn history(&self, receipt: &AmqpReceipt) -> History {
        receipt.0.history
    }

    async fn lag(&self) -> Result<Option<u64>, SourceError> {
        let Some(connection) = self.connection.borrow().upgrade() else {
            return Ok(None);
        };
        match link::waiting(&connection, queue_name(&self.queue)?).await {
            Ok(waiting) => Ok(Some(waiting.into())),
            Err(error) if error.is_amqp_soft_error() => Ok(None),
            Err(error) => Err(SourceError::unavailable(error)),
        }
    }

    async fn dead_letter(
        &self,
        receipt: &AmqpReceipt,
        message: &Message,
        error: &str,
    ) -> Result<bool, SourceError> {
        self.send_dead_letter(message, &receipt.0.properties, error)
            .await
    }

    async fn dead_letter_postponed(
        &self,
        message: &Message,
        error: &str,
    ) -> Result<bool, SourceError> {
        self.send_dead_letter(message, &properties::from_headers(&message.headers), error)
            .await
    }

    async fn close(self, _unfinished: Vec<AmqpReceipt>) -> Result<(), SourceError> {
        self.state.into_inner().close().await
    }
}

impl State {
    async fn close(&mut self) -> Result<(), SourceError> {
        match self.session.take() {
            Some((link, _subscription)) => link.close().map_err(SourceError::unavailable).await,
            None => Ok(()),
        }
    }
}

/// A new connection mends a lost one, unless it would be sent the same unreadable message.
fn lost(error: lapin::Error) -> SourceError {
    match error.kind() {
        ErrorKind::ParsingError(_) => SourceError::fatal(
            "the client cannot read a message, most likely because a property such as \
             `correlation_id` or a header's name is not UTF-8; move that message out of the queue \
             with a shovel or the management interface, and correct its producer",
        ),
        _ => SourceError::unavailable(error),
    }
}

impl fmt::Debug for AmqpSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("AmqpSource")
            .field("queue", &self.queue)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for AmqpReceipt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("AmqpReceipt")
            .finish_non_exhaustive()
    }
}
