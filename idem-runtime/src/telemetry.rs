//! A span for each call and, with the `metrics` feature, its counters and times. Keys are never
//! recorded: they are users' data, and as labels they would grow without limit.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing::{Span, field};

use crate::handler::Handler;
use crate::{Error, Outcome};

pub(crate) struct Observation {
    span: Span,
    /// Whether the handler has a span of its own, from `#[tracing::instrument]`.
    instrumented: bool,
    has_outcome: AtomicBool,
    #[cfg(feature = "metrics")]
    handler: &'static str,
    #[cfg(feature = "metrics")]
    phase_started: std::time::Instant,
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
            has_outcome: AtomicBool::new(false),
            #[cfg(feature = "metrics")]
            handler: handler.name,
            #[cfg(feature = "metrics")]
            phase_started: std::time::Instant::now(),
        }
    }

    /// The span to enter for the body, unless that would hide its own from `Span::current()`.
    pub(crate) fn body_span(&self) -> Option<&Span> {
        (!self.instrumented).then_some(&self.span)
    }

    pub(crate) fn guarded<T>(&mut self, verdict: &Result<Outcome<T>, Error>) {
        #[cfg(feature = "metrics")]
        {
            let started = std::mem::replace(&mut self.phase_started, std::time::Instant::now());
            metrics::histogram!("idem_guard_seconds", "handler" => self.handler)
                .record(self.phase_started - started);
        }
        match verdict {
            Ok(Outcome::Applied(_)) => {}
            Ok(Outcome::Duplicate) => self.record("duplicate"),
            Ok(Outcome::Stale) => self.record("stale"),
            Err(_) => self.record("error"),
        }
    }

    pub(crate) fn finished(&self, committed: bool) {
        #[cfg(feature = "metrics")]
        metrics::histogram!("idem_handler_seconds", "handler" => self.handler)
            .record(self.phase_started.elapsed());
        self.record(if committed { "applied" } else { "error" });
    }

    fn record(&self, outcome: &'static str) {
        self.has_outcome.store(true, Relaxed);
        self.span.record("outcome", outcome);
        #[cfg(feature = "metrics")]
        metrics::counter!("idem_outcomes_total", "handler" => self.handler, "outcome" => outcome)
            .increment(1);
    }
}

/// A call that was cancelled, panicked, or was rolled back with its group to run again alone.
impl Drop for Observation {
    fn drop(&mut self) {
        if !*self.has_outcome.get_mut() {
            self.record("abandoned");
        }
    }
}
