//! Tells an outage from bad messages, and paces the probes while one lasts.
//!
//! The only evidence against a message is that another succeeded while it kept failing. Without any,
//! several failing messages are taken for an outage.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use super::job::{Record, Start};
use crate::Pause;
use crate::backoff::{Backoff, FAR};

/// How many distinct messages must fail, with no success, to open the breaker.
const SEVERAL: usize = 5;
/// An overdue pause parks one message for each such part of `max_pause`.
const SACRIFICES_A_PAUSE: u32 = 60;

pub(super) struct Breaker {
    backoff: Backoff,
    max_pause: Duration,
    /// When the latest run that applied its message began.
    last_success: Option<Instant>,
    failing: HashSet<u64>,
    /// The probe that ended the last pause. What arrived before it may be a run of poison.
    recovered_at: u64,
    open: Option<Open>,
}

struct Open {
    why: Pause,
    since: Instant,
    failed_probes: u32,
    next_probe: Instant,
    overdue: Instant,
}

impl Breaker {
    pub fn new(backoff: Backoff, max_pause: Duration) -> Self {
        Self {
            backoff,
            max_pause: max_pause.min(FAR),
            last_success: None,
            failing: HashSet::new(),
            recovered_at: 0,
            open: None,
        }
    }

    pub fn pause(&self) -> Option<Pause> {
        self.open.as_ref().map(|open| open.why)
    }

    pub fn next_probe(&self) -> Option<Instant> {
        self.open.as_ref().map(|open| open.next_probe)
    }

    /// Returns whether this ends a pause.
    pub fn succeeded(&mut self, job: u64, start: Start) -> bool {
        self.last_success = self.last_success.max(Some(start.time));
        self.failing.clear();
        // A run that was already under way does not answer a request for a pause.
        let ends = |open: &mut Open| open.why == Pause::Failures || open.since <= start.time;
        let has_ended = self.open.take_if(ends).is_some();
        if has_ended {
            self.recovered_at = self.recovered_at.max(job);
            tracing::info!("a message succeeded; resuming");
        }
        has_ended
    }

    /// Whether a run that began after the message's last failure has succeeded.
    pub fn has_evidence_against(&self, record: &Record) -> bool {
        record
            .last_failed
            .is_some_and(|failed| self.last_success >= Some(failed))
    }

    /// Whether this is the first failure of a message that waited out a pause.
    pub fn expects_failure_of(&self, job: u64, record: &Record) -> bool {
        job < self.recovered_at && record.last_failed.is_none()
    }

    /// Notes a failure that may be an outage's, unless a run that began with it or later has succeeded.
    pub fn failed(&mut self, job: u64, start: Start, now: Instant) {
        if self.last_success >= Some(start.time) {
            return;
        }
        if self.open.is_none() && self.failing.insert(job) && self.failing.len() >= SEVERAL {
            tracing::warn!("{SEVERAL} messages failed and none succeeded; pausing");
            self.open(Pause::Failures, now, now);
        }
    }

    pub fn pause_on_request(&mut self, now: Instant) {
        if let Some(open) = &mut self.open {
            open.why = Pause::Classifier;
        } else {
            tracing::warn!("pausing, as the classifier asked");
            self.open(Pause::Classifier, now, now + self.backoff.after(1));
        }
    }

    fn open(&mut self, why: Pause, since: Instant, next_probe: Instant) {
        let overdue = since + self.max_pause;
        self.open = Some(Open {
            why,
            since,
            failed_probes: 0,
            next_probe,
            overdue,
        });
    }

    /// Returns how many probes have failed in this pause.
    pub fn probe_failed(&mut self, now: Instant) -> u32 {
        let Some(open) = &mut self.open else {
            return 0;
        };
        open.failed_probes = open.failed_probes.saturating_add(1);
        let pace = match open.why {
            Pause::Classifier => self.backoff,
            _ => self.backoff.min(Backoff::OUTAGE),
        };
        open.next_probe = now + pace.after(open.failed_probes);
        open.failed_probes
    }

    /// Whether the pause has lasted so long that a message is to be parked without evidence. If every
    /// key is behind a bad message, none can ever come.
    pub fn gives_up_on_one(&mut self, now: Instant) -> bool {
        let overdue = self
            .open
            .as_mut()
            .filter(|open| open.why == Pause::Failures && open.overdue <= now);
        overdue
            .map(|open| open.overdue = now + self.max_pause / SACRIFICES_A_PAUSE)
            .is_some()
    }
}
