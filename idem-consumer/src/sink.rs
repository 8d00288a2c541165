//! What a relay needs from a broker.

use std::future::Future;

use futures_util::future::join_all;
use uuid::Uuid;

use crate::error::describe;
use crate::{BoxError, Message, SinkError};

/// A message on its way to a [`Sink`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Envelope {
    /// The same for every copy. It belongs in the broker's field for duplicates, or in an
    /// `Idempotency-Key`.
    pub id: Uuid,
    /// From a relay, its topic is its destination, and its headers end with `idem-id` and `idem-key`.
    pub message: Message,
}

impl Envelope {
    /// An envelope, as for a test of a sink.
    #[must_use]
    pub fn new(id: Uuid, message: Message) -> Self {
        Self { id, message }
    }
}

/// Where a [`Relay`](crate::Relay) sends messages.
///
/// A sink moves messages and decides nothing: order, retries and deletion are the relay's. Its one
/// duty is that **it returns `Ok` only once the broker has confirmed that it keeps the message.**
///
/// A closure from an [`Envelope`] to a future of `Result<(), BoxError>` is a sink. An error of it
/// means "try again", unless it is a [`SinkError`] that says otherwise.
pub trait Sink: Send + Sync + 'static {
    /// Sends a message, and waits for its confirmation. No two that are under way share a key. The
    /// relay cancels a call that misses its deadline.
    fn send(&self, envelope: &Envelope) -> impl Future<Output = Result<(), SinkError>> + Send;

    /// How many calls may be under way, unless the relay is [told](crate::Relay::concurrency).
    fn concurrency(&self) -> usize {
        64
    }

    /// How many messages [`send_batch`](Self::send_batch) takes at once.
    fn batch_size(&self) -> usize {
        1
    }

    /// Sends several, and returns a result for each, in their order.
    fn send_batch(
        &self,
        envelopes: &[Envelope],
    ) -> impl Future<Output = Vec<Result<(), SinkError>>> + Send {
        join_all(envelopes.iter().map(|envelope| self.send(envelope)))
    }
}

impl<F, Fut> Sink for F
where
    F: Fn(Envelope) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), BoxError>> + Send,
{
    async fn send(&self, envelope: &Envelope) -> Result<(), SinkError> {
        let sent = self(envelope.clone()).await;
        sent.map_err(|error| {
            error
                .downcast()
                .map_or_else(SinkError::Unavailable, |own| *own)
        })
    }
}

/// Picks a message's subject or routing key.
#[cfg(any(feature = "amqp", feature = "nats"))]
pub(crate) type Route = dyn Fn(&Message) -> String + Send + Sync;

/// Sends those messages that could be put in the broker's form, and returns a result for all.
#[cfg(any(feature = "amqp", feature = "sqs"))]
pub(crate) async fn send_prepared<T, Fut: Future<Output = Vec<Result<(), SinkError>>>>(
    prepared: Vec<Result<T, SinkError>>,
    send: impl FnOnce(Vec<T>) -> Fut,
) -> Vec<Result<(), SinkError>> {
    let mut fit = Vec::new();
    let sorted = prepared.into_iter().map(|it| it.map(|it| fit.push(it)));
    let mut results: Vec<_> = sorted.collect();
    let places = results.iter_mut().filter(|result| result.is_ok());
    let mut answers = send(fit).await.into_iter();
    places.for_each(|place| *place = answers.next().expect("a result for each"));
    results
}

/// Whether a dead letter was confirmed. If not, the store has to take it.
pub(crate) fn was_taken(sent: Result<(), SinkError>) -> bool {
    let warn = |error: SinkError| {
        let reason = describe(&error);
        tracing::warn!(
            reason,
            "cannot publish a dead letter; parking it in the store"
        );
    };
    sent.map_err(warn).is_ok()
}
