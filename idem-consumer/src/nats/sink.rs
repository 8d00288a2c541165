//! Publishing to a JetStream stream.

use std::error::Error as _;
use std::fmt;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{HeaderMap, HeaderName, HeaderValue};

use crate::sink::Route;
use crate::{BoxError, Envelope, Message, Sink, SinkError};

/// Publishes to JetStream. A message is confirmed by its stream's ack, and its id is its `Nats-Msg-Id`.
///
/// ```no_run
/// # async fn example() -> Result<(), idem_consumer::BoxError> {
/// let jetstream = async_nats::jetstream::new(async_nats::connect("localhost:4222").await?);
/// let sink = idem_consumer::nats::NatsSink::new(jetstream, "orders.paid");
/// # Ok(()) }
/// ```
pub struct NatsSink {
    jetstream: Context,
    subject: Box<Route>,
}

impl NatsSink {
    /// Publishes on `subject`. While no stream takes that, messages wait.
    pub fn new(jetstream: Context, subject: impl Into<String>) -> Self {
        let subject = subject.into();
        Self::routed(jetstream, move |_| subject.clone())
    }

    /// Publishes each message on the subject that `subject` picks for it.
    pub fn routed(
        jetstream: Context,
        subject: impl Fn(&Message) -> String + Send + Sync + 'static,
    ) -> Self {
        Self {
            jetstream,
            subject: Box::new(subject),
        }
    }
}

impl Sink for NatsSink {
    async fn send(&self, Envelope { id, message }: &Envelope) -> Result<(), SinkError> {
        let (subject, body) = ((self.subject)(message), message.body.clone());
        if !is_publishable(&subject) {
            return Err(SinkError::refused(format!(
                "{subject:?} is not a subject that can be published on"
            )));
        }
        let mut headers = headers(message).map_err(SinkError::Refused)?;
        headers.insert(NATS_MESSAGE_ID, id.to_string());
        let sent = self
            .jetstream
            .publish_with_headers(subject, headers, body.unwrap_or_default());
        sent.await.map_err(failure)?.await.map_err(failure)?;
        Ok(())
    }

    fn concurrency(&self) -> usize {
        512
    }
}

/// A server drops a client whose line is over 4 KiB.
fn is_publishable(subject: &str) -> bool {
    subject.len() <= 2048
        && !subject.contains(char::is_whitespace)
        && subject
            .split('.')
            .all(|token| !matches!(token, "" | "*" | ">"))
}

fn headers(message: &Message) -> Result<HeaderMap, BoxError> {
    let mut headers = HeaderMap::new();
    for header in &message.headers {
        let value = str::from_utf8(header.value.as_deref().unwrap_or_default()).ok();
        let value = value.and_then(|text| text.parse::<HeaderValue>().ok());
        let (Ok(name), Some(value)) = (header.name.parse::<HeaderName>(), value) else {
            let name = &header.name;
            return Err(format!(
                "NATS cannot carry the header {name:?}, which is not one line of text"
            )
            .into());
        };
        headers.append(name, value);
    }
    Ok(headers)
}

fn failure(error: PublishError) -> SinkError {
    const LASTING: [ErrorCode; 3] = [
        ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM,
        ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM,
        ErrorCode::STREAM_NOT_MATCH,
    ];
    let of_server = error.source().and_then(|cause| cause.downcast_ref());
    let is_lasting = matches!(
        error.kind(),
        PublishErrorKind::MaxPayloadExceeded
            | PublishErrorKind::WrongLastMessageId
            | PublishErrorKind::WrongLastSequence
    ) || of_server
        .is_some_and(|it: &jetstream::Error| LASTING.contains(&it.error_code()));
    if is_lasting {
        SinkError::refused(error)
    } else {
        SinkError::unavailable(error)
    }
}

impl fmt::Debug for NatsSink {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("NatsSink").finish_non_exhaustive()
    }
}
