//! A span for each call and, with the `metrics` feature, its counters and times. Keys are never
//! recorded: they are users' data, and as labels they would grow without limit.

#[cfg(feature = "metrics")]
use std::{mem, time::Instant};

use tracing::{Span, field};

use super::Outcome;
use crate::Result;
use crate::identity::Handler;

pub(crate) struct Observation {
    span: Span,
    /// Whether the handler has a span of its own, from `#[tracing::instrument]`.
    instrumented: bool,
    has_outcome: bool,
    #[cfg_attr(not(feature = "metrics"), expect(dead_code))]
    handler: &'static str,
    #[cfg(feature = "metrics")]
    phase_started: Instant,
}

impl Observation {
    pub(crate) fn start(handler: &'static Handler) -> Self {
        let strategy = handler.strategy.name();
        let instrumented = Span::current()
            .metadata()
            .is_some_and(|current| current.name() == handler.function);
        Self {
            instrumented,
            span: tracing::info_span!(
                "idempotent",
                handler = handler.name,
                strategy,
                outcome = field::Empty
            ),
            has_outcome: false,
            handler: handler.name,
            #[cfg(feature = "metrics")]
            phase_started: Instant::now(),
        }
    }

    /// The span to enter for the body, unless that would hide its own from `Span::current()`.
    pub(crate) fn body_span(&self) -> Option<&Span> {
        (!self.instrumented).then_some(&self.span)
    }

    pub(crate) fn guarded<T>(&mut self, verdict: &Result<Outcome<T>>) {
        self.end_phase("idem_guard_seconds");
        match verdict {
            Ok(Outcome::Applied(_)) => {}
            Ok(Outcome::Duplicate) => self.record("duplicate"),
            Ok(Outcome::Stale) => self.record("stale"),
            Err(_) => self.record("error"),
        }
    }

    pub(crate) fn finished(mut self, committed: bool) {
        self.end_phase("idem_handler_seconds");
        self.record(if committed { "applied" } else { "error" });
    }

    #[cfg_attr(not(feature = "metrics"), allow(unused_variables, clippy::unused_self))]
    fn end_phase(&mut self, histogram: &'static str) {
        #[cfg(feature = "metrics")]
        {
            let now = Instant::now();
            let phase = now - mem::replace(&mut self.phase_started, now);
            metrics::histogram!(histogram, "handler" => self.handler).record(phase);
        }
    }

    fn record(&mut self, outcome: &'static str) {
        self.has_outcome = true;
        self.span.record("outcome", outcome);
        #[cfg(feature = "metrics")]
        metrics::counter!("idem_outcomes_total", "handler" => self.handler, "outcome" => outcome)
            .increment(1);
    }
}

/// A call that was cancelled, panicked, or was rolled back with its group to run again alone.
impl Drop for Observation {
    fn drop(&mut self) {
        if !self.has_outcome {
            self.record("abandoned");
        }
    }
}
