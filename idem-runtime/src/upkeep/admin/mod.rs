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
mod check;
mod handler;
mod names;
mod status;
mod stream;

pub use self::handler::{EntityVersion, StoredHandler};
pub use self::status::{HandlerStatus, Status};
pub use self::stream::Stream;
pub use crate::identity::key_type::KeyType;
pub use crate::tables::attempts::Attempt;
pub use crate::tables::replies::StoredReply;
pub use crate::tables::sample::Counting;
