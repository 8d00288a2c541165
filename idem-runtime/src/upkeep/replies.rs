//! Whether there are replies to look after.

use crate::identity::program_replays;
use crate::tables::replies;
use crate::{Backend, ErrorKind, Result, Store};

/// A program that stores none may run on a database without their table, or as a role that was
/// never granted it. What it then leaves behind answers no call, and goes with another's prune.
pub(super) async fn are_in_reach<DB: Backend>(store: &Store<DB>) -> Result<bool> {
    if program_replays() {
        return Ok(true);
    }
    if !store.has("replies").await? {
        return Ok(false);
    }
    match replies::check_access(&store.db).await {
        Err(error) if error.kind() == ErrorKind::Database => {
            tracing::info!(%error, "leaving `idem_replies` alone, since this role may not read it");
            Ok(false)
        }
        checked => checked.map(|()| true),
    }
}
