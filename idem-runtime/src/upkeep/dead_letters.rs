//! Messages that a consumer could not handle, kept whole in `idem_dead_letters`.
//!
//! `idem-consumer` parks them and runs those that are marked. [`Store::dead_letters`] is also how a
//! tool of your own lists, marks and removes them.

pub use crate::tables::Header;
pub use crate::tables::crash_marks::CrashMarks;
pub use crate::tables::dead_letters::{
    Change, Count, DeadLetter, DeadLetters, Due, Filter, Letter, Postponed, Retries, Summary,
};
use crate::{Backend, Store};

impl<DB: Backend> Store<DB> {
    /// The messages that consumers have parked in this store.
    #[must_use]
    pub fn dead_letters(&self) -> DeadLetters<'_, DB> {
        let (db, scope) = (&self.db, &self.scope);
        DeadLetters { db, scope }
    }

    /// The marks by which consumers find a message that ends their process.
    #[must_use]
    pub fn crash_marks(&self) -> CrashMarks<'_, DB> {
        CrashMarks {
            db: &self.db,
            scope: self.scope.id(),
        }
    }
}
