//! The account of what the runner holds, which bounds its memory.

use std::collections::BTreeMap;

use super::worker::{Job, Origin};
use crate::Message;

/// The runner stops receiving while the messages that it holds add up to this many bytes.
const BYTE_LIMIT: usize = 64 << 20;

/// Every message from its arrival until it is finished, wherever its job is. A job that is lost with
/// an aborted worker is still here, and so is given back to the broker.
pub(super) struct Held<R> {
    receipts: BTreeMap<u64, R>,
    dead_letters: usize,
    bytes: usize,
    admitted: u64,
    last_size: Option<usize>,
}

impl<R: Clone> Held<R> {
    pub fn new() -> Self {
        Self {
            receipts: BTreeMap::new(),
            dead_letters: 0,
            bytes: 0,
            admitted: 0,
            last_size: None,
        }
    }

    pub fn admit(&mut self, message: Message, origin: Origin<R>) -> Job<R> {
        self.admitted += 1;
        self.bytes += message.size();
        self.last_size = Some(message.size());
        match &origin {
            Origin::Broker(receipt) => drop(self.receipts.insert(self.admitted, receipt.clone())),
            Origin::Parked(_) => self.dead_letters += 1,
        }
        Job {
            number: self.admitted,
            message,
            origin,
            attempts: 0,
            interruptions: 0,
            alone: false,
        }
    }

    /// Forgets a job, and returns its receipt if it came from the broker.
    pub fn remove(&mut self, job: &Job<R>) -> Option<R> {
        self.bytes -= job.message.size();
        if let Origin::Parked(_) = job.origin {
            self.dead_letters -= 1;
        }
        self.receipts.remove(&job.number)
    }

    /// How many more messages fit under `limit`, and under the byte limit if they are like the last.
    pub fn room(&self, limit: usize) -> usize {
        let free_bytes = BYTE_LIMIT.saturating_sub(self.bytes);
        let by_size = free_bytes.div_ceil(self.last_size.unwrap_or(1 << 20).max(1));
        limit.saturating_sub(self.receipts.len()).min(by_size)
    }

    /// The unfinished deliveries, oldest first.
    pub fn receipts(&self) -> Vec<R> {
        self.receipts.values().cloned().collect()
    }

    pub fn has_dead_letters(&self) -> bool {
        self.dead_letters > 0
    }
}
