//! What a consumer was told, as its runner reads it.

use std::time::Duration;

use crate::backoff::Backoff;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub name: String,
    /// How many transactions the database runs at once for this pool.
    pub connections: usize,
    pub concurrency: usize,
    pub batches: bool,
    pub prefetch: Option<usize>,
    pub max_attempts: u32,
    pub backoff: Backoff,
    pub max_pause: Duration,
    pub deadline: Duration,
    pub max_message_size: usize,
    pub dead_letter_retention: Option<Duration>,
    pub stall_after: Duration,
    pub grace: Duration,
}

impl Settings {
    pub fn new(name: String, connections: usize) -> Self {
        Self {
            name,
            connections,
            // One is left for bodies that also read from the pool.
            concurrency: connections.saturating_sub(1).clamp(1, 8),
            batches: false,
            prefetch: None,
            max_attempts: 10,
            backoff: Backoff {
                first: Duration::from_millis(500),
                longest: Duration::from_mins(1),
            },
            max_pause: Duration::from_hours(1),
            deadline: Duration::from_mins(2),
            max_message_size: 4 << 20,
            dead_letter_retention: None,
            stall_after: Duration::from_mins(5),
            grace: Duration::from_secs(15),
        }
    }

    pub fn batch_size(&self) -> usize {
        if self.batches { 64 } else { 1 }
    }

    pub fn prefetch(&self) -> usize {
        let per_worker = if self.batches { 128 } else { 32 };
        self.prefetch
            .unwrap_or(self.concurrency.saturating_mul(per_worker))
    }

    /// What is wrong with them, and its fix.
    pub fn mistake(&self) -> Option<&'static str> {
        let mistakes = [
            (
                self.name.trim().is_empty(),
                "the consumer's name is blank; give it one, which its dead letters are filed under",
            ),
            (
                self.deadline.is_zero(),
                "`deadline` is zero, so every run would fail; raise it",
            ),
            (
                self.max_message_size == 0,
                "`max_message_size` is 0, so every message would be parked; raise it",
            ),
            (
                self.dead_letter_retention
                    .is_some_and(|retention| retention < Duration::from_mins(1)),
                "`dead_letter_retention` is under a minute, so nobody would see a dead letter; raise it",
            ),
        ];
        mistakes
            .into_iter()
            .find_map(|(applies, advice)| applies.then_some(advice))
    }
}
