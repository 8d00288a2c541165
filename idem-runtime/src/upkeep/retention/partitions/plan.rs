//! When to start a partition and when to drop one.

use crate::tables::partitions::{Partition, Stage};

const DAY: i64 = 86_400;
/// A claim looks in every partition, so they widen to keep about this many sealed.
const USUALLY_SEALED: i64 = 7;
/// Past this many, as when a retention was raised, the oldest go even if they are mostly live.
const MOST_SEALED: usize = 10;

/// A partition and what it holds. Retentions are in seconds.
pub(super) struct Survey {
    pub(super) partition: Partition,
    pub(super) usual_retention: i64,
    pub(super) shortest_retention: i64,
}

/// The open partition if it needs a successor, and the sealed ones that should go.
pub(super) fn due(surveys: &[Survey], now: i64) -> Vec<Partition> {
    let mut sealed_since = 0;
    let newest_first = surveys.iter().rev().enumerate();
    let due = newest_first.filter(|&(newer, survey)| {
        let staged_at = survey.partition.staged_at;
        match survey.partition.stage {
            Stage::Open => {
                let width = (survey.usual_retention - 1).max(0) / (USUALLY_SEALED * DAY) + 1;
                newer == 0 && now.div_euclid(DAY) - staged_at.div_euclid(DAY) >= width
            }
            Stage::Sealed => {
                sealed_since += 1;
                now - staged_at > survey.usual_retention || sealed_since > MOST_SEALED
            }
            _ => false,
        }
    });
    due.map(|(_, survey)| survey.partition).collect()
}
