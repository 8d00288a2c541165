//! Keeps a cancelled commit of a savepoint from undoing earlier writes, on PostgreSQL.
//!
//! sqlx names savepoints by their depth, and leaves one in place after rolling back to it. If a
//! later one's `commit()` is dropped once sent, sqlx rolls back to that name again, and so reaches
//! the old one. A *twin* of the same name, made after the writes between them, takes that blow.

use crate::Backend;
use crate::db::{Connection, Kind};

/// Past this many, a new twin replaces the last, so that savepoints do not pile up. Replacing also
/// releases any savepoint that the body made by hand meanwhile, which is why it is not the rule.
const MOST: u8 = 16;

#[derive(Clone, Copy, Default)]
pub(super) struct Twins {
    lingers: bool,
    /// Whether there are writes to protect, and the connection is ready for a statement.
    is_due: bool,
    made: u8,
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

    /// The body is about to get the connection, on which it can open a savepoint.
    pub(super) fn protect<DB: Backend>(&mut self, connection: &mut Connection<DB>) {
        if DB::KIND == Kind::Postgres && self.is_due {
            connection.start_twin_savepoint(self.made == MOST);
            self.made = MOST.min(self.made + 1);
        }
        self.may_linger();
    }
}
