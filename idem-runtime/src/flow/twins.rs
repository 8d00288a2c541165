//! Keeps a cancelled commit of a savepoint from undoing earlier writes, on PostgreSQL.
//!
//! sqlx names savepoints by their depth, and leaves one in place after rolling back to it. If a
//! later one's `commit()` is dropped once sent, sqlx rolls back to that name again, and so reaches
//! the old one. A *twin* of the same name, made after the writes between them, takes that blow.

use crate::Backend;
use crate::db::{Connection, Kind};

/// How many may pile up. Each is a subtransaction on the server.
const MOST: u8 = 16;

#[derive(Clone, Copy, Default)]
pub(super) struct Twins {
    lingers: bool,
    /// Whether there are writes to protect, and the connection is ready for a statement.
    is_due: bool,
    made: u8,
    /// Whether the body cannot have released the last, or made a savepoint of its own after it.
    owns_last: bool,
}

impl Twins {
    /// A savepoint may have been rolled back.
    pub(super) fn may_linger(&mut self) {
        (self.lingers, self.is_due) = (true, false);
    }

    /// A statement of which idem knows was sent, or has `succeeded`.
    pub(super) fn note_statement(&mut self, succeeded: bool) {
        self.is_due = self.lingers && succeeded;
    }

    /// The body makes or ends savepoints by hand.
    pub(super) fn note_own_savepoint(&mut self) {
        self.owns_last = false;
    }

    /// The body is about to get the connection: inside a new savepoint, or `bare`, to do as it likes.
    pub(super) fn protect<DB: Backend>(&mut self, connection: &mut Connection<DB>, bare: bool) {
        let is_made =
            DB::KIND == Kind::Postgres && self.is_due && (self.made < MOST || self.owns_last);
        if is_made {
            connection.start_twin_savepoint(self.made == MOST);
            self.made = MOST.min(self.made + 1);
        }
        self.owns_last = (self.owns_last || is_made) && !bare;
        self.may_linger();
    }
}
