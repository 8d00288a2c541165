//! Publishing to a RabbitMQ exchange.

use std::fmt;
use std::future::Future;
use std::sync::Arc;

use futures_util::FutureExt;
use lapin::Connection;
use lapin::types::ShortString;

use super::properties;
use super::publisher::{Publication, Publisher};
use crate::sink::{Route, send_prepared};
use crate::{Envelope, Message, Sink, SinkError};

/// Publishes to a RabbitMQ exchange, and connects again whenever the connection is lost.
///
/// A message is persistent, and confirmed once a queue has it. While none is bound, it waits. Its id
/// is its `message_id`, and headers such as `amqp.content_type` set the properties of those names.
///
/// ```no_run
/// use idem_consumer::amqp::AmqpSink;
/// use lapin::{Connection, ConnectionProperties};
///
/// let sink = AmqpSink::new("orders", "order.paid", || {
///     Connection::connect("amqp://localhost:5672", ConnectionProperties::default())
/// });
/// ```
pub struct AmqpSink {
    exchange: String,
    routing_key: Box<Route>,
    publisher: Publisher,
}

impl AmqpSink {
    /// Publishes over connections that `connect` opens. With `""` for `exchange`, `routing_key` names
    /// a queue. Leave lapin's own recovery off.
    pub fn new<Fut>(
        exchange: impl Into<String>,
        routing_key: impl Into<String>,
        connect: impl Fn() -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = lapin::Result<Connection>> + Send + 'static,
    {
        let routing_key = routing_key.into();
        Self::routed(exchange, move |_| routing_key.clone(), connect)
    }

    /// Like [`new`](Self::new), with the routing key that `routing_key` picks for each message.
    pub fn routed<Fut>(
        exchange: impl Into<String>,
        routing_key: impl Fn(&Message) -> String + Send + Sync + 'static,
        connect: impl Fn() -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = lapin::Result<Connection>> + Send + 'static,
    {
        Self {
            exchange: exchange.into(),
            routing_key: Box::new(routing_key),
            publisher: Publisher::new(Arc::new(move || connect().boxed())),
        }
    }

    fn publication<'a>(&self, envelope: &'a Envelope) -> Result<Publication<'a>, SinkError> {
        let message = &envelope.message;
        Ok(Publication {
            exchange: ShortString::try_new(self.exchange.as_str()).map_err(SinkError::fatal)?,
            routing_key: ShortString::try_new((self.routing_key)(message))
                .map_err(SinkError::refused)?,
            properties: properties::of_outgoing(envelope),
            body: message.body.as_deref().unwrap_or_default(),
        })
    }
}

impl Sink for AmqpSink {
    async fn send(&self, envelope: &Envelope) -> Result<(), SinkError> {
        let publication = self.publication(envelope)?;
        self.publisher.publish_one(&publication).await
    }

    fn concurrency(&self) -> usize {
        1
    }

    fn batch_size(&self) -> usize {
        1024
    }

    async fn send_batch(&self, envelopes: &[Envelope]) -> Vec<Result<(), SinkError>> {
        let prepared = envelopes.iter().map(|it| self.publication(it)).collect();
        send_prepared(prepared, |batch| async move {
            self.publisher.publish(&batch).await
        })
        .await
    }
}

impl fmt::Debug for AmqpSink {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("AmqpSink")
            .field("exchange", &self.exchange)
            .finish_non_exhaustive()
    }
}
