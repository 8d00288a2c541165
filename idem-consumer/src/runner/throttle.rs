//! Fewer workers for a while, when they have kept each other from the database.

use std::time::Duration;

use tokio::time::Instant;

const LOWERED_FOR: Duration = Duration::from_mins(10);

pub(super) struct Throttle {
    concurrency: usize,
    lowered: Option<(usize, Instant)>,
}

impl Throttle {
    pub fn new(concurrency: usize) -> Self {
        Self {
            concurrency,
            lowered: None,
        }
    }

    pub fn workers(&self, now: Instant) -> usize {
        let lowered = self.lowered.filter(|&(_, since)| now < since + LOWERED_FOR);
        lowered.map_or(self.concurrency, |(workers, _)| workers)
    }

    /// Whether a run began while there were more workers than now.
    pub fn was_lowered_since(&self, started: Instant) -> bool {
        self.lowered.is_some_and(|(_, since)| started <= since)
    }

    /// Halves the workers, once for all the runs that began together. False if there is only one.
    pub fn lower(&mut self, started: Instant, now: Instant) -> bool {
        if self.was_lowered_since(started) {
            return true;
        }
        let workers = self.workers(now) / 2;
        if workers > 0 {
            tracing::warn!(
                workers,
                "handlers are waiting for connections; using fewer workers for ten minutes"
            );
            self.lowered = Some((workers, now));
        }
        workers > 0
    }
}
