//! How many calls of a handler should share a transaction, learned from how its groups fare.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const SMALLEST: usize = 2;
const FIRST: usize = 32;
/// How long a group should hold its locks at most.
const TARGET: Duration = Duration::from_millis(50);
/// How long a handler's groups go one at a time after they have waited for each other's locks.
const IN_FILE: Duration = Duration::from_secs(10);
/// How long a group waits for that.
const LANE_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct GroupSize {
    learned: Mutex<Learned>,
    lane: tokio::sync::Mutex<()>,
}

struct Learned {
    size: usize,
    /// Until then it doubles.
    has_shrunk: bool,
    /// Set when groups got in each other's way.
    in_file_until: Instant,
    /// Set when a group that had the lane met other locks, which a larger one would soon do again.
    steady_until: Instant,
    /// Set when not even the smallest group paid.
    alone_until: Instant,
}

impl Default for GroupSize {
    fn default() -> Self {
        let now = Instant::now();
        let learned = Learned {
            size: FIRST,
            has_shrunk: false,
            in_file_until: now,
            steady_until: now,
            alone_until: now,
        };
        Self {
            learned: Mutex::new(learned),
            lane: tokio::sync::Mutex::default(),
        }
    }
}

impl GroupSize {
    pub(crate) const LARGEST: usize = 512;

    pub(crate) fn get(&self) -> usize {
        let learned = self.learned.lock();
        if Instant::now() < learned.alone_until {
            1
        } else {
            learned.size
        }
    }

    /// Groups lock rows in any order, so those that want the same few do better one at a time.
    pub(crate) async fn lane(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        if self.learned.lock().in_file_until <= Instant::now() {
            return None;
        }
        tokio::time::timeout(LANE_WAIT, self.lane.lock()).await.ok()
    }

    pub(crate) fn committed(&self, size: usize, held_for: Duration) {
        let mut learned = self.learned.lock();
        if held_for > TARGET {
            learned.shrink(size, size * 3 / 4, held_for);
        } else if size >= learned.size && learned.steady_until <= Instant::now() {
            let doubles = !learned.has_shrunk && held_for < TARGET / 2;
            let step = if doubles { size } else { size.div_ceil(8) };
            learned.size = (size + step).min(Self::LARGEST);
        }
    }

    pub(crate) fn failed(&self, size: usize, held_for: Duration) {
        self.learned.lock().shrink(size, size * 3 / 4, held_for);
    }

    /// A body did what would reach its neighbours. Some handlers do so only now and then.
    pub(crate) fn cannot_share(&self) {
        self.learned.lock().alone_until = Instant::now() + Duration::from_secs(10);
    }

    /// The group failed in a body that took long, probably waiting for a lock.
    pub(crate) fn stalled(&self, size: usize, held_for: Duration, had_lane: bool) {
        let mut learned = self.learned.lock();
        learned.in_file_until = Instant::now() + IN_FILE;
        if had_lane {
            learned.shrink(size, size / 4, held_for);
            learned.steady_until = after_making_up_for(held_for * 4);
        }
    }
}

impl Learned {
    fn shrink(&mut self, from: usize, to: usize, held_for: Duration) {
        (self.size, self.has_shrunk) = (self.size.min(to).max(SMALLEST), true);
        if from <= SMALLEST {
            self.alone_until = after_making_up_for(held_for);
        }
    }
}

/// Spaces out the tries that cost time, so that they stay a small share of the whole.
fn after_making_up_for(lost: Duration) -> Instant {
    Instant::now() + (lost * 10).min(Duration::from_secs(20))
}
