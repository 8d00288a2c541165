//! Writing an attempt's records before its body, and removing them with its commit.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::Work;
use super::attempt::{Attempt, Ledger, Record, Row};
use crate::db::{Connection, Database, Db, Sql, in_background};
use crate::identity::Guard;
use crate::store::Message;
use crate::tables::{attempts, callers, handlers};
use crate::{Backend, Result, Store};

/// How long a run waits for a record beside its own transaction, which may be in the way.
const BESIDE_WAIT: Duration = Duration::from_secs(1);

/// The run's own hold on its attempt. Dropping it ends the run as a failure.
pub(super) struct Recorder<DB: Backend> {
    pub(super) attempt: Arc<Attempt>,
    store: Arc<Store<DB>>,
}

/// The test kit records every run, so that no delivery is spent on finding out.
pub(super) fn calls_out<DB: Backend>(store: &Store<DB>, message: &Message) -> bool {
    message.state.calls_out() || store.observer.is_some()
}

impl<DB: Backend> Recorder<DB> {
    pub(super) fn new(store: &Arc<Store<DB>>, message: &Arc<Message>, is_alone: bool) -> Self {
        let ledger = is_alone.then(|| Arc::clone(&store.db) as _);
        let attempt = Arc::new(Attempt::new(message, store.observer.clone(), ledger));
        Self {
            attempt,
            store: Arc::clone(store),
        }
    }

    pub(super) async fn record(&self) -> Result<()> {
        write(&self.store.db, &self.attempt, &self.attempt.message).await
    }

    /// Has the records go with the commit. Any that the transaction cannot reach stay for [`Self::resolve`].
    pub(super) fn queue_removal(&self, work: &mut Work<DB>) {
        if self.attempt.progress.lock().records.is_empty() {
            return;
        }
        let attempt = Arc::clone(&self.attempt);
        work.queue(move |connection| Box::pin(async move { remove(&attempt, connection).await }));
    }

    /// Ends the run of a message that has now committed, in this run or an earlier one.
    pub(super) async fn resolve(self) {
        let statements = self.close(true);
        if !statements.is_empty() {
            tidy_up(&self.store.db, &statements).await;
        }
    }

    /// Ends a run that was refused a key. The future tells other processes.
    pub(super) fn learn(self) -> impl Future<Output = ()> + Send + 'static {
        let mut statements = self.close(false);
        for message in &self.attempt.progress.lock().unrecorded {
            statements.extend(learn_of::<DB>(message));
        }
        async move { tidy_up(&self.store.db, &statements).await }
    }

    /// Returns what is left to do in the table.
    fn close(&self, committed: bool) -> Vec<Sql> {
        let mut progress = self.attempt.progress.lock();
        progress.is_closed = true;
        let mut statements = Vec::new();
        for (_, record) in mem::take(&mut progress.records) {
            let is_done = committed && record.is_flushed;
            if !is_done {
                statements.extend(record.missing_row::<DB>());
                statements.extend(
                    record
                        .removals::<DB>(&self.attempt, committed)
                        .into_iter()
                        .map(Sql::new),
                );
            }
        }
        statements
    }
}

impl<DB: Backend> Drop for Recorder<DB> {
    fn drop(&mut self) {
        let statements = self.close(false);
        if !statements.is_empty() {
            let db = Arc::clone(&self.store.db);
            in_background(async move { tidy_up(&db, &statements).await });
        }
    }
}

impl Record {
    /// The row of a nested message that took a key without one.
    fn missing_row<DB: Backend>(&self) -> Option<Sql> {
        (self.took_a_key && self.row != Row::Written).then(|| {
            Sql::new(attempts::insert::<DB>(
                &self.message,
                self.run,
                self.started.elapsed(),
            ))
        })
    }

