//! Where a relay's reads begin.
//!
//! Deleted rows stay in the index until no snapshot needs them, so a read from the start gets slower
//! with every message. Nor can it begin after the last row that it saw, since numbers commit out of
//! order. It can begin after a number once every transaction that might hold a lower one has ended.

#[derive(Default)]
pub(super) struct Cursor {
    /// Every row in line below this has been read.
    from: i64,
    /// No row up to this has yet to commit.
    settled: i64,
    /// A later number, and those of the publishers that were open then and have not ended since.
    unsettled: Option<(i64, Vec<i64>)>,
    /// How many rows above `settled` have been read, since the last look at the publishers.
    passed: usize,
    highest_read: i64,
}

impl Cursor {
    pub(super) fn from(&self) -> i64 {
        self.from
    }

    /// Whether a look at the publishers could move it.
    pub(super) fn lags(&self) -> bool {
        self.settled == 0 || self.highest_read > self.settled
    }

    pub(super) fn passed(&self) -> usize {
        self.passed
    }

    /// Notes the publishers that were `open` after a number was `drawn`.
    pub(super) fn look(&mut self, drawn: i64, open: Vec<i64>) {
        self.passed = 0;
        if let Some((number, awaited)) = &mut self.unsettled {
            awaited.retain(|publisher| open.contains(publisher));
            if !awaited.is_empty() {
                return;
            }
            self.settled = *number;
        }
        if open.is_empty() {
            (self.settled, self.unsettled) = (drawn, None);
        } else {
            self.unsettled = Some((drawn, open));
        }
    }

    /// Notes the rows that a read found, in order, and whether it stopped short of the end.
    pub(super) fn read(&mut self, numbers: &[i64], has_more: bool) {
        let last = numbers.last().copied().unwrap_or(0);
        let through = if has_more { last } else { i64::MAX };
        self.from = self.from.max(through.min(self.settled) + 1);
        self.highest_read = self.highest_read.max(last);
        self.passed += numbers.len() - numbers.partition_point(|&it| it <= self.settled);
    }

    /// Notes that a row is back in line.
    pub(super) fn go_back_to(&mut self, number: i64) {
        self.from = self.from.min(number);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    /// Publishers that draw numbers and commit at random, some sharing a token as they share a gate.
    #[derive(Default)]
    struct Table {
        counter: i64,
        open: BTreeMap<i64, Vec<i64>>,
        unread: BTreeSet<i64>,
    }

    impl Table {
        fn draw(&mut self) -> i64 {
            self.counter += 1;
            self.counter
        }

        fn look(&mut self, cursor: &mut Cursor) {
            let drawn = self.draw();
            cursor.look(drawn, self.open.keys().map(|id| id % 4).collect());
        }

        fn read(&mut self, cursor: &mut Cursor, limit: usize) {
            let found = self.unread.range(cursor.from()..).take(limit);
            let found: Vec<_> = found.copied().collect();
            self.unread.retain(|number| !found.contains(number));
            cursor.read(&found, found.len() == limit);
        }
    }

    #[test]
    fn it_never_passes_an_unread_row_and_catches_up_once_all_have_ended() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut table, mut cursor) = (Table::default(), Cursor::default());
            for _ in 0..200 {
                let publisher = random.i64(0..6);
                match random.u8(..8) {
                    0 | 1 => {
                        let number = table.draw();
                        table.open.entry(publisher).or_default().push(number);
                    }
                    2..5 => {
                        let committed = table.open.remove(&publisher).unwrap_or_default();
                        table.unread.extend(committed);
                    }
                    5 => table.look(&mut cursor),
                    _ => table.read(&mut cursor, random.usize(1..4)),
                }
                let mut waiting = table.unread.iter().chain(table.open.values().flatten());
                assert!(waiting.all(|&it| it >= cursor.from()), "seed {seed}");
            }
            table.open.clear();
            table.look(&mut cursor);
            table.read(&mut cursor, 1000);
            assert_eq!(cursor.from(), table.counter + 1, "seed {seed}");
            assert!(!cursor.lags(), "seed {seed}");
        }
    }
}
