//! Removing what has outlived its handler's retention.

mod partitions;
mod prune;
mod pruner;
mod report;
mod schedule;

pub use self::prune::Prune;
pub use self::report::{PruneProgress, PruneReport};
