//! What makes a message the same message: handlers, fields, keys and digests. No database.

mod call;
mod canonical;
mod content;
pub(crate) mod digest;
pub mod fields;
mod handler;
mod implementor;
pub(crate) mod key_type;
mod message;
mod placeholder;
mod recall;
mod shared;
mod stable_key;
mod time;
mod version;
mod version_field;

pub use self::call::Call;
pub(crate) use self::call::usable;
pub(crate) use self::digest::{Digest, Fingerprint, InvalidKey, Scope};
pub(crate) use self::handler::linked_handlers;
pub use self::handler::{Handler, Registration, Strategy};
pub(crate) use self::message::{Advance, Claim, Guard, Identity, Quoted};
pub use self::placeholder::looks_unset;
pub(crate) use self::placeholder::refuse_placeholder;
pub use self::recall::Replays;
pub(crate) use self::recall::{Recall, ReplyCell, SharedReply, program_replays};
pub use self::stable_key::StableKey;
pub(crate) use self::version::Version;
pub use self::version_field::VersionPart;
