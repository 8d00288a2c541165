//! Why a consumer or a relay stops, and how a handler's error is read.

use std::any::Any;
use std::error::Error as StdError;
use std::ops::Deref;

use idem_runtime::sqlx;

use crate::Position;

/// Any error, boxed.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// Why a consumer or a relay stopped before it was asked to. Its unfinished messages stay with the
/// broker, or in the outbox.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The broker or its client failed in a way that waiting cannot mend.
    #[error(transparent)]
    Source(#[from] SourceError),
    /// A relay's sink will take nothing until a person acts.
    #[error(transparent)]
    Sink(SinkError),
    /// The consumer's settings cannot work.
    #[error("{0}")]
    Settings(&'static str),
    /// idem's own tables are missing, or the store's scope or a destination's name will not do.
    #[error("cannot use the store")]
    Store(#[source] idem_runtime::Error),
    /// A failure was classified as [`Verdict::Halt`](crate::Verdict::Halt).
    #[error("halted at {position}: {reason}")]
    Halted {
        /// The message that failed.
        position: Position,
        /// The handler's error, with its causes.
        reason: String,
    },
    /// The store refused a dead letter.
    #[error("cannot store the dead letter from {position}")]
    DeadLetter {
        /// The message that could not be parked.
        position: Position,
        /// What the store said.
        source: idem_runtime::Error,
    },
    /// The application closed the store's pool.
    #[error("the store's pool was closed; stop consumers and relays before closing their pool")]
    PoolClosed,
    /// A worker ended outside the handler, the decoder and the classifier, whose panics are caught.
    #[error("a worker of the consumer ended unexpectedly")]
    Worker(#[source] tokio::task::JoinError),
}

/// A failure of a broker or of its client.
#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    /// Waiting can mend it, as with a lost connection. The runner logs it and tries again.
    #[error("the broker is unavailable")]
    Unavailable(#[source] BoxError),
    /// Only a person can mend it, as with a missing queue or an unsafe setting. The runner stops.
    #[error("cannot consume from the broker")]
    Fatal(#[source] BoxError),
}

impl SourceError {
    /// A failure that waiting can mend.
    pub fn unavailable(cause: impl Into<BoxError>) -> Self {
        Self::Unavailable(cause.into())
    }

    /// A failure that only a person can mend.
    pub fn fatal(cause: impl Into<BoxError>) -> Self {
        Self::Fatal(cause.into())
    }
}

/// Why a message was not confirmed. It stays in the outbox in each case.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SinkError {
    /// Waiting can mend it, as with a lost connection. The relay tries again.
    #[error("the broker did not confirm the message")]
    Unavailable(#[source] BoxError),
    /// This message will never be taken, as when it is too large. The relay sets it aside.
    #[error("the broker refused the message")]
    Refused(#[source] BoxError),
    /// No message will be taken until a person acts, as with a missing queue. The relay stops.
    #[error("cannot publish to the broker")]
    Fatal(#[source] BoxError),
}

impl SinkError {
    /// A failure that waiting can mend.
    pub fn unavailable(cause: impl Into<BoxError>) -> Self {
        Self::Unavailable(cause.into())
    }

    /// A lasting refusal of one message.
    pub fn refused(cause: impl Into<BoxError>) -> Self {
        Self::Refused(cause.into())
    }

    /// A failure that only a person can mend.
    pub fn fatal(cause: impl Into<BoxError>) -> Self {
        Self::Fatal(cause.into())
    }

    /// The same for each of `count` messages.
    #[cfg(any(feature = "amqp", feature = "sqs"))]
    pub(crate) fn for_all(&self, count: usize) -> Vec<Result<(), Self>> {
        let (same, cause): (fn(_) -> _, _) = match self {
            Self::Unavailable(cause) => (Self::Unavailable, cause),
            Self::Refused(cause) => (Self::Refused, cause),
            Self::Fatal(cause) => (Self::Fatal, cause),
        };
        let cause = describe(&**cause);
        (0..count)
            .map(|_| Err(same(cause.as_str().into())))
            .collect()
    }
}

/// An error that a handler may return: any [`std::error::Error`], `anyhow::Error`, `eyre::Report`
/// or a boxed error.
///
/// Boxing an `anyhow::Error` would hide the type inside it from the classifier, so the runner
/// borrows errors through this trait instead. `Via` is inferred.
pub trait HandlerError<Via> {
    /// The error as a trait object that can be downcast.
    fn as_error(&self) -> &(dyn StdError + 'static);
}

/// Markers that keep the implementations of [`HandlerError`] apart.
mod via {
    pub enum Itself {}
    pub enum Pointer {}
    pub enum LocalPointer {}
}

impl<E: StdError + 'static> HandlerError<via::Itself> for E {
    fn as_error(&self) -> &(dyn StdError + 'static) {
        self
    }
}

impl<E: Deref<Target = dyn StdError + Send + Sync>> HandlerError<via::Pointer> for E {
    fn as_error(&self) -> &(dyn StdError + 'static) {
        &**self
    }
}

impl HandlerError<via::LocalPointer> for Box<dyn StdError> {
    fn as_error(&self) -> &(dyn StdError + 'static) {
        &**self
    }
}

/// An error and its causes, on one line.
pub(crate) fn describe(error: &(dyn StdError + 'static)) -> String {
    let mut text = words(error);
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = words(cause);
        // Many errors repeat their cause in their own message.
        // One of idem's also names its kind there, for programs to find.
        if !text.contains(&cause) && !cause.starts_with("ErrorKind::") {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// What an error says. sqlx would blame the database for an error of idem's that it only carries.
fn words(error: &(dyn StdError + 'static)) -> String {
    let carried = error
        .downcast_ref()
        .and_then(sqlx::Error::as_database_error)
        .and_then(|inner| inner.try_downcast_ref::<idem_runtime::Error>());
    carried.map_or_else(|| error.to_string(), ToString::to_string)
}

pub(crate) fn panic_text(panic: &(dyn Any + Send)) -> String {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let literal = panic.downcast_ref::<&str>().copied();
    formatted.or(literal).unwrap_or("no message").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_of_idem_inside_one_of_sqlx_reads_as_itself() {
        let own = idem_runtime::Error::from(sqlx::Error::PoolTimedOut);
        let expected = own.to_string();
        assert_eq!(describe(&sqlx::Error::from(own)), expected);
    }
}
