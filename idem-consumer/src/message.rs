//! A message as its broker delivered it, before decoding.

use std::fmt;

use bytes::Bytes;
use idem_runtime::dead_letters::{Header, Letter};

/// A message as its broker delivered it: what a decoder sees, and what a dead letter keeps.
///
/// Its `Debug` output leaves out the key, headers and body.
#[derive(Clone)]
#[non_exhaustive]
pub struct Message {
    /// The Kafka topic, NATS subject, AMQP routing key or SQS queue name.
    pub topic: String,
    /// The Kafka record key or SQS FIFO group. Messages that share a key run one at a time, in order.
    pub key: Option<Bytes>,
    /// The headers, or SQS message attributes. A name can repeat.
    pub headers: Vec<Header>,
    /// The payload. It is `None` for a Kafka tombstone.
    pub body: Option<Bytes>,
    /// Where the broker keeps the message.
    pub position: Position,
}

impl Message {
    /// A message with this body, and no topic, key or headers.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self {
            body: Some(body.into()),
            ..Self::tombstone()
        }
    }

    /// A message with no body at all, as Kafka uses to delete a key.
    #[must_use]
    pub fn tombstone() -> Self {
        Self {
            topic: String::new(),
            key: None,
            headers: Vec::new(),
            body: None,
            position: Position::new(""),
        }
    }

    /// Sets the key that orders the message.
    #[must_use]
    pub fn with_key(mut self, key: impl Into<Bytes>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Adds a header.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push(Header::new(name, value));
        self
    }

    /// The value of the last header with exactly this name.
    #[must_use]
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        let header = self.headers.iter().rfind(|header| header.name == name)?;
        header.value.as_deref()
    }

    /// The bytes of key, headers and body together.
    pub(crate) fn size(&self) -> usize {
        let headers = self
            .headers
            .iter()
            .map(|header| header.name.len() + header.value.as_ref().map_or(0, Vec::len));
        let key_and_body = self.key.iter().chain(&self.body).map(Bytes::len);
        headers.chain(key_and_body).sum()
    }

    pub(crate) fn to_letter(&self) -> Letter {
        Letter {
            origin: self.position.to_string(),
            topic: self.topic.clone(),
            key: self.key.as_deref().map(Vec::from),
            headers: self.headers.clone(),
            body: self.body.as_deref().map(Vec::from),
        }
    }

    pub(crate) fn from_letter(letter: Letter) -> Self {
        Self {
            topic: letter.topic,
            key: letter.key.map(Bytes::from),
            headers: letter.headers,
            body: letter.body.map(Bytes::from),
            position: Position::new(letter.origin),
        }
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Message")
            .field("topic", &self.topic)
            .field("position", &self.position)
            .finish_non_exhaustive()
    }
}

/// Where a broker keeps a message, for logs and dead letters: an offset, a sequence number, a
/// delivery tag or an SQS `MessageId`.
///
/// A position is no identity, because a producer's resend or a redrive gets a new one. Using it as a
/// handler's key does not compile.
#[derive(Clone, Debug)]
pub struct Position(String);

impl Position {
    /// Describes a position in words that let an operator find the message.
    pub fn new(description: impl Into<String>) -> Self {
        Self(description.into())
    }
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

crate::never_a_key!(Position);
