//! Keeps a consumer's [`Health`] and its gauges up to date.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::board::Board;
use super::telemetry;
use crate::settings::Settings;
use crate::{Health, Pause, Report, State};

/// How often the runner reports, when nothing else happens.
pub(super) const TICK: Duration = Duration::from_secs(1);

/// It reports the consumer as stopped when it is dropped, however the run ended.
pub(super) struct Monitor {
    pub lag: Option<u64>,
    pub broker_is_away: bool,
    /// As the last look for due messages found it, so that an idle consumer knows too.
    pub database_is_away: bool,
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
        telemetry::gauge(&self.health.report(), &self.consumer);
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.health.publish_end();
        self.set_gauges();
    }
}
