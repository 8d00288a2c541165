//! What a JetStream consumer's settings allow, and which of them lose messages.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, Config};

use crate::SourceError;
use crate::source::RECEIVE_BYTES;

/// A deploy or a failed node must not outlast a consumer's `inactive_threshold`.
const LEAST_INACTIVITY: Duration = Duration::from_hours(1);

/// What the server lets a client ask for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub request_messages: usize,
    pub request_bytes: usize,
    /// How long the server keeps a request that it has nothing for.
    pub request_expiry: Duration,
    pub unacked: usize,
    pub ack_wait: Duration,
}

impl Limits {
    pub fn of(config: &Config) -> Result<Self, SourceError> {
        if let Some(advice) = refusal(config) {
            return Err(SourceError::fatal(advice));
        }
        // The server reports "no limit" as 0 or -1.
        let limit = |value: i64| {
            usize::try_from(value)
                .ok()
                .filter(|&value| value > 0)
                .unwrap_or(usize::MAX)
        };
        let expiries = [config.ack_wait / 4, config.max_expires];
        Ok(Self {
            request_messages: limit(config.max_batch).min(limit(config.max_ack_pending)),
            request_bytes: limit(config.max_bytes).min(RECEIVE_BYTES),
            request_expiry: expiries
                .into_iter()
                .filter(|expiry| !expiry.is_zero())
                .fold(Duration::from_secs(1), Duration::min),
            unacked: limit(config.max_ack_pending),
            ack_wait: config.ack_wait,
        })
    }
}

fn refusal(config: &Config) -> Option<&'static str> {
    let refusals = [
        (
            config.ack_policy != AckPolicy::Explicit,
            "give the JetStream consumer `AckPolicy::Explicit`: with any other, a message can count \
             as acked before it is finished",
        ),
        (
            config.max_deliver > 0,
            "remove `max_deliver` from the JetStream consumer: past it the server gives up on a \
             message, even after mere restarts. `Consumer::max_attempts` parks it instead",
        ),
        (
            config.durable_name.is_none(),
            "give the JetStream consumer a `durable_name`: the server deletes an ephemeral one \
             during a restart, and forgets which messages were unfinished",
        ),
        (
            !config.inactive_threshold.is_zero() && config.inactive_threshold < LEAST_INACTIVITY,
            "remove `inactive_threshold` from the JetStream consumer, or raise it to an hour: the \
             server would delete the consumer during an outage, and forget which messages were unfinished",
        ),
        (
            config.headers_only,
            "remove `headers_only` from the JetStream consumer: its messages would be acked, or \
             parked, without their bodies",
        ),
    ];
    refusals
        .into_iter()
        .find_map(|(applies, advice)| applies.then_some(advice))
}
