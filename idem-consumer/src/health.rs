//! What a consumer or a relay is doing, for liveness and readiness probes.

use std::fmt;
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use tokio::time::Instant;

/// A view of one consumer or relay, from [`Consumer::health`](crate::Consumer::health) or
/// [`Relay::health`](crate::Relay::health). It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Health(watch::Sender<Reading>);

/// A consumer or a relay at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// What it is doing.
    pub state: State,
    /// When a handler last returned `Ok`, for a duplicate too; or when a sink last confirmed.
    pub last_success: Option<SystemTime>,
    /// How many messages it has in memory.
    pub held: usize,
    /// How many messages wait at the broker, if it tells; or in the outbox, counted up to 100,000.
    /// It is up to ten seconds old.
    pub lag: Option<u64>,
}

/// What a consumer or a relay is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// `run` has not begun.
    Starting,
    /// It handles messages, or waits for some.
    Running,
    /// Another relay serves its destination, and it will take over from that one.
    Standby,
    /// It waits for something else to recover, and resumes by itself.
    Paused(Pause),
    /// It holds messages and has finished none for [`stall_after`](crate::Consumer::stall_after),
    /// or its task has not run for that long.
    Stalled,
    /// It was asked to stop, or `run` has ended.
    Stopped,
}

/// Why a consumer or a relay is paused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pause {
    /// The database does not answer.
    Database,
    /// The broker does not answer.
    Broker,
    /// Distinct messages failed, and none has succeeded since.
    Failures,
    /// The classifier returned [`Verdict::Pause`](crate::Verdict::Pause).
    Classifier,
}

/// What the runner last said.
#[derive(Clone, Copy, Debug)]
struct Reading {
    report: Report,
    /// When it counts as stalled, unless the runner says more.
    stalls_at: Option<Instant>,
}

impl Health {
    pub(crate) fn new() -> Self {
        let report = Report {
            state: State::Starting,
            last_success: None,
            held: 0,
            lag: None,
        };
        Self(watch::Sender::new(Reading {
            report,
            stalls_at: None,
        }))
    }

    /// The consumer as it is now.
    #[must_use]
    pub fn report(&self) -> Report {
        let Reading {
            mut report,
            stalls_at,
        } = *self.0.borrow();
        if stalls_at.is_some_and(|time| time <= Instant::now()) {
            report.state = State::Stalled;
        }
        report
    }

    pub(crate) fn publish(&self, report: Report, last_progress: Instant, stall_after: Duration) {
        let stalls_at = last_progress
            .checked_add(stall_after)
            .filter(|_| report.state != State::Stopped);
        self.0.send_replace(Reading { report, stalls_at });
    }

    pub(crate) fn publish_end(&self) {
        let report = Report {
            state: State::Stopped,
            held: 0,
            ..self.report()
        };
        self.0.send_replace(Reading {
            report,
            stalls_at: None,
        });
    }
}

impl Report {
    /// False when a restart may help. A pause is live, since a restart would not end it.
    #[must_use]
    pub fn is_live(&self) -> bool {
        !matches!(self.state, State::Stalled | State::Stopped)
    }

    /// Whether a message that arrived now would be handled.
    #[must_use]
    pub fn is_ready(&self) -> bool {
        matches!(self.state, State::Running | State::Standby)
    }
}

impl State {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Standby => "standby",
            Self::Paused(Pause::Database) => "paused_database",
            Self::Paused(Pause::Broker) => "paused_broker",
            Self::Paused(Pause::Failures) => "paused_failures",
            Self::Paused(Pause::Classifier) => "paused_classifier",
            Self::Stalled => "stalled",
            Self::Stopped => "stopped",
        }
    }
}

/// The state's label in metrics, such as `running` or `paused_database`.
impl fmt::Display for State {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
