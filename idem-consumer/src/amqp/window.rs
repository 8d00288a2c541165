//! How many unacked messages the server may push, so that their bytes stay bounded too.
//!
//! RabbitMQ limits only their number, and lapin reads whatever arrives.

/// The most bytes that one window's worth of messages may have.
const BYTE_LIMIT: usize = 24 << 20;
/// How many small messages it takes to widen a narrowed window.
const CALM: usize = 1000;

pub(super) struct Window {
    widest: u16,
    size: u16,
    /// The messages since the last whole window, and their bytes.
    count: u16,
    bytes: usize,
    calm: usize,
}

#[derive(Debug, PartialEq)]
pub(super) enum Change {
    Narrowed,
    Widened,
}

impl Window {
    pub fn new(widest: u16) -> Self {
        Self {
            widest,
            size: widest,
            count: 0,
            bytes: 0,
            calm: 0,
        }
    }

    pub fn size(&self) -> u16 {
        self.size
    }

    pub fn observe(&mut self, bytes: usize) -> Option<Change> {
        self.count += 1;
        self.bytes += bytes;
        if self.bytes > BYTE_LIMIT && self.size > 1 {
            let fitting = u16::try_from(BYTE_LIMIT * 3 / 4 / bytes.max(1)).unwrap_or(u16::MAX);
            self.resize(fitting.min(self.count - self.count.div_ceil(4)).max(1));
            return Some(Change::Narrowed);
        }
        if self.count < self.size {
            return None;
        }
        let was_small = self.bytes < BYTE_LIMIT / 16;
        self.calm = if was_small {
            self.calm.saturating_add(self.count.into())
        } else {
            0
        };
        (self.count, self.bytes) = (0, 0);
        (self.calm >= CALM && self.size < self.widest).then(|| {
            self.resize(self.size.saturating_mul(8).min(self.widest));
            Change::Widened
        })
    }

    fn resize(&mut self, size: u16) {
        *self = Self {
            size,
            ..Self::new(self.widest)
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_settles_on_a_size_that_fits_and_widens_again() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (widest, large) = (random.u16(1..), random.usize(1..32 << 20));
            let mut window = Window::new(widest);
            let changes = (0..usize::from(widest) + 5000).filter_map(|_| window.observe(large));
            assert!(changes.count() <= 1, "seed {seed}");
            assert!(
                usize::from(window.size()) * large <= BYTE_LIMIT.max(large),
                "seed {seed}"
            );
            for _ in 0..100_000 {
                assert_ne!(window.observe(1), Some(Change::Narrowed), "seed {seed}");
            }
            assert_eq!(window.size(), widest, "seed {seed}");
        }
    }
}
