//! Wakes a relay in the publisher's own process, whichever pool each of them has.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use tokio::sync::Notify;

use crate::db::SchemaName;

/// Destinations share these, so there is nothing to register. A needless ring costs one read.
static BELLS: [Notify; 256] = [const { Notify::const_new() }; 256];

pub(super) fn of(schema: &SchemaName, destination: i64) -> &'static Notify {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((&schema.name, destination));
    &BELLS[usize::from(hash.to_le_bytes()[0])]
}
