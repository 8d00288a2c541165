//! Why a run failed, and what the user wants done about it.

use std::error::Error as StdError;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use idem_runtime::{ErrorKind, sqlx};

use crate::BoxError;
use crate::error::describe;

/// What to do with a message whose run failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Run it again after a backoff, and park it when it is out of attempts.
    Retry,
    /// Park it now.
    DeadLetter,
    /// Something that every message needs is away. Pause the consumer until a probe succeeds, and
    /// use no attempt.
    Pause,
    /// Stop the consumer, and leave the message with the broker.
    Halt,
}

/// A failure in which the handler returned no error. A classifier can downcast to it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The message is over `max_message_size`. By default it is parked.
    #[error("the message has {size} bytes, and the consumer's `max_message_size` is {limit}")]
    TooLarge {
        /// The bytes of its key, headers and body.
        size: usize,
        /// The consumer's limit.
        limit: usize,
    },
    /// The decoder refused the message. By default it is parked.
    #[error("cannot decode the message")]
    Undecodable(#[source] BoxError),
    /// The decoder, or the closure of `order_by`, panicked. By default the message is parked.
    #[error("the decoder panicked: {0}")]
    DecoderPanicked(String),
    /// The handler panicked. By default the message is retried.
    #[error("the handler panicked: {0}")]
    Panicked(String),
    /// The handler was dropped at its deadline. By default the message is retried.
    #[error("the handler missed its deadline of {0:?}")]
    MissedDeadline(Duration),
    /// The process ended each time that the message ran alone. Unless the verdict is to halt, it is
    /// parked.
    #[error("the process ended {0} times while this message alone was running")]
    EndedProcess(u32),
}

pub(crate) type Classifier = dyn Fn(&(dyn StdError + 'static)) -> Option<Verdict> + Send + Sync;

/// Why one run of a message did not end in a commit.
pub(crate) struct Failure {
    pub cause: Cause,
    pub verdict: Verdict,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The message never reached the handler.
    Unreadable,
    /// Another run could repeat the harm.
    Harmful,
    /// Another transaction was in the way.
    Busy,
    /// The pool had no connection to give.
    Starved,
    /// The connection was lost, or the database takes no writes.
    Interrupted,
    Deadline,
    Handler,
}

impl Failure {
    pub fn classify(error: &(dyn StdError + 'static), classifier: &Classifier) -> Self {
        let (cause, default) = by_default(error);
        let verdict = catch_unwind(AssertUnwindSafe(|| classifier(error)));
        let verdict = match verdict.ok().flatten().unwrap_or(default) {
            Verdict::Retry | Verdict::Pause if cause == Cause::Harmful => Verdict::DeadLetter,
            verdict => verdict,
        };
        Self {
            cause,
            verdict,
            reason: describe(error),
        }
    }

    /// The reason, for a log. A decoder's error can quote the payload, so only the dead letter gets it.
    pub fn loggable(&self) -> &str {
        match self.cause {
            Cause::Unreadable => "the message is too large or undecodable",
            _ => &self.reason,
        }
    }
}

fn by_default(error: &(dyn StdError + 'static)) -> (Cause, Verdict) {
    match error.downcast_ref() {
        Some(RunError::Panicked(_)) => return (Cause::Handler, Verdict::Retry),
        Some(RunError::MissedDeadline(_)) => return (Cause::Deadline, Verdict::Retry),
        Some(RunError::EndedProcess(_)) => return (Cause::Harmful, Verdict::DeadLetter),
        Some(_) => return (Cause::Unreadable, Verdict::DeadLetter),
        None => {}
    }
    let mut chain = std::iter::successors(Some(error), |&error| error.source());
    match ErrorKind::of(error) {
        Some(ErrorKind::Unavailable) if chain.any(is_pool_timeout) => {
            (Cause::Starved, Verdict::Retry)
        }
        Some(ErrorKind::Unavailable) => (Cause::Interrupted, Verdict::Retry),
        Some(ErrorKind::Busy) => (Cause::Busy, Verdict::Retry),
        // The body may have written outside its transaction.
        Some(ErrorKind::Misuse) => (Cause::Harmful, Verdict::DeadLetter),
        Some(ErrorKind::InvalidKey | ErrorKind::KeyConflict | ErrorKind::LateRedelivery) => {
            (Cause::Handler, Verdict::DeadLetter)
        }
        // These would fail every message alike.
        Some(ErrorKind::Schema | ErrorKind::Registration) => (Cause::Handler, Verdict::Halt),
        _ => (Cause::Handler, Verdict::Retry),
    }
}

fn is_pool_timeout(error: &(dyn StdError + 'static)) -> bool {
    matches!(error.downcast_ref(), Some(sqlx::Error::PoolTimedOut))
}
