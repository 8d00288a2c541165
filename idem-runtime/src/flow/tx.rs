//! The transaction as a handler's body sees it.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sqlx::{Connection, Transaction};

use super::flush::Mark;
use super::own_savepoints::OwnSavepoints;
use super::twins::Twins;
use super::{Ambient, Buffer, Group, Work};
use crate::store::Objects;
use crate::{Backend, Error, ErrorKind, Result, Store};

/// A handler's transaction, which idem commits when the body returns `Ok`.
///
/// `&mut *tx` is a sqlx executor, and can be passed to another handler to run it inside this
/// transaction. `&mut **tx` is the connection, for code that needs one; idem cannot see what is sent
/// that way, so in a batch such a handler runs alone.
pub struct Tx<DB: Backend> {
    pub(crate) work: Box<Work<DB>>,
    pub(crate) store: Arc<Store<DB>>,
    /// The handler whose body is running, which changes while a nested one runs.
    pub(crate) ambient: Ambient,
    /// Set if the transaction is a group's.
    pub(crate) group: Option<Arc<Group>>,
    /// Why the transaction must not commit, whatever the body returns.
    pub(crate) spoiled: Option<Error>,
    /// Whether a query failed or the body had the bare connection. The transaction may then have
    /// failed or ended, or an error may have been caught under a savepoint.
    pub(crate) in_doubt: bool,
    /// Whether the body has sent anything, and so may have changed the transaction.
    pub(super) has_sent: bool,
    /// How much of the buffer is that of earlier bodies in the group.
    pub(super) inherited: usize,
    pub(super) start: Mark,
    /// Read for a lone call, where the fence cannot refuse a commit.
    pub(super) objects: Option<Arc<Objects>>,
    pub(super) twins: Twins,
    pub(super) own_savepoints: OwnSavepoints,
}

impl<DB: Backend> Tx<DB> {
    pub(crate) fn new(
        mut work: Box<Work<DB>>,
        store: &Arc<Store<DB>>,
        ambient: Ambient,
        group: Option<Arc<Group>>,
    ) -> Self {
        if let Some(observer) = store.observer.clone() {
            let handler = ambient.handler();
            work.queue(move |_| observer.flushing(handler));
        }
        Self {
            inherited: work.buffered(),
            start: work.mark(),
            has_sent: false,
            work,
            store: Arc::clone(store),
            ambient,
            group,
            spoiled: None,
            in_doubt: false,
            objects: None,
            twins: Twins::default(),
            own_savepoints: OwnSavepoints::default(),
        }
    }

