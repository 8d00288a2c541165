//! RabbitMQ, through [`lapin`].

use std::fmt;
use std::future::Future;
use std::sync::Arc;

use futures_util::future::{BoxFuture, try_join_all};
use futures_util::stream::Fuse;
use futures_util::{FutureExt, StreamExt};
use lapin::options::{
    BasicAckOptions, BasicConsumeOptions, BasicPublishOptions, BasicQosOptions,
    ConfirmSelectOptions,
};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Acker, BasicProperties, Channel, Confirmation, Connection};
use tokio::sync::Mutex;

use crate::source::{CALL_LIMIT, error_header, within};
use crate::{Delivery, Header, Message, Position, Source, SourceError};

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
    connect: Box<dyn Fn() -> BoxFuture<'static, lapin::Result<Connection>> + Send + Sync>,
    queue: String,
    /// Locked while publishing, since a returned message does not say which publish it answers.
    dead_letter_queue: Option<Mutex<String>>,
    prefetch: u16,
    link: Mutex<Link>,
}

#[derive(Default)]
struct Link {
    session: Option<Session>,
    has_consumed: bool,
}

struct Session {
    connection: Connection,
    channel: Channel,
    /// Fused, because lapin reports the end of the stream once and is then silent for ever.
    deliveries: Fuse<lapin::Consumer>,
}

/// Settles one RabbitMQ delivery, on the channel that it came from.
#[derive(Clone)]
pub struct AmqpReceipt(Arc<(Acker, Channel, BasicProperties)>);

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
            connect: Box::new(move || connect().boxed()),
            queue: queue.into(),
            dead_letter_queue: None,
            prefetch: 1,
            link: Mutex::default(),
        }
    }

    /// Sends dead letters to this queue instead of the store, with the error in an `idem-error`
    /// header.
    ///
    /// They are published and confirmed, not rejected: RabbitMQ drops a rejected message without
    /// a word if no dead-letter exchange routes it.
    #[must_use]
    pub fn dead_letter_queue(mut self, queue: impl Into<String>) -> Self {
        self.dead_letter_queue = Some(Mutex::new(queue.into()));
        self
    }

    async fn open(&self, queue: ShortString) -> lapin::Result<Session> {
        let connection = (self.connect)().await?;
        let channel = connection.create_channel().await?;
        channel
            .confirm_select(ConfirmSelectOptions::default())
            .await?;
        channel
            .basic_qos(self.prefetch, BasicQosOptions::default())
            .await?;
        let (any_tag, options) = (ShortString::default(), BasicConsumeOptions::default());
        let deliveries = channel
            .basic_consume(queue, any_tag, options, FieldTable::default())
            .await?;
        Ok(Session {
            connection,
            channel,
            deliveries: deliveries.fuse(),
        })
    }

    async fn session<'a>(&self, link: &'a mut Link) -> Result<&'a mut Session, SourceError> {
        let session = if let Some(session) = link.session.take() {
            session
        } else {
            let opening = self
                .open(queue_name(&self.queue)?)
                .map(|opened| match opened {
                    Ok(session) => Ok(session),
                    // At the start this is a wrong name or password. Later, a queue is also "not found"
                    // while its node restarts.
                    Err(error) if error.is_amqp_soft_error() && !link.has_consumed => {
                        Err(SourceError::fatal(error))
                    }
                    Err(error) => Err(SourceError::unavailable(error)),
                });
            within(CALL_LIMIT, opening).await?
        };
        link.has_consumed = true;
        Ok(link.session.insert(session))
    }

    fn delivery(
        &self,
        delivery: lapin::message::Delivery,
        channel: Channel,
    ) -> Delivery<AmqpReceipt> {
        let position = format!(
            "amqp queue {} delivery {}",
            self.queue, delivery.delivery_tag
        );
        Delivery {
            message: Message {
                topic: delivery.routing_key.into(),
                key: None,
                headers: headers(&delivery.properties),
                body: Some(delivery.data.into()),
                position: Position::new(position),
            },
            receipt: AmqpReceipt(Arc::new((delivery.acker, channel, delivery.properties))),
        }
    }
}

impl Source for AmqpSource {
    type Receipt = AmqpReceipt;

    fn set_prefetch(&mut self, limit: usize) {
        self.prefetch = limit.try_into().unwrap_or(u16::MAX);
    }

    async fn receive(&self, limit: usize) -> Result<Vec<Delivery<AmqpReceipt>>, SourceError> {
        let mut link = self.link.lock().await;
        let Session {
            channel,
            deliveries,
            ..
        } = self.session(&mut link).await?;
        let arrived = deliveries.ready_chunks(limit).next().await;
        let arrived = match arrived.map(Result::<Vec<_>, _>::from_iter) {
            Some(Ok(arrived)) => Ok(arrived),
            Some(Err(error)) => Err(SourceError::unavailable(error)),
            None => Err(SourceError::unavailable(
                "the server cancelled the subscription",
            )),
        };
        match arrived {
            Ok(arrived) => Ok(arrived
                .into_iter()
                .map(|each| self.delivery(each, channel.clone()))
                .collect()),
            Err(error) => {
                // The server requeues all that the session held. It is often closed already.
                let _ = within(CALL_LIMIT, link.close()).await;
                Err(error)
            }
        }
    }

    async fn ack(&self, receipts: Vec<AmqpReceipt>) -> Result<(), SourceError> {
        let live = receipts.iter().filter(|receipt| !self.is_revoked(receipt));
        let acks: Vec<_> = live
            .map(|receipt| receipt.0.0.ack(BasicAckOptions::default()))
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
        receipt.0.0.poisoned()
    }

