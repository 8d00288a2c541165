//! The consumer's counters, with the `metrics` feature.

pub(super) const RETRIES: &str = "idem_retries_total";
pub(super) const DEAD_LETTERS: &str = "idem_dead_letters_total";

#[cfg(feature = "metrics")]
pub(super) fn count(counter: &'static str, consumer: &str) {
    metrics::counter!(counter, "consumer" => consumer.to_owned()).increment(1);
}

#[cfg(not(feature = "metrics"))]
pub(super) fn count(_counter: &'static str, _consumer: &str) {}
