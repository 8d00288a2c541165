//! The transaction as a handler's body sees it.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sqlx::{Connection, Transaction};

use super::twins::Twins;
use super::{Ambient, Group, Work};
use crate::{Backend, Error, ErrorKind, Result, Store};

/// A handler's transaction, which idem commits when the body returns `Ok`.
///
/// `&mut *tx` is a sqlx executor, and can be passed to another handler to run it inside this
/// transaction. `&mut **tx` is the connection, for code that needs one; idem cannot see what is sent
/// that way, so in a batch such a handler runs alone.
pub struct Tx<DB: Backend> {
    pub(crate) work: Work<DB>,
    pub(crate) store: Store<DB>,
    /// The handler whose body is running, which changes while a nested one runs.
    pub(crate) ambient: Ambient,
    /// Set if the transaction is a group's.
    pub(crate) group: Option<Arc<Group>>,
    /// Why the transaction must not commit, whatever the body returns.
    pub(crate) spoiled: Option<Error>,
    /// Whether a query failed or the body had the bare connection. The transaction may then have
    /// failed or ended, or an error may have been caught under a savepoint.
    pub(crate) in_doubt: bool,
    pub(super) twins: Twins,
}

impl<DB: Backend> Tx<DB> {
    pub(crate) fn new(
        mut work: Work<DB>,
        store: &Store<DB>,
        ambient: Ambient,
        group: Option<Arc<Group>>,
    ) -> Self {
        if let Some(observer) = store.observer.clone() {
            let handler = ambient.handler();
            work.queue(move |_| observer.flushing(handler));
        }
        Self {
            work,
            store: store.clone(),
            ambient,
            group,
            spoiled: None,
            in_doubt: false,
            twins: Twins::default(),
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
        self.twins.note_statement(true);
        let activity = Arc::clone(self.work.transaction.activity());
        activity.watch(Connection::begin(&mut **self)).await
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
            self.work.transaction.check_alive().await?;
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

    /// Refuses a transaction that the body did not leave as it found it, at `depth`.
    pub(crate) async fn check_intact(&mut self, depth: usize) -> Result<()> {
        if let Some(error) = &self.spoiled {
            return Err(error.clone());
        }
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
        if self.group.is_some() {
            self.stop_sharing("it uses the bare connection, where idem cannot see what it sets");
            // A COMMIT there would keep the claims of bodies that have not run.
            while !self.work.transaction.refuses_commits() && self.work.transaction.depth() > 0 {
                self.work.transaction.start_rollback();
            }
        }
        self.in_doubt = true;
        self.work.transaction.unseen = true;
        self.twins.protect(&mut self.work.transaction);
        self.work.transaction.raw_mut().0
    }
}

impl<DB: Backend> fmt::Debug for Tx<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tx")
            .field("handler", &self.ambient.handler())
            .finish_non_exhaustive()
    }
}
