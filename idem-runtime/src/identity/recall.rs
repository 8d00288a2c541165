//! How the reply to a message reaches the calls that repeat it.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::Digest;

/// An encoded reply, once the table or the body has given one. Equal calls in a group share it.
pub(crate) type SharedReply = Arc<OnceLock<Vec<u8>>>;

/// Where one call finds its reply. Each run of its guard starts afresh, since the last one's
/// transaction rolled back.
pub(crate) type ReplyCell = Arc<Mutex<SharedReply>>;

/// What a call adds to its claim if its handler has `replay`.
pub(crate) struct Recall {
    /// Of the `verify` fields. The claim's own is too short to tell whose reply this is.
    pub(crate) fingerprint: Digest,
    pub(crate) cell: ReplyCell,
}

/// Makes known to `Store::open` that some handler has `replay`.
pub struct Replays;

inventory::collect!(Replays);

pub(crate) fn program_replays() -> bool {
    inventory::iter::<Replays>().next().is_some()
}
