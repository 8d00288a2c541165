//! What a prune tells its caller.

use std::collections::BTreeMap;

/// What [`Store::prune`](crate::Store::prune) did, or would do in a dry run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PruneReport {
    /// How many claims it removed, for each handler that had any to remove.
    pub claims: BTreeMap<String, u64>,
    /// Likewise for the records of outbound calls that `natural` handlers made and committed.
    pub attempts: BTreeMap<String, u64>,
    /// Likewise for the replies of handlers with `replay`.
    pub replies: BTreeMap<String, u64>,
    /// How many partitions it added.
    pub partitions_added: u32,
    /// How many partitions it dropped.
    pub partitions_dropped: u32,
    /// Whether a long transaction held up the work on partitions. The next prune goes on with it.
    pub postponed: bool,
}

/// How far a [`Prune`](crate::Prune) has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PruneProgress<'a> {
    /// The table or partition that it is reading.
    pub table: &'a str,
    /// How much of that it has read, from 0 to 1.
    pub fraction: f64,
    /// How many rows of all tables it has removed so far.
    pub removed: u64,
}
