//! Stored times.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Reads what the database's clock gave in Unix milliseconds.
pub(crate) fn time(milliseconds: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(milliseconds.unsigned_abs())
}
