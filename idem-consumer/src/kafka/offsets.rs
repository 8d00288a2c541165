//! How far a partition may be committed.

use std::collections::BTreeMap;

/// The offsets of one partition that were polled during one assignment.
///
/// A commit covers every lower offset, so it must stop at the first unfinished one. Offsets have
/// gaps (compaction, transaction markers), and can repeat after a log is truncated.
#[derive(Debug, Default)]
pub(super) struct Offsets {
    /// How many deliveries of each offset are unfinished.
    unfinished: BTreeMap<i64, u32>,
    next_to_poll: i64,
    has_polled: bool,
}

impl Offsets {
    /// Returns the offset to commit at once, if the last commit may lie beyond this record.
    pub fn polled(&mut self, offset: i64) -> Option<i64> {
        let goes_on = std::mem::replace(&mut self.has_polled, true) && offset >= self.next_to_poll;
        *self.unfinished.entry(offset).or_default() += 1;
        self.next_to_poll = offset + 1;
        (!goes_on).then(|| self.finished_prefix())
    }

    /// Returns the offset from which a successor must read.
    pub fn finish(&mut self, offset: i64) -> i64 {
        match self.unfinished.get_mut(&offset) {
            Some(deliveries @ 2..) => *deliveries -= 1,
            _ => drop(self.unfinished.remove(&offset)),
        }
        self.finished_prefix()
    }

    fn finished_prefix(&self) -> i64 {
        let first_unfinished = self.unfinished.keys().next().copied();
        first_unfinished.map_or(self.next_to_poll, |first| first.min(self.next_to_poll))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commit_is_the_finished_prefix_in_any_order_with_gaps_and_rewinds() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut offsets = Offsets::default();
            let mut unfinished = Vec::new();
            let mut next = random.i64(0..100);
            for step in 0..100 {
                if unfinished.is_empty() || random.bool() {
                    let offset = (next + random.choice([0, 0, 0, 0, 5, -3]).unwrap()).max(0);
                    unfinished.push(offset);
                    let lowered = (step == 0 || offset < next).then(|| unfinished.iter().min());
                    assert_eq!(
                        offsets.polled(offset),
                        lowered.flatten().copied(),
                        "seed {seed}"
                    );
                    next = offset + 1;
                } else {
                    let offset = unfinished.swap_remove(random.usize(..unfinished.len()));
                    let expected = unfinished.iter().copied().fold(next, i64::min);
                    assert_eq!(offsets.finish(offset), expected, "seed {seed}");
                }
            }
        }
    }
}
