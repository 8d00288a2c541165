//! How many calls of a handler should share a transaction, learned from how its groups fare.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const SMALLEST: usize = 2;
const FIRST: usize = 32;
/// How long a group should hold its locks at most.
const TARGET: Duration = Duration::from_millis(50);
const LONGEST_REST: Duration = Duration::from_secs(2);

pub(crate) struct GroupSize(Mutex<Learned>);

struct Learned {
    size: usize,
    /// Until then, calls run alone.
    resting_until: Option<Instant>,
}

impl Default for GroupSize {
    fn default() -> Self {
        Self(Mutex::new(Learned {
            size: FIRST,
            resting_until: None,
        }))
    }
}

impl GroupSize {
    pub(super) const LARGEST: usize = 256;

    fn learned(&self) -> MutexGuard<'_, Learned> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn get(&self) -> usize {
        let mut learned = self.learned();
        learned
            .resting_until
            .take_if(|until| *until <= Instant::now());
        if learned.resting_until.is_some() {
            1
        } else {
            learned.size
        }
    }

    pub(super) fn committed(&self, size: usize, held_for: Duration) {
        let mut learned = self.learned();
        if held_for > TARGET {
            learned.shrink(size, size * 3 / 4, held_for);
        } else if size >= learned.size {
            learned.size = (size + size.div_ceil(8)).min(Self::LARGEST);
        }
    }

    pub(super) fn failed(&self, size: usize, held_for: Duration, waited_for_lock: bool) {
        let mut learned = self.learned();
        learned.shrink(size, size / 2, held_for);
        if waited_for_lock {
            learned.rest(held_for);
        }
    }
}

impl Learned {
    fn shrink(&mut self, from: usize, to: usize, held_for: Duration) {
        self.size = self.size.min(to).max(SMALLEST);
        if from <= SMALLEST {
            self.rest(held_for);
        }
    }

    /// Keeps the time lost to groups that do not pay at about a twentieth of the whole.
    fn rest(&mut self, lost: Duration) {
        self.resting_until = Some(Instant::now() + (lost * 20).min(LONGEST_REST));
    }
}
