//! The order in which the messages of a FIFO group may be deleted.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A message's place among those of its group that one call received.
///
/// A message whose delete failed comes again. If those after it had been deleted it would then run
/// last, so they are left to come again behind it.
#[derive(Default)]
pub(super) struct Place {
    index: usize,
    deleted: Arc<AtomicUsize>,
}

impl Place {
    pub fn next(&self) -> Self {
        Self {
            index: self.index + 1,
            deleted: Arc::clone(&self.deleted),
        }
    }

    pub fn may_be_deleted(&self) -> bool {
        self.deleted.load(Relaxed) == self.index
    }

    pub fn was_deleted(&self) {
        self.deleted.store(self.index + 1, Relaxed);
    }
}