    /// Opens a savepoint. Dropping it undoes its writes, and committing it keeps them for the
    /// handler's own commit.
    ///
    /// # Errors
    ///
    /// If the handler's transaction has already failed or ended.
    pub async fn begin(&mut self) -> sqlx::Result<Transaction<'_, DB>> {
        // sqlx answers a refused SAVEPOINT by rolling back the transaction around it.
        self.check_usable().await?;
        self.write_buffer().await?;
        self.twins.note_statement(true);
        let activity = Arc::clone(self.work.transaction.activity());
        activity
            .watch(Connection::begin(self.hand_out(false)))
            .await
    }

    /// The connection, on which idem sees nothing. It is `bare` unless a savepoint is opened at once.
    fn hand_out(&mut self, bare: bool) -> &mut DB::Connection {
        self.raise_fence();
        if self.group.is_some() {
            self.stop_sharing("it uses the bare connection, where idem cannot see what it sets");
            // A COMMIT there would keep the claims of bodies that have not run.
            while !self.work.transaction.refuses_commits() && self.work.transaction.depth() > 0 {
                self.work.transaction.start_rollback();
            }
        } else if self.work.buffered() > 0 {
            let message = format!(
                "`{}` took the bare connection with rows staged, so its statements would miss them; call \
                 `tx.flush().await?` first, or use `&mut *tx`",
                self.ambient.handler()
            );
            self.spoiled
                .get_or_insert(Error::new(ErrorKind::Misuse, message));
        }
        (self.in_doubt, self.has_sent) = (true, true);
        self.work.transaction.unseen = true;
        self.twins.protect(&mut self.work.transaction, bare);
        self.work.transaction.raw_mut().0
    }

    /// To be called before anything that could end the transaction, or make a savepoint. The
    /// handler's later transactions begin with their fence.
    pub(super) fn raise_fence(&mut self) {
        if self.work.transaction.is_unfenced() {
            self.ambient.attempt().message.state.needed_fence();
            if let Err(error) = self.work.transaction.start_fence() {
                self.spoiled.get_or_insert(error);
            }
        }
    }

    /// Writes the rows that are staged in this transaction. Any statement on `tx` does
    /// that first, and so does the commit; call it before you take the bare connection or an outbound key.
    ///
    /// # Errors
    ///
    /// If the database rejects a row. The handler then fails, whatever its body returns.
    pub async fn flush(&mut self) -> sqlx::Result<()> {
        Ok(self.write_buffer().await?)
    }

    pub(super) async fn write_buffer(&mut self) -> Result<()> {
        if self.work.buffered() > 0 {
            self.check_not_ended()?;
            (self.has_sent, self.inherited) = (true, 0);
            self.twins.note_statement(false);
            self.work.flush().await?;
            self.twins.note_statement(true);
            self.ambient.attempt().note_unflushed(false);
        }
        self.work.unwritten.clone().map_or(Ok(()), Err)
    }

    /// The buffer, for a write that is about to be put in it.
    pub(crate) fn buffer(
        &mut self,
        new: impl FnOnce() -> Box<dyn Buffer<DB>>,
    ) -> &mut dyn Buffer<DB> {
        self.ambient.attempt().note_unflushed(true);
        self.work.buffer(new)
    }

    /// The buffer for rows of one kind that wait for the commit, and go if this body fails.
    pub(crate) fn deferred<B: Buffer<DB> + Default>(&mut self) -> &mut B {
        self.work.deferred()
    }

    /// In a group, refuses a statement that would reach the other bodies.
    pub(crate) fn check_shareable(&mut self, sql: &str) -> Result<()> {
        if self
            .group
            .as_ref()
            .is_some_and(|group| group.cannot_share::<DB>(sql))
        {
            return Err(self.stop_sharing(
                "it sets something, or uses a constraint, that lasts until the commit",
            ));
        }
        Ok(())
    }

    /// Rolls back between two statements, without waiting.
    pub(super) fn abort(mut self) {
        self.work.transaction.unseen = false;
    }

    /// Fails the group, so that this call runs again alone. The error is for its body.
    pub(super) fn leave_group(&mut self) -> Error {
        let message = "this call cannot share a transaction, and runs again outside its group";
        self.spoiled
            .insert(Error::new(ErrorKind::Busy, message))
            .clone()
    }

    /// The same, for what the handler's other calls will probably do too.
    pub(super) fn stop_sharing(&mut self, why: &str) -> Error {
        let message = &self.ambient.attempt().message;
        tracing::debug!(handler = message.handler.name, why, "runs alone in batches");
        message.state.group_size.cannot_share();
        self.leave_group()
    }

    /// Refuses a transaction that further work must not be added to.
    pub(crate) async fn check_usable(&mut self) -> Result<()> {
        self.check_not_ended()?;
        if self.in_doubt {
            Box::pin(self.work.transaction.check_alive()).await?;
        }
        Ok(())
    }

    pub(super) fn check_not_ended(&self) -> Result<()> {
        if self.work.transaction.depth() > 0 {
            return Ok(());
        }
        let message = "the handler's transaction ended when a nested `begin()` failed; return that error with `?`";
        Err(Error::new(ErrorKind::TransactionLost, message))
    }

    pub(super) fn check_unspoiled(&self) -> Result<()> {
        let why = self.spoiled.as_ref().or(self.work.unwritten.as_ref());
        why.cloned().map_or(Ok(()), Err)
    }

    /// Refuses a transaction that the body did not leave as it found it, at `depth`.
    pub(crate) async fn check_intact(&mut self, depth: usize) -> Result<()> {
        self.check_unspoiled()?;
        if self.in_doubt && self.work.transaction.settled_depth().await? != depth {
            let message = "the handler returned `Ok` with a nested transaction still open, or after its own had \
                           ended; commit or drop what `begin()` returns, and return SQL errors with `?`";
            return Err(Error::new(ErrorKind::TransactionLost, message));
        }
        Ok(())
    }
}

impl<DB: Backend> Deref for Tx<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        self.work.transaction.raw()
    }
}

impl<DB: Backend> DerefMut for Tx<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        self.hand_out(true)
    }
}

impl<DB: Backend> fmt::Debug for Tx<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tx")
            .field("handler", &self.ambient.handler())
            .finish_non_exhaustive()
    }
}