    /// What is needless once the run has ended.
    fn removals<DB: Backend>(&self, attempt: &Attempt, committed: bool) -> Vec<String> {
        let sure = committed && Arc::ptr_eq(&self.message, &attempt.message);
        let is_guarded = !matches!(self.message.guard, Guard::None);
        // A run that seems to have failed may have committed, so a row written late is checked too.
        let resolves = if is_guarded {
            committed || self.row != Row::Written
        } else {
            committed && self.took_a_key
        };
        let is_unused = !self.took_a_key && self.row != Row::Absent && !(sure && is_guarded);
        let removals = [
            is_unused.then(|| attempts::delete_run::<DB>(&self.message, self.run)),
            resolves.then(|| attempts::resolve::<DB>(&self.message, sure)),
        ];
        removals.into_iter().flatten().collect()
    }
}

/// Commits a run's row, and learns the age of the message's oldest.
async fn write<DB: Backend>(db: &Db<DB>, attempt: &Attempt, message: &Arc<Message>) -> Result<()> {
    let insert = {
        let mut progress = attempt.progress.lock();
        let record = progress.record_of(message);
        record.row = Row::Unknown;
        attempts::insert::<DB>(message, record.run, record.started.elapsed())
    };
    let script = Sql::new(format!("{insert}; {}", attempts::age::<DB>(message)));
    let age = attempts::read_age(&Box::pin(db.write(&[script])).await?)?;
    let mut progress = attempt.progress.lock();
    let record = progress.record_of(message);
    (record.row, record.age) = (Row::Written, Some(age));
    Ok(())
}

/// False if the database has no room for it now.
async fn write_beside<DB: Backend>(
    db: &Db<DB>,
    attempt: &Attempt,
    message: &Arc<Message>,
) -> Result<bool> {
    if !db.has_room() {
        return Ok(false);
    }
    let written = timeout(BESIDE_WAIT, write(db, attempt, message)).await;
    Ok(written.ok().transpose()?.is_some())
}

impl<DB: Backend> Ledger for Database<DB> {
    fn catch_up<'a>(
        self: Arc<Self>,
        attempt: &'a Attempt,
        message: &'a Arc<Message>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if write_beside(&self, attempt, message).await? {
                let _ = timeout(BESIDE_WAIT, tidy_up(&self, &learn_of::<DB>(message))).await;
            }
            Ok(())
        })
    }
}

/// Has every later run of a message's handler recorded. The statements tell other processes.
fn learn_of<DB: Backend>(message: &Message) -> [Sql; 2] {
    message.state.asked_for_a_key();
    [
        callers::insert::<DB>(message.handler),
        handlers::mark_calling_out(message.handler),
    ]
}

/// Readies a nested handler to call out. Its row is written beside the transaction if the database
/// has room for that, and otherwise when the run ends. Until then the outermost record stands in.
pub(super) async fn record_nested<DB: Backend>(
    store: &Store<DB>,
    attempt: &Attempt,
    message: &Arc<Message>,
    connection: &mut Connection<DB>,
) -> Result<()> {
    if !calls_out(store, message) || !attempt.is_recorded() {
        return Ok(());
    }
    if write_beside(&store.db, attempt, message).await? {
        return Ok(());
    }
    let age = attempts::read_age(&connection.script(&attempts::age::<DB>(message)).await?)?;
    attempt.progress.lock().record_of(message).age = Some(age);
    Ok(())
}

async fn remove<DB: Backend>(attempt: &Attempt, connection: &mut Connection<DB>) -> Result<()> {
    let records: Vec<Record> = attempt.progress.lock().records.values().cloned().collect();
    for record in records {
        if let Some(insert) = record.missing_row::<DB>() {
            connection.run(insert).await?;
        }
        let mut is_flushed = record.row == Row::Absent;
        for statement in record.removals::<DB>(attempt, true) {
            is_flushed |= attempts::tidy(connection, &statement).await?;
        }
        attempt
            .progress
            .lock()
            .record_of(&record.message)
            .is_flushed = is_flushed;
    }
    Ok(())
}

/// The message's own fate is settled, so a failure here must not change it.
async fn tidy_up<DB: Backend>(db: &Db<DB>, statements: &[Sql]) {
    if let Err(error) = Box::pin(db.write(statements)).await {
        tracing::warn!(%error, "could not update the record of an outbound attempt");
    }
}
