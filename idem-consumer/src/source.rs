//! What the runner needs from a broker.

use std::future::{Future, ready};
use std::time::Duration;

use crate::{Message, SourceError};

/// A broker, as the runner sees it.
///
/// A source moves messages and decides nothing: order, retries and the moment of the ack are the
/// runner's. Its one duty is that **a message that was not passed to [`ack`](Self::ack) comes
/// again**, whether the source is closed, dropped or killed.
///
/// The runner has at most one call each of `receive`, `ack`, `keep_alive` and `lag` under way, side by side.
pub trait Source: Send + Sync + Sized + 'static {
    /// What the broker needs to settle one delivery.
    type Receipt: Clone + Send + Sync + 'static;

    /// Learns, before the first `receive`, how many deliveries the runner holds at most. It matters
    /// to brokers that push.
    fn set_prefetch(&mut self, _limit: usize) {}

    /// Learns, before the first `receive`, that the runner orders messages by a key of the user's.
    fn set_ordered(&mut self) {}

    /// How many deliveries the broker lets a consumer leave unacked, if it has a limit. Messages
    /// that back off then wait in the store, so that they do not fill it.
    fn unacked_limit(&self) -> Option<usize> {
        None
    }

    /// Waits for messages and returns at most `limit`, in the broker's order, and few enough to
    /// stay near 8 MiB. It may return none after a wait. The runner cancels it only to stop.
    fn receive(
        &self,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<Delivery<Self::Receipt>>, SourceError>> + Send;

    /// Tells the broker that these deliveries are finished. They can be any of those held, in any
    /// order. A failed ack is not repeated: the message comes again, and is a duplicate.
    fn ack(
        &self,
        receipts: Vec<Self::Receipt>,
    ) -> impl Future<Output = Result<(), SourceError>> + Send;

    /// How often [`keep_alive`](Self::keep_alive) must run, if at all: about a third of the
    /// broker's ack deadline.
    fn keep_alive_interval(&self) -> Option<Duration> {
        None
    }

    /// Keeps the broker from giving these unfinished deliveries to another consumer.
    fn keep_alive(
        &self,
        _receipts: Vec<Self::Receipt>,
    ) -> impl Future<Output = Result<(), SourceError>> + Send {
        ready(Ok(()))
    }

    /// Whether the broker has taken this delivery back, as after a rebalance or a lost connection.
    /// The runner does not start such a delivery, since it will come again.
    fn is_revoked(&self, _receipt: &Self::Receipt) -> bool {
        false
    }

    /// What the broker says of this message's earlier deliveries.
    fn history(&self, _receipt: &Self::Receipt) -> History {
        History::Unknown
    }

    /// How many messages wait at the broker, if it tells. The runner asks every ten seconds.
    fn lag(&self) -> impl Future<Output = Result<Option<u64>, SourceError>> + Send {
        ready(Ok(None))
    }

    /// Copies a message to the broker's own dead-letter queue, and returns `true` once the broker
    /// has confirmed it. The runner then acks. `false` means that no such queue takes it, and
    /// the runner parks the message in the store.
    fn dead_letter(
        &self,
        _receipt: &Self::Receipt,
        _message: &Message,
        _error: &str,
    ) -> impl Future<Output = Result<bool, SourceError>> + Send {
        ready(Ok(false))
    }

    /// Like [`dead_letter`](Self::dead_letter), for a message that was acked and has waited in the
    /// store since.
    fn dead_letter_postponed(
        &self,
        _message: &Message,
        _error: &str,
    ) -> impl Future<Output = Result<bool, SourceError>> + Send {
        ready(Ok(false))
    }

    /// Gives back the deliveries that were not finished, makes earlier acks final, and disconnects.
    fn close(
        self,
        unfinished: Vec<Self::Receipt>,
    ) -> impl Future<Output = Result<(), SourceError>> + Send;
}

/// One delivery of a message.
#[derive(Debug)]
pub struct Delivery<R> {
    /// What was delivered.
    pub message: Message,
    /// What settles this delivery.
    pub receipt: R,
}

/// What a broker says of a message's earlier deliveries. One that comes again may be the one that
/// ended the last process, so the runner watches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum History {
    /// There was none.
    First,
    /// There was one, or may have been.
    Repeated,
    /// There were so many that the broker may soon drop it. The runner moves it to the store.
    Endangered,
    /// The broker does not say. The runner watches what arrives in its first few seconds.
    Unknown,
}

/// How long after a start a message counts as [`History::Repeated`], where nobody knows.
pub(crate) const WATCHED_START: Duration = Duration::from_secs(3);

/// One call of `receive` takes no further message once it has this many bytes.
pub(crate) const RECEIVE_BYTES: usize = 8 << 20;

/// Bounds a call to a broker, since a connection that died silently never answers.
pub(crate) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, SourceError>>,
) -> Result<T, SourceError> {
    let silent = |_| Err(SourceError::unavailable(format!("no answer in {limit:?}")));
    tokio::time::timeout(limit, call)
        .await
        .unwrap_or_else(silent)
}

/// How long an ordinary call to a broker may take.
pub(crate) const CALL_LIMIT: Duration = Duration::from_secs(10);

/// The header that carries the error on a broker's own dead-letter queue, and its value, which is
/// cut short because brokers limit headers.
pub(crate) fn error_header(error: &str) -> (&'static str, &str) {
    ("idem-error", &error[..error.floor_char_boundary(1024)])
}
