//! What a consumer was told, as its runner reads it.

use std::time::Duration;

use crate::policy::Backoff;

#[derive(Debug)]
pub(crate) struct Settings {
    pub name: String,
    pub concurrency: usize,
    pub batches: bool,
    pub prefetch: Option<usize>,
    pub max_attempts: u32,
    pub backoff: Backoff,
    pub deadline: Duration,
    pub max_message_size: usize,
    pub grace: Duration,
}

impl Settings {
    pub fn batch_size(&self) -> usize {
        if self.batches { 64 } else { 1 }
    }

    pub fn prefetch(&self) -> usize {
        let per_worker = if self.batches { 128 } else { 32 };
        self.prefetch
            .unwrap_or(self.concurrency.saturating_mul(per_worker))
    }
}
