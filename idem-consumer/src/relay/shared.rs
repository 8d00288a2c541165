//! What the parts of a relay have in common, and what it reports of itself.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::window::Window;
use crate::telemetry::{self, Role};
use crate::{Health, Pause, Report, State};

/// How long the relay's task may go without running before it counts as stalled.
const STALL_AFTER: Duration = Duration::from_mins(5);

#[derive(Debug)]
pub(super) struct Settings {
    pub destination: String,
    pub concurrency: usize,
    pub poll_interval: Duration,
    pub deadline: Duration,
    pub grace: Duration,
}

/// It reports the relay as stopped when it is dropped, however the run ended.
pub(super) struct Shared {
    pub settings: Settings,
    window: Mutex<Window>,
    /// Tells the sender that the window has more to send.
    pub filled: Notify,
    /// Tells the keeper that the window has more to save, or room.
    pub settled: Notify,
    /// As far as the database and the lease decide it.
    pub state: watch::Sender<State>,
    health: Health,
}

impl Shared {
    pub fn new(settings: Settings, health: Health) -> Self {
        Self {
            settings,
            window: Mutex::default(),
            filled: Notify::new(),
            settled: Notify::new(),
            state: watch::Sender::new(State::Starting),
            health,
        }
    }

    pub fn window(&self) -> MutexGuard<'_, Window> {
        self.window.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn role(&self) -> Role<'_> {
        Role::Relay(&self.settings.destination)
    }

    /// Returns whether that is news. A relay that was asked to stop stays so.
    pub fn enter(&self, next: State) -> bool {
        let is_news = self.state.send_if_modified(|state| {
            *state != State::Stopped && std::mem::replace(state, next) != next
        });
        self.report();
        is_news
    }

    pub async fn stopped(&self) {
        let mut states = self.state.subscribe();
        // This fails only when no sender is left, and `self` has one.
        let _ = states.wait_for(|state| *state == State::Stopped).await;
    }

    pub fn report(&self) {
        let (window, now) = (self.window(), Instant::now());
        let state = match *self.state.borrow() {
            State::Running if window.expiry.is_some_and(|it| it <= now) => {
                State::Paused(Pause::Database)
            }
            State::Running if window.is_stuck(now) => State::Paused(Pause::Broker),
            state => state,
        };
        let report = Report {
            state,
            last_success: window.last_success.or(self.health.report().last_success),
            held: window.len(),
            lag: window.unread,
        };
        drop(window);
        self.health.publish(report, now, STALL_AFTER);
        telemetry::gauge(&report, self.role());
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.health.publish_end();
        telemetry::gauge(&self.health.report(), self.role());
    }
}
