//! The counters and gauges of consumers and relays, with the `metrics` feature.

use crate::Report;

pub(crate) const RETRIES: &str = "idem_retries_total";
pub(crate) const DEAD_LETTERS: &str = "idem_dead_letters_total";
pub(crate) const RELAYED: &str = "idem_relayed_total";
pub(crate) const RELAY_RETRIES: &str = "idem_relay_retries_total";
pub(crate) const SET_ASIDE: &str = "idem_set_aside_total";

/// Whose figure it is.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "metrics"), allow(dead_code))]
pub(crate) enum Role<'a> {
    Consumer(&'a str),
    Relay(&'a str),
}

#[cfg(feature = "metrics")]
impl Role<'_> {
    fn label(self) -> metrics::Label {
        match self {
            Self::Consumer(name) => metrics::Label::new("consumer", name.to_owned()),
            Self::Relay(name) => metrics::Label::new("destination", name.to_owned()),
        }
    }
}

#[cfg(feature = "metrics")]
pub(crate) fn count(counter: &'static str, role: Role<'_>, count: u64) {
    metrics::counter!(counter, vec![role.label()]).increment(count);
}

#[cfg(feature = "metrics")]
#[allow(clippy::cast_precision_loss, reason = "gauges are floats")]
pub(crate) fn gauge(report: &Report, role: Role<'_>) {
    use crate::Pause;
    use crate::State::{Paused, Running, Stalled, Standby, Stopped};

    let (prefix, own): (_, &[_]) = match role {
        Role::Consumer(_) => (
            "idem_consumer",
            &[Paused(Pause::Failures), Paused(Pause::Classifier)],
        ),
        Role::Relay(_) => ("idem_relay", &[Standby]),
    };
    let pauses = [Pause::Database, Pause::Broker].map(Paused);
    for state in [Running, Stalled, Stopped].iter().chain(&pauses).chain(own) {
        let labels = vec![role.label(), metrics::Label::new("state", state.name())];
        metrics::gauge!(format!("{prefix}_state"), labels).set(u8::from(*state == report.state));
    }
    let gauge = |name| metrics::gauge!(format!("{prefix}_{name}"), vec![role.label()]);
    gauge("held_messages").set(report.held as f64);
    if let Some(lag) = report.lag {
        gauge("lag_messages").set(lag as f64);
    }
    if let Some(Ok(time)) = report
        .last_success
        .map(|time| time.duration_since(std::time::UNIX_EPOCH))
    {
        gauge("last_success_timestamp_seconds").set(time);
    }
}

#[cfg(not(feature = "metrics"))]
pub(crate) fn count(_counter: &'static str, _role: Role<'_>, _count: u64) {}

#[cfg(not(feature = "metrics"))]
pub(crate) fn gauge(_report: &Report, _role: Role<'_>) {}
