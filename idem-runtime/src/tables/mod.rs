//! One module for each of idem's tables, holding all of its SQL. `sweep` and `sample` walk any.
//!
//! The rows that guards write hold only digests and numbers, which are safe to spell out in SQL.
//! That lets a guard travel in one round trip with its `BEGIN`.

pub(crate) mod additions;
pub(crate) mod attempts;
pub(crate) mod callers;
pub(crate) mod catalog;
pub(crate) mod claims;
mod clock;
pub(crate) mod crash_marks;
pub(crate) mod dead_letters;
pub(crate) mod fingerprints;
pub(crate) mod handlers;
mod headers;
pub(crate) mod identities;
pub(crate) mod locks;
pub(crate) mod outbox;
pub(crate) mod partitions;
pub(crate) mod replies;
pub(crate) mod retentions;
pub(crate) mod sample;
pub(crate) mod schema;
pub(crate) mod sweep;
pub(crate) mod versions;

pub(crate) use self::clock::time;
pub use self::headers::Header;
