//! Start-up's checks of the program's handlers, which keep their claims apart and alive.

mod aspect;
mod change;
mod clash;
mod review;
mod successor;
#[cfg(test)]
mod tests;

use self::review::review;
use crate::db::Db;
use crate::identity::Handler;
use crate::tables::handlers::{self, Stored};
use crate::tables::identities::History;
use crate::tables::retentions;
use crate::{Backend, Result};

pub(super) use crate::tables::handlers::find;

/// Checks the program's handlers against the stored ones, stores what is new or changed, and
/// returns all that are stored.
pub(super) async fn register<DB: Backend>(
    db: &Db<DB>,
    program: &[&'static Handler],
) -> Result<Vec<Stored>> {
    let mut history = History::load(db).await?;
    loop {
        let error = match register_after(db, program, &history).await {
            Ok(stored) => return Ok(stored),
            Err(error) => error,
        };
        // Whatever went wrong, it counts only if no other process has registered meanwhile.
        let read = std::mem::replace(&mut history, History::load(db).await?);
        if history.last_id == read.last_id {
            return Err(error);
        }
    }
}

async fn register_after<DB: Backend>(
    db: &Db<DB>,
    program: &[&'static Handler],
    history: &History,
) -> Result<Vec<Stored>> {
    let stored = handlers::load(db).await?;
    let mut writes = history.append(&review(program, &stored, history)?);
    let mut raised = Vec::new();
    for handler in program {
        let before = find(&stored, handler);
        let after = Stored::of(handler, before);
        if before != Some(&after) {
            writes.extend(after.save::<DB>());
            raised.push((after.id, after.retention_secs()));
        }
    }
    if !raised.is_empty() {
        writes.extend(retentions::raise::<DB>(&raised));
    }
    if writes.is_empty() {
        return Ok(stored);
    }
    db.write(&writes).await?;
    // A program on format 1 keeps no history, and may have taken one of the names in the same moment.
    let (history, stored) = (History::load(db).await?, handlers::load(db).await?);
    review(program, &stored, &history).map(|_| stored)
}