    async fn dead_letter(
        &self,
        receipt: &AmqpReceipt,
        message: &Message,
        error: &str,
    ) -> Result<bool, SourceError> {
        let Some(queue) = &self.dead_letter_queue else {
            return Ok(false);
        };
        let queue = queue.lock().await;
        let (_, channel, properties) = &*receipt.0;
        let options = BasicPublishOptions {
            mandatory: true,
            ..BasicPublishOptions::default()
        };
        let body = message.body.as_deref().unwrap_or_default();
        let properties = dead_letter_properties(properties, &message.topic, error);
        let publish = channel.basic_publish(
            ShortString::default(),
            queue_name(&queue)?,
            options,
            body,
            properties,
        );
        match async { publish.await?.await }
            .await
            .map_err(SourceError::unavailable)?
        {
            Confirmation::Ack(None) => Ok(true),
            Confirmation::Ack(Some(_)) => Err(SourceError::fatal(format!(
                "the dead-letter queue {queue:?} does not exist; declare it"
            ))),
            _ => Err(SourceError::unavailable(
                "the server refused the dead letter",
            )),
        }
    }

    async fn close(self, _unfinished: Vec<AmqpReceipt>) -> Result<(), SourceError> {
        self.link.into_inner().close().await
    }
}

impl Link {
    async fn close(&mut self) -> Result<(), SourceError> {
        let Some(Session {
            connection,
            channel,
            deliveries: _deliveries,
        }) = self.session.take()
        else {
            return Ok(());
        };
        // The server answers the channel's close only after it has taken the acks before it.
        let channel_closed = channel.close(REPLY_SUCCESS, ShortString::default()).await;
        let closed = connection
            .close(REPLY_SUCCESS, ShortString::default())
            .await;
        channel_closed.and(closed).map_err(SourceError::unavailable)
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

fn queue_name(name: &str) -> Result<ShortString, SourceError> {
    ShortString::try_new(name).map_err(SourceError::fatal)
}

fn headers(properties: &BasicProperties) -> Vec<Header> {
    let text = |value: &Option<ShortString>| value.as_ref().map(ToString::to_string);
    let named = [
        ("amqp.app_id", text(properties.app_id())),
        ("amqp.content_encoding", text(properties.content_encoding())),
        ("amqp.content_type", text(properties.content_type())),
        ("amqp.correlation_id", text(properties.correlation_id())),
        ("amqp.expiration", text(properties.expiration())),
        ("amqp.message_id", text(properties.message_id())),
        (
            "amqp.priority",
            properties.priority().map(|value| value.to_string()),
        ),
        ("amqp.reply_to", text(properties.reply_to())),
        (
            "amqp.timestamp",
            properties.timestamp().map(|value| value.to_string()),
        ),
        ("amqp.type", text(properties.kind())),
        ("amqp.user_id", text(properties.user_id())),
    ];
    let table = properties.headers().iter().flatten();
    let own = table.map(|(name, value)| Header {
        name: name.to_string(),
        value: bytes(value),
    });
    let named = named
        .into_iter()
        .filter_map(|(name, value)| Some(Header::new(name, value?)));
    own.chain(named).collect()
}

/// Text and bytes as they are, and anything else as JSON, which for a number is its digits.
fn bytes(value: &AMQPValue) -> Option<Vec<u8>> {
    match value {
        AMQPValue::Void => None,
        AMQPValue::ShortString(text) => Some(text.as_str().into()),
        AMQPValue::LongString(text) => Some(text.as_bytes().into()),
        AMQPValue::ByteArray(bytes) => Some(bytes.as_slice().into()),
        // serde wraps the value in an object whose one member names its type.
        _ => {
            let tagged = serde_json::to_value(value).ok()?;
            Some(tagged.as_object()?.values().next()?.to_string().into())
        }
    }
}

/// The original's properties, less those that would expire the copy (`expiration`), get it refused
/// (`user_id`) or send it elsewhere too (`CC`).
fn dead_letter_properties(
    original: &BasicProperties,
    routing_key: &str,
    error: &str,
) -> BasicProperties {
    type Setter = fn(BasicProperties, ShortString) -> BasicProperties;
    const PERSISTENT: u8 = 2;

    let mut headers = original
        .headers()
        .clone()
        .unwrap_or_default()
        .inner()
        .clone();
    headers.remove("CC");
    headers.insert(
        "idem-routing-key".into(),
        AMQPValue::LongString(routing_key.into()),
    );
    let (name, error) = error_header(error);
    headers.insert(name.into(), AMQPValue::LongString(error.into()));

    let mut copy = BasicProperties::default()
        .with_delivery_mode(PERSISTENT)
        .with_headers(headers.into());
    let kept: [(_, Setter); 7] = [
        (original.app_id(), BasicProperties::with_app_id),
        (
            original.content_encoding(),
            BasicProperties::with_content_encoding,
        ),
        (original.content_type(), BasicProperties::with_content_type),
        (
            original.correlation_id(),
            BasicProperties::with_correlation_id,
        ),
        (original.kind(), BasicProperties::with_type),
        (original.message_id(), BasicProperties::with_message_id),
        (original.reply_to(), BasicProperties::with_reply_to),
    ];
    for (value, set) in kept {
        if let Some(value) = value {
            copy = set(copy, value.clone());
        }
    }
    if let Some(priority) = original.priority() {
        copy = copy.with_priority(*priority);
    }
    if let Some(timestamp) = original.timestamp() {
        copy = copy.with_timestamp(*timestamp);
    }
    copy
}
