//! Which row counts of a statement are worth preparing. Each is another entry in the statement cache
//! that the application shares, so only a few are: the first to come up often.

use parking_lot::Mutex;

/// The most rows in one statement. More save nothing, and would each be another text to prepare.
pub(super) const MOST_ROWS: usize = 512;
const OFTEN: u8 = 16;
const MOST_KEPT: usize = 6;

/// How often each count has been sent, until that is often.
pub struct Counts(Mutex<[u8; MOST_ROWS + 1]>);

impl Counts {
    /// Those of a single call and of a full group are kept from the start.
    #[must_use]
    pub const fn usual() -> Self {
        let mut sent = [0; MOST_ROWS + 1];
        (sent[1], sent[MOST_ROWS]) = (OFTEN, OFTEN);
        Self(Mutex::new(sent))
    }

    /// Notes that `count` rows are being sent, and says whether to keep their statement.
    pub(super) fn note(&self, count: usize) -> bool {
        let mut sent = self.0.lock();
        let has_room =
            |sent: &[u8]| sent.iter().filter(|&&times| times >= OFTEN).count() < MOST_KEPT;
        if sent[count] < OFTEN && has_room(&*sent) {
            sent[count] += 1;
        }
        sent[count] == OFTEN
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_few_frequent_counts_are_kept() {
        let counts = Counts::usual();
        let is_kept = |&count: &usize| (0..100).any(|_| counts.note(count));
        assert!(!counts.note(200));
        let kept: Vec<_> = (1..=MOST_ROWS).filter(is_kept).collect();
        assert_eq!(kept, [1, 2, 3, 4, 5, MOST_ROWS]);
    }
}
