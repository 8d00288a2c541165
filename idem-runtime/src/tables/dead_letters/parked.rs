//! Parking a message, and what an operator does with it then.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::filter::Filter;
use super::letter::{Count, DeadLetter, Letter, Postponed, Summary};
use super::retries::{self, Retries};
use super::row::{self, CONTENT, MARKED, NewRow, SUMMARY};
use crate::db::{Db, Sql};
use crate::identity::Scope;
use crate::{Backend, Result};

/// The dead letters of a store. A scoped store reaches only those of its own scope, and a store with
/// no scope reaches all.
pub struct DeadLetters<'a, DB: Backend> {
    pub(crate) db: &'a Db<DB>,
    pub(crate) scope: &'a Arc<Scope>,
}

impl<DB: Backend> fmt::Debug for DeadLetters<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetters").finish_non_exhaustive()
    }
}

#[allow(
    clippy::missing_errors_doc,
    reason = "each fails only if the database does, or the scope is blank"
)]
impl<'a, DB: Backend> DeadLetters<'a, DB> {
    /// Commits a message durably, after which it may be acked, and returns its id. `error` is cut
    /// off at 64 KiB.
    pub async fn park(
        &self,
        consumer: &str,
        letter: Letter,
        error: &str,
        attempts: u32,
    ) -> Result<Uuid> {
        // In order within a process, so that the letters of one key run again as they came.
        let id = Uuid::now_v7();
        let row = NewRow {
            id,
            letter,
            error: error.to_owned(),
            attempts,
            postponed_for: None,
        };
        let consumer = row::stored_name(consumer, self.scope.checked()?);
        self.db
            .write(&row::inserts(self.db, &consumer, vec![row]).await?)
            .await?;
        Ok(id)
    }

    /// At most `limit` dead letters, oldest first, of one consumer or of all. For the next page, pass
    /// the last id as `after`.
    pub async fn list(
        &self,
        consumer: Option<&str>,
        after: Option<Uuid>,
        limit: u32,
    ) -> Result<Vec<Summary>> {
        let filter = consumer
            .into_iter()
            .fold(Filter::default(), Filter::consumer);
        self.find(&after.into_iter().fold(filter, Filter::after), limit)
            .await
    }

    /// The oldest `limit` dead letters that `filter` chooses.
    pub async fn find(&self, filter: &Filter, limit: u32) -> Result<Vec<Summary>> {
        let select = self.select(SUMMARY, filter, &format!("ORDER BY id LIMIT {limit}"))?;
        self.db.read(select).await?.map(row::summary)
    }

    /// How many dead letters `filter` chooses.
    pub async fn count(&self, filter: &Filter) -> Result<u64> {
        let reply = self.db.read(self.select("count(*)", filter, "")?).await?;
        Ok(reply.row()?.get::<i64>(0)?.unsigned_abs())
    }

    /// One dead letter, with its content.
    pub async fn get(&self, id: Uuid) -> Result<Option<DeadLetter>> {
        let select = self.select(&format!("{SUMMARY}, {CONTENT}"), &one(id), "")?;
        let Some(row) = self.db.read(select).await?.rows.pop() else {
            return Ok(None);
        };
        row::dead_letter(self.db, row).await.map(Some)
    }

    /// How many dead letters each consumer has, in the order of their names.
    pub async fn counts(&self) -> Result<Vec<Count>> {
        let columns = "consumer, count(*), count(retry_at)";
        let select = self.select(
            columns,
            &Filter::default(),
            "GROUP BY consumer ORDER BY consumer",
        )?;
        self.db.read(select).await?.map(|row| {
            Ok(Count {
                consumer: row.get(0)?,
                parked: row.get::<i64>(1)?.unsigned_abs(),
                marked: row.get::<i64>(2)?.unsigned_abs(),
            })
        })
    }

    /// How many messages each consumer has postponed, in the order of their names. They wait for a
    /// retry, and are no dead letters.
    pub async fn postponed(&self) -> Result<Vec<Postponed>> {
        retries::count_postponed(self.db, self.scope.checked()?).await
    }

    /// Marks a dead letter for another run, and returns whether it exists.
    pub async fn mark(&self, id: Uuid) -> Result<bool> {
        Ok(self.mark_where(&one(id)).await? > 0)
    }

    /// Marks all of a consumer's dead letters for another run, and returns how many there are.
    pub async fn mark_all(&self, consumer: &str) -> Result<u64> {
        self.mark_where(&Filter::default().consumer(consumer)).await
    }

    /// Marks the dead letters that `filter` chooses, in one transaction, and returns how many.
    pub async fn mark_where(&self, filter: &Filter) -> Result<u64> {
        // The attempts of a letter that a program of format 1 let rest are still negative.
        let update = format!(
            "UPDATE idem_dead_letters SET retry_at = {MARKED}, \
             attempts = CASE WHEN attempts < 0 THEN -1 - attempts ELSE attempts END"
        );
        let update = filter.statement::<DB>(self.scope.checked()?, &update, None, "");
        let changed = self.db.write(&[update]).await?.affected;
        // MySQL may leave out the rows that were marked already.
        Ok(changed.max(self.count(filter).await?))
    }

    /// Takes at most `limit` of a consumer's marked letters, oldest first, and hides them from other
    /// callers for `lease`. After running one, [`remove`](Self::remove) it or
    /// [`record_failure`](Self::record_failure).
    pub async fn take_marked(
        &self,
        consumer: &str,
        limit: u32,
        lease: Duration,
    ) -> Result<Vec<DeadLetter>> {
        let taken = self
            .retries(consumer)?
            .take_where(Some("attempts >= 0"), limit, lease)
            .await?;
        Ok(taken.into_iter().map(|due| due.dead).collect())
    }

    /// Lets a letter that was taken rest again, with its new error, unless it was marked anew.
    pub async fn record_failure(&self, id: Uuid, error: &str) -> Result<()> {
        let update = format!(
            "UPDATE idem_dead_letters SET error = ?, attempts = attempts + 1, \
             retry_at = CASE WHEN retry_at = {MARKED} THEN retry_at END"
        );
        let error = Some(row::storable_error(error));
        let update = one(id).statement::<DB>(self.scope.checked()?, &update, error, "");
        self.db.write(&[update]).await.map(drop)
    }

    /// Deletes a dead letter for good, and returns whether it existed.
    pub async fn remove(&self, id: Uuid) -> Result<bool> {
        Ok(self.remove_where(&one(id)).await? > 0)
    }

    /// Deletes the dead letters that `filter` chooses, in one transaction, and returns how many.
    pub async fn remove_where(&self, filter: &Filter) -> Result<u64> {
        let delete = filter.statement::<DB>(
            self.scope.checked()?,
            "DELETE FROM idem_dead_letters",
            None,
            "",
        );
        Ok(self.db.write(&[delete]).await?.affected)
    }

    /// The messages that wait here for `consumer` to run them.
    pub fn retries(&self, consumer: &str) -> Result<Retries<'a, DB>> {
        let consumer = row::stored_name(consumer, self.scope.checked()?);
        Ok(Retries {
            db: self.db,
            consumer,
        })
    }

    fn select(&self, columns: &str, filter: &Filter, end: &str) -> Result<Sql> {
        let start = format!("SELECT {columns} FROM idem_dead_letters");
        Ok(filter.statement::<DB>(self.scope.checked()?, &start, None, end))
    }
}

fn one(id: Uuid) -> Filter {
    Filter::default().ids([id])
}
