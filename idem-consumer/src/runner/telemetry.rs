//! The consumer's counters and gauges, with the `metrics` feature.

use crate::Report;

pub(super) const RETRIES: &str = "idem_retries_total";
pub(super) const DEAD_LETTERS: &str = "idem_dead_letters_total";

#[cfg(feature = "metrics")]
pub(super) fn count(counter: &'static str, consumer: &str) {
    metrics::counter!(counter, "consumer" => consumer.to_owned()).increment(1);
}

#[cfg(feature = "metrics")]
#[allow(clippy::cast_precision_loss, reason = "gauges are floats")]
pub(super) fn gauge(report: &Report, consumer: &str) {
    use crate::{Pause, State};

    let gauge = |name: &'static str| metrics::gauge!(name, "consumer" => consumer.to_owned());
    let pauses = [
        Pause::Database,
        Pause::Broker,
        Pause::Failures,
        Pause::Classifier,
    ]
    .map(State::Paused);
    for state in [State::Running, State::Stalled, State::Stopped]
        .into_iter()
        .chain(pauses)
    {
        metrics::gauge!("idem_consumer_state", "consumer" => consumer.to_owned(), "state" => state.name())
            .set(u8::from(state == report.state));
    }
    gauge("idem_consumer_held_messages").set(report.held as f64);
    if let Some(lag) = report.lag {
        gauge("idem_consumer_lag_messages").set(lag as f64);
    }
    if let Some(Ok(time)) = report
        .last_success
        .map(|time| time.duration_since(std::time::UNIX_EPOCH))
    {
        gauge("idem_consumer_last_success_timestamp_seconds").set(time);
    }
}

#[cfg(not(feature = "metrics"))]
pub(super) fn count(_counter: &'static str, _consumer: &str) {}

#[cfg(not(feature = "metrics"))]
pub(super) fn gauge(_report: &Report, _consumer: &str) {}
