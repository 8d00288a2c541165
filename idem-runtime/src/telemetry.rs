//! A span for each call and, with the `metrics` feature, its counters and times. Keys are never
//! recorded: they are users' data, and as labels they would grow without limit.

use tracing::{Span, field};

use crate::handler::Handler;
use crate::{Error, Outcome};

pub(crate) struct Observation {
    span: Span,
    #[cfg(feature = "metrics")]
    handler: &'static str,
    #[cfg(feature = "metrics")]
    phase_started: std::time::Instant,
}

impl Observation {
    pub(crate) fn start(handler: &'static Handler) -> Self {
        let strategy = handler.strategy.name();
        Self {
            span: tracing::info_span!(
                "idempotent",
                handler = handler.name,
                strategy,
                outcome = field::Empty
            ),
            #[cfg(feature = "metrics")]
            handler: handler.name,
            #[cfg(feature = "metrics")]
            phase_started: std::time::Instant::now(),
        }
    }

    pub(crate) fn span(&self) -> &Span {
        &self.span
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
        self.span.record("outcome", outcome);
        #[cfg(feature = "metrics")]
        metrics::counter!("idem_outcomes_total", "handler" => self.handler, "outcome" => outcome)
            .increment(1);
    }
}
