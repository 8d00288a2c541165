//! The transaction as a handler's body sees it.

mod ending;
mod executor;

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sqlx::{Connection, Transaction};

use crate::call::Identity;
use crate::lease::Lease;
use crate::{Ambient, Backend, Error, ErrorKind, OutboundKey, StableKey, Step, Store};

/// A handler's transaction, which idem commits when the body returns `Ok`.
///
/// `&mut *tx` is a sqlx executor, and can be passed to another handler to run it inside this
/// transaction. `&mut **tx` is the connection, for code that needs one; idem cannot see what is sent
/// that way, so in a PostgreSQL batch it costs a round trip to check.
pub struct Tx<DB: Backend> {
    pub(crate) lease: Lease<DB>,
    pub(crate) store: Store<DB>,
    /// The handler whose body is running, which changes while a nested one runs.
    pub(crate) ambient: Ambient,
    /// The messages whose guards ran together, if the transaction is a group's.
    pub(crate) group: Option<Arc<[Arc<Identity>]>>,
    /// Why the transaction must not commit, whatever the body returns.
    pub(crate) spoiled: Option<Error>,
    /// Whether a query failed or the body had the bare connection. The transaction may then have
    /// failed or ended, or an error may have been caught under a savepoint.
    pub(crate) in_doubt: bool,
}

impl<DB: Backend> Tx<DB> {
    pub(crate) fn new(lease: Lease<DB>, store: Store<DB>, ambient: Ambient) -> Self {
        Self {
            lease,
            store,
            ambient,
            group: None,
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

    /// The idempotency key for one outbound call: a UUID that is the same on every delivery of this
    /// message, and different for every step.
    ///
    /// A step is a label, such as `"charge"`, or a tuple, such as `("refund", line.id)`.
    ///
    /// # Errors
    ///
    /// If this run already took the step, if a part of it is blank, or if the message was first
    /// tried longer ago than the handler's `outbound_window`. Make no call then.
    pub fn outbound_key(&self, step: impl Step) -> Result<OutboundKey, Error> {
        self.ambient.take_once(&step, None)
    }

    /// Like [`outbound_key`](Self::outbound_key), but the key is `id` itself, for services that
    /// already send a message's id as its key.
    ///
    /// # Errors
    ///
    /// As for `outbound_key`; and if `id` is absent or blank.
    pub fn outbound_key_as(
        &self,
        step: impl Step,
        id: &(impl StableKey + ?Sized),
    ) -> Result<OutboundKey, Error> {
        let key = OutboundKey::given(id)?;
        #[cfg(feature = "testing")]
        self.ambient
            .show_to_probe(key.as_str(), format_args!("`outbound_key_as`"));
        self.ambient.take_once(&step, Some(key))
    }

    /// Refuses a transaction that further work must not be added to.
    pub(crate) async fn check_usable(&mut self) -> Result<(), Error> {
        self.check_not_ended()?;
        if self.in_doubt {
            self.lease.check_alive().await?;
        }
        Ok(())
    }

    fn check_not_ended(&self) -> Result<(), Error> {
        if self.lease.depth() > 0 {
            return Ok(());
        }
        let message = "the handler's transaction ended when a nested `begin()` failed; return that error with `?`";
        Err(Error::new(ErrorKind::TransactionLost, message))
    }

    /// Refuses a transaction that the body did not leave as it found it, at `depth`.
    pub(crate) async fn check_intact(&mut self, depth: usize) -> Result<(), Error> {
        if let Some(error) = &self.spoiled {
            return Err(error.clone());
        }
        if self.in_doubt && self.lease.settled_depth().await? != depth {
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
        self.lease.connection()
    }
}

impl<DB: Backend> DerefMut for Tx<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        self.in_doubt = true;
        self.lease.connection_mut()
    }
}

impl<DB: Backend> fmt::Debug for Tx<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tx")
            .field("handler", &self.ambient.handler())
            .finish_non_exhaustive()
    }
}
