//! Publishing to a Kafka topic.

use std::fmt;

use rdkafka::client::DefaultClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, ClientContext};
use tokio::sync::RwLock;

use super::config;
use super::errors::is_missing_topic;
use crate::{Envelope, Message, Sink, SinkError};

/// Publishes to a Kafka topic. A message is confirmed by its delivery report, with `acks=all`.
///
/// ```no_run
/// # fn main() -> Result<(), idem_consumer::SinkError> {
/// use idem_consumer::kafka::KafkaSink;
///
/// let mut config = rdkafka::ClientConfig::new();
/// config.set("bootstrap.servers", "localhost:9092");
/// let sink = KafkaSink::new(&config, "orders")?;
/// # Ok(()) }
/// ```
pub struct KafkaSink<C: ClientContext + 'static = DefaultClientContext> {
    topic: String,
    config: ClientConfig,
    context: C,
    /// Locked for writing to send a record by itself, or to replace a producer that has given up.
    producer: RwLock<FutureProducer<C>>,
}

impl KafkaSink {
    /// A producer for `topic`. Unless `config` says otherwise it is idempotent, does not linger, and
    /// places keys as Java's client does.
    ///
    /// # Errors
    ///
    /// If the configuration is invalid, or could not confirm a message: `acks` is not `all`, or it
    /// has `transactional.id` or `delivery.report.only.error`.
    pub fn new(config: &ClientConfig, topic: impl Into<String>) -> Result<Self, SinkError> {
        Self::with_context(config, topic, DefaultClientContext)
    }
}

impl<C: ClientContext + Clone + 'static> KafkaSink<C> {
    /// Like [`new`](KafkaSink::new), with a context for OAuth tokens, logs and statistics.
    ///
    /// # Errors
    ///
    /// As for [`new`](KafkaSink::new).
    pub fn with_context(
        config: &ClientConfig,
        topic: impl Into<String>,
        context: C,
    ) -> Result<Self, SinkError> {
        let config = config::make_confirming(config).map_err(SinkError::Fatal)?;
        let producer = config.create_with_context(context.clone());
        Ok(Self {
            producer: RwLock::new(producer.map_err(SinkError::fatal)?),
            topic: topic.into(),
            config,
            context,
        })
    }

    async fn produce(
        &self,
        producer: &FutureProducer<C>,
        message: &Message,
    ) -> Result<(), Failure> {
        let mut headers = OwnedHeaders::new_with_capacity(message.headers.len());
        for header in &message.headers {
            headers = headers.insert(Header {
                key: &header.name,
                value: header.value.as_ref(),
            });
        }
        let record = FutureRecord {
            topic: &self.topic,
            partition: None,
            payload: message.body.as_deref(),
            key: message.key.as_deref(),
            timestamp: None,
            headers: Some(headers),
        };
        let report = producer.send_result(record);
        match report.map_err(|(error, _)| Failure::Own(error))?.await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err((error, _))) => Err(Failure::OfBatch(error)),
            Err(_) => Err(Failure::Own(KafkaError::Canceled)),
        }
    }

    async fn replace_if_spent(&self) -> Result<(), SinkError> {
        let is_spent = |producer: &FutureProducer<C>| producer.client().fatal_error().is_some();
        if !is_spent(&*self.producer.read().await) {
            return Ok(());
        }
        let mut producer = self.producer.write().await;
        if is_spent(&producer) {
            let new = self.config.create_with_context(self.context.clone());
            let old = std::mem::replace(&mut *producer, new.map_err(SinkError::fatal)?);
            // Dropping it joins its threads.
            std::thread::spawn(move || drop(old));
        }
        Ok(())
    }
}

enum Failure {
    Own(KafkaError),
    /// A broker takes or refuses the records of a batch together.
    OfBatch(KafkaError),
}

impl<C: ClientContext + Clone + 'static> Sink for KafkaSink<C> {
    async fn send(&self, Envelope { message, .. }: &Envelope) -> Result<(), SinkError> {
        let mut sent = self.produce(&*self.producer.read().await, message).await;
        if matches!(&sent, Err(Failure::OfBatch(error)) if is_about_content(error)) {
            sent = self.produce(&*self.producer.write().await, message).await;
        }
        let Err(Failure::Own(error) | Failure::OfBatch(error)) = sent else {
            return Ok(());
        };
        self.replace_if_spent().await?;
        let is_forbidden = matches!(
            error.rdkafka_error_code(),
            Some(Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed)
        );
        Err(if is_about_content(&error) {
            SinkError::refused(error)
        } else if is_forbidden || is_missing_topic(&error) {
            let topic = &self.topic;
            SinkError::fatal(format!(
                "the topic {topic:?} does not exist, or this user may not write to it: {error}"
            ))
        } else {
            SinkError::unavailable(error)
        })
    }

    fn concurrency(&self) -> usize {
        2048
    }
}

fn is_about_content(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidRecord)
    )
}

impl<C: ClientContext + 'static> fmt::Debug for KafkaSink<C> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("KafkaSink")
            .field("topic", &self.topic)
            .finish_non_exhaustive()
    }
}
