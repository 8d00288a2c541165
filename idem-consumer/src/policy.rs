//! What becomes of a message whose run failed.

use std::error::Error as StdError;
use std::time::Duration;

use idem_runtime::ErrorKind;

use crate::error::describe;

/// What to do with a message whose handler returned an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Run it again after a backoff, and park it when it is out of attempts.
    Retry,
    /// Park it now.
    DeadLetter,
    /// Stop the consumer, and leave the message with the broker.
    Halt,
}

pub(crate) type Classifier = dyn Fn(&(dyn StdError + 'static)) -> Option<Verdict> + Send + Sync;

/// How many lock waits or lost connections a message may meet, while the database answers
/// others, before they count as its own failures.
pub(crate) const FREE_INTERRUPTIONS: u32 = 20;

/// Why one run of a message did not end in a commit.
pub(crate) struct Failure {
    pub cause: Cause,
    pub verdict: Verdict,
    pub reason: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The message never reached the handler.
    Unreadable,
    /// The database got in the way: no fault of the message, as far as can be seen.
    Interrupted,
    Handler,
}

impl Failure {
    pub fn unreadable(reason: String) -> Self {
        Self {
            cause: Cause::Unreadable,
            verdict: Verdict::DeadLetter,
            reason,
        }
    }

    /// A run that ended with no error to classify: a panic or a missed deadline.
    pub fn aborted(reason: String) -> Self {
        Self {
            cause: Cause::Handler,
            verdict: Verdict::Retry,
            reason,
        }
    }

    pub fn classify(error: &(dyn StdError + 'static), classifier: &Classifier) -> Self {
        let (cause, default) = match ErrorKind::of(error) {
            Some(ErrorKind::Unavailable | ErrorKind::Busy) => (Cause::Interrupted, Verdict::Retry),
            Some(ErrorKind::InvalidKey | ErrorKind::KeyConflict | ErrorKind::LateRedelivery) => {
                (Cause::Handler, Verdict::DeadLetter)
            }
            // These would fail every message alike.
            Some(ErrorKind::Schema | ErrorKind::Registration) => (Cause::Handler, Verdict::Halt),
            _ => (Cause::Handler, Verdict::Retry),
        };
        Self {
            cause,
            verdict: classifier(error).unwrap_or(default),
            reason: describe(error),
        }
    }
}

/// Waits that double, with jitter so that consumers do not retry in step.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// Between tries to reach a database or a broker.
    pub const OUTAGE: Self = Self {
        first: Duration::from_millis(100),
        longest: Duration::from_secs(5),
    };

    /// The wait after this many failures in a row: between half and all of the doubled step.
    pub fn after(self, failures: u32) -> Duration {
        let factor = 2_u32.saturating_pow(failures.saturating_sub(1));
        let half = self.first.saturating_mul(factor).min(self.longest) / 2;
        half + half.mul_f64(fastrand::f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_cap_and_varies() {
        fastrand::seed(1);
        for (failures, step) in [(1, 100), (2, 200), (4, 800), (7, 5000), (u32::MAX, 5000)] {
            let step = Duration::from_millis(step);
            let waits: Vec<_> = (0..50).map(|_| Backoff::OUTAGE.after(failures)).collect();
            assert!(waits.iter().all(|wait| (step / 2..=step).contains(wait)));
            assert!(waits.iter().any(|wait| *wait != waits[0]));
        }
    }
}
