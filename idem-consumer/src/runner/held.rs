//! The account of what the runner holds, which bounds its memory.

use std::collections::{BTreeMap, HashSet};

use uuid::Uuid;

use super::job::{Job, Origin};

/// The runner stops receiving while the messages that it holds add up to this many bytes.
const BYTE_LIMIT: usize = 64 << 20;
/// About what a message costs beyond its own bytes.
const OVERHEAD: usize = 1 << 10;

/// Every message from its arrival until it is finished, wherever its job is. A job that is lost with
/// an aborted worker is still here, and so is given back.
pub(super) struct Held<R> {
    receipts: BTreeMap<u64, R>,
    stored: HashSet<Uuid>,
    bytes: usize,
    last_size: usize,
}

impl<R: Clone> Held<R> {
    pub fn new() -> Self {
        Self {
            receipts: BTreeMap::new(),
            stored: HashSet::new(),
            bytes: 0,
            last_size: OVERHEAD,
        }
    }

    pub fn add(&mut self, job: &Job<R>) {
        self.last_size = job.message.size() + OVERHEAD;
        self.bytes += self.last_size;
        match &job.origin {
            Origin::Broker(receipt) => drop(self.receipts.insert(job.number, receipt.clone())),
            Origin::Postponed(id) | Origin::Marked(id) => drop(self.stored.insert(*id)),
        }
    }

    /// Forgets a job, and returns its receipt if it came from the broker.
    pub fn remove(&mut self, job: &Job<R>) -> Option<R> {
        self.bytes -= job.message.size() + OVERHEAD;
        if let Some(id) = job.origin.stored() {
            self.stored.remove(&id);
        }
        self.receipts.remove(&job.number)
    }

    pub fn len(&self) -> usize {
        self.receipts.len() + self.stored.len()
    }

    pub fn deliveries(&self) -> usize {
        self.receipts.len()
    }

    /// How many more messages fit under the byte limit, if they are of the average size.
    pub fn room(&self) -> usize {
        let average = self.bytes.checked_div(self.len()).unwrap_or(self.last_size);
        BYTE_LIMIT.saturating_sub(self.bytes).div_ceil(average)
    }

    pub fn is_half_full(&self) -> bool {
        self.bytes > BYTE_LIMIT / 2
    }

    /// The unfinished deliveries, oldest first.
    pub fn receipts(&self) -> Vec<R> {
        self.receipts.values().cloned().collect()
    }

    /// The messages that were taken from the store.
    pub fn stored(&self) -> &HashSet<Uuid> {
        &self.stored
    }
}
