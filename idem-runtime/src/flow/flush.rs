//! The step before the commit, which writes what bodies have queued. Features plug in here.

use futures_util::future::BoxFuture;

use crate::db::{Connection, Transaction};
use crate::{Backend, Result};

type Queued<DB> = Box<dyn FnOnce(&mut Connection<DB>) -> BoxFuture<'_, Result<()>> + Send + Sync>;

/// A transaction, and what is queued for its flush. A group's bodies have it in turn.
pub(crate) struct Work<DB: Backend> {
    pub(crate) transaction: Transaction<DB>,
    pub(super) queued: Vec<Queued<DB>>,
}

impl<DB: Backend> Work<DB> {
    pub(super) fn new(transaction: Transaction<DB>) -> Self {
        Self {
            transaction,
            queued: Vec::new(),
        }
    }

    /// Has `write` run in the flush, unless a nested body that is running now fails.
    pub(crate) fn queue(
        &mut self,
        write: impl FnOnce(&mut Connection<DB>) -> BoxFuture<'_, Result<()>> + Send + Sync + 'static,
    ) {
        self.queued.push(Box::new(write));
    }

    /// Flushes, proves that the transaction is the one that the guards ran in, and commits it.
    pub(crate) async fn commit(mut self) -> Result<()> {
        for write in self.queued {
            write(&mut self.transaction).await?;
        }
        self.transaction.commit().await
    }
}
