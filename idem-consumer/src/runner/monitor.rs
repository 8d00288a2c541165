//! Keeps a consumer's [`Health`] and its gauges up to date.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::board::Board;
use crate::settings::Settings;
use crate::telemetry::{self, Role};
use crate::{Health, Pause, Report, SourceError, State};

/// How often the runner reports, when nothing else happens.
pub(super) const TICK: Duration = Duration::from_secs(1);
const LAG_INTERVAL: Duration = Duration::from_secs(10);
/// A broker that has answered a `receive` this recently is there, whatever it says of its lag.
const RECENT: Duration = Duration::from_secs(15);

/// It reports the consumer as stopped when it is dropped, however the run ended.
#[allow(clippy::struct_excessive_bools, reason = "they are independent")]
pub(super) struct Monitor {
    /// As the last look for due messages found it, so that an idle consumer knows too.
    pub database_is_away: bool,
    broker_is_away: bool,
    receive_failed: bool,
    last_received: Option<Instant>,
    lag: Option<u64>,
    health: Health,
    consumer: String,
    stall_after: Duration,
    /// The last time that there was no reason to expect progress.
    last_idle: Instant,
    was_idle: bool,
    last_success: Option<(Instant, SystemTime)>,
}

impl Monitor {
    pub fn new(health: Health, settings: &Settings) -> Self {
        Self {
            lag: None,
            last_received: None,
            receive_failed: false,
            broker_is_away: false,
            database_is_away: false,
            health,
            consumer: settings.name.clone(),
            stall_after: settings.stall_after,
            last_idle: Instant::now(),
            was_idle: true,
            last_success: None,
        }
    }

    pub fn note_receive(&mut self, succeeded: bool, now: Instant) {
        (self.broker_is_away, self.receive_failed) = (!succeeded, !succeeded);
        self.last_received = succeeded.then_some(now);
    }

    /// Returns when to ask again. A lasting error may be only a missing permission, and is left for
    /// `receive` to report.
    pub fn note_lag(&mut self, lag: &Result<Option<u64>, SourceError>, now: Instant) -> Duration {
        self.lag = *lag.as_ref().unwrap_or(&None);
        self.broker_is_away = match lag {
            Ok(Some(_)) => false,
            Err(SourceError::Unavailable(_)) => {
                self.last_received.is_none_or(|time| time + RECENT < now)
            }
            Ok(None) | Err(SourceError::Fatal(_)) => self.receive_failed,
        };
        if self.broker_is_away {
            TICK
        } else {
            LAG_INTERVAL
        }
    }

    pub fn observe<R: Clone>(&mut self, board: &Board<R>, is_stopping: bool, now: Instant) {
        let pause = board
            .pause()
            .or(self.database_is_away.then_some(Pause::Database))
            .or(self.broker_is_away.then_some(Pause::Broker));
        let state = if is_stopping {
            State::Stopped
        } else {
            pause.map_or(State::Running, State::Paused)
        };
        let is_idle = state != State::Running || board.held.len() == 0;
        if std::mem::replace(&mut self.was_idle, is_idle) || is_idle {
            self.last_idle = now;
        }
        if board.last_succeeded != self.last_success.map(|(instant, _)| instant) {
            self.last_success = board
                .last_succeeded
                .map(|instant| (instant, SystemTime::now()));
        }
        let report = Report {
            state,
            last_success: self.last_success.map(|(_, time)| time),
            held: board.held.len(),
            lag: self.lag,
        };
        let last_progress = self
            .last_idle
            .max(board.last_finished.unwrap_or(self.last_idle));
        // An idle runner speaks once a tick, which must not look like a stall.
        let slack = if is_idle { TICK * 2 } else { Duration::ZERO };
        self.health
            .publish(report, last_progress + slack, self.stall_after);
    }

    pub fn set_gauges(&self) {
        telemetry::gauge(&self.health.report(), Role::Consumer(&self.consumer));
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.health.publish_end();
        self.set_gauges();
    }
}
