//! What the attribute's expansion names. Not public: the two crates' versions are locked together.

mod argument;
mod questions;
mod returns;
mod run;

pub use std::option::Option::{None, Some};
pub use std::result::Result::{Err, Ok};

pub use inventory;

pub use self::argument::{probe, probe_type};
pub use self::questions::{Returned, Sound, Suspect, Vet};
pub use self::returns::{HandlerError, HandlerResult};
pub use self::run::{Ended, NotSend, Run, WantsBody, enter};
pub use crate::flow::Repeat;
pub use crate::identity::key_type::{KeyType, TypeOf, TypedKey};
pub use crate::identity::{Call, Handler, Registration, Replays, Strategy, VersionPart, fields};
pub use crate::replay::{Likeness, Replay};
#[cfg(feature = "sql-checks")]
pub use crate::staged::{Counts, Piece, Statement, owned, stage};
