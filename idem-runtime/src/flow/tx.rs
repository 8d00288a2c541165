//! The transaction as a handler's body sees it.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sqlx::{Connection, Transaction};

use super::{Ambient, Work};
use crate::store::Message;
use crate::{Backend, Error, ErrorKind, Result, Store};

/// A handler's transaction, which idem commits when the body returns `Ok`.
///
/// `&mut *tx` is a sqlx executor, and can be passed to another handler to run it inside this
/// transaction. `&mut **tx` is the connection, for code that needs one; idem cannot see what is sent
/// that way, so in a PostgreSQL batch it costs a round trip to check.
pub struct Tx<DB: Backend> {
    pub(crate) work: Work<DB>,
    pub(crate) store: Store<DB>,
    /// The handler whose body is running, which changes while a nested one runs.
    pub(crate) ambient: Ambient,
    /// The messages whose guards ran together, if the transaction is a group's.
    pub(crate) group: Option<Arc<[Arc<Message>]>>,
    /// Why the transaction must not commit, whatever the body returns.
    pub(crate) spoiled: Option<Error>,
    /// Whether a query failed or the body had the bare connection. The transaction may then have
    /// failed or ended, or an error may have been caught under a savepoint.
    pub(crate) in_doubt: bool,
}

impl<DB: Backend> Tx<DB> {
    pub(crate) fn new(
        mut work: Work<DB>,
        store: &Store<DB>,
        ambient: Ambient,
        group: Option<Arc<[Arc<Message>]>>,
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
        Connection::begin(&mut **self).await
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
        self.in_doubt = true;
        self.work.transaction.unseen = true;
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
