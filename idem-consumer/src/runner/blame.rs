//! What a failure costs its message. A message is blamed only for its own.

use std::time::Duration;

use tokio::time::Instant;

use super::breaker::Breaker;
use super::job::{Job, Origin, Start};
use super::throttle::Throttle;
use crate::policy::{Cause, Failure};
use crate::settings::Settings;
use crate::{Pause, Verdict};

/// How many connections a message may lose, while others succeed, before that counts against it.
const FREE_INTERRUPTIONS: u32 = 20;
/// How long a message that is out of attempts waits for others to show an outage.
const BENEFIT_OF_DOUBT: Duration = Duration::from_millis(500);

pub(super) enum Decision {
    RetryIn(Duration),
    /// Unless the breaker opens first.
    ParkIn(Duration),
    Park,
    Halt,
}

pub(super) struct Judge {
    pub breaker: Breaker,
    pub throttle: Throttle,
    settings: Settings,
}

impl Judge {
    pub fn new(settings: Settings) -> Self {
        Self {
            breaker: Breaker::new(settings.backoff, settings.max_pause),
            throttle: Throttle::new(settings.concurrency),
            settings,
        }
    }

    pub fn decide<R>(
        &mut self,
        job: &mut Job<R>,
        failure: &Failure,
        start: Start,
        now: Instant,
    ) -> Decision {
        if self.was_crowded_out(failure.cause, start, now) {
            return self.excuse(job);
        }
        let others_succeed = self.breaker.has_evidence_against(&job.record);
        let was_expected = self.breaker.expects_failure_of(job.number, &job.record);
        job.record.at_fault |= others_succeed;
        job.record.last_failed = Some(now);

        let is_interruption = matches!(failure.cause, Cause::Interrupted | Cause::Starved);
        job.record.interruptions += u32::from(is_interruption && others_succeed);
        let is_free =
            is_interruption && !(others_succeed && job.record.interruptions > FREE_INTERRUPTIONS);
        match failure.verdict {
            _ if is_free => {}
            Verdict::Retry if !matches!(job.origin, Origin::Marked(_)) => {}
            Verdict::Pause => {
                self.breaker.pause_on_request(now);
                return self.excuse(job);
            }
            Verdict::Halt => return Decision::Halt,
            Verdict::Retry | Verdict::DeadLetter => {
                job.record.attempts = job.record.attempts.saturating_add(1);
                return Decision::Park;
            }
        }

        if !job.record.at_fault && !was_expected {
            self.breaker.failed(job.number, start, now);
        }
        let is_last = job.record.attempts.saturating_add(1) >= self.settings.max_attempts;
        if is_free || self.breaker.pause().is_some() || (is_last && was_expected) {
            return self.excuse(job);
        }
        job.record.attempts = job.record.attempts.saturating_add(1);
        match (is_last, job.record.at_fault) {
            (false, _) => Decision::RetryIn(self.settings.backoff.after(job.record.attempts)),
            (true, false) => Decision::ParkIn(BENEFIT_OF_DOUBT),
            (true, true) => Decision::Park,
        }
    }

    /// A retry that uses no attempt. During a pause the breaker sets the pace.
    fn excuse<R>(&self, job: &mut Job<R>) -> Decision {
        if self.breaker.pause() == Some(Pause::Failures) {
            return Decision::RetryIn(Duration::ZERO);
        }
        job.record.excused = job.record.excused.saturating_add(1);
        Decision::RetryIn(self.settings.backoff.after(job.record.excused))
    }

    /// Whether the run failed by waiting for other transactions.
    fn was_crowded_out(&mut self, cause: Cause, start: Start, now: Instant) -> bool {
        let had_to_wait = start.tasks > 1 && start.tasks >= self.settings.connections;
        match cause {
            Cause::Busy => true,
            Cause::Starved => self.throttle.lower(start.time, now),
            Cause::Deadline if had_to_wait => self.throttle.lower(start.time, now),
            Cause::Deadline => self.throttle.was_lowered_since(start.time),
            _ => false,
        }
    }
}
