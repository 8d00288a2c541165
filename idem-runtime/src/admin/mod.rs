//! Inspecting and repairing a store: what the `idem` command does, for tools of your own.
//!
//! It works from what the database knows of each handler, so the program need not contain them.
//! Start at [`Store::status`], [`Store::handler`], [`Store::stream`] or
//! [`Store::unresolved_attempts`].
//!
//! ```
//! # use idem_runtime::{Backend, Error, Store};
//! async fn was_charged<DB: Backend>(store: &Store<DB>, event_id: &str) -> Result<bool, Error> {
//!     let charge = store.handler("billing.charge").await?;
//!     Ok(charge.claimed_at(&[event_id]).await?.is_some())
//! }
//! ```
//!
//! [`Store::status`]: crate::Store::status
//! [`Store::handler`]: crate::Store::handler
//! [`Store::stream`]: crate::Store::stream
//! [`Store::unresolved_attempts`]: crate::Store::unresolved_attempts

mod attempts;
mod handler;
mod names;
mod sample;
mod status;
mod stream;
mod version;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use self::attempts::Attempt;
pub use self::handler::{EntityVersion, StoredHandler};
pub use self::sample::Counting;
pub use self::status::{HandlerStatus, Status};
pub use self::stream::Stream;

/// The time in a `claimed_at` column, which counts seconds from 2025-01-01 UTC.
fn claim_time(claimed_at: i64) -> SystemTime {
    const CLAIM_EPOCH: i64 = 1_735_689_600;
    UNIX_EPOCH + Duration::from_secs((CLAIM_EPOCH + claimed_at).unsigned_abs())
}
