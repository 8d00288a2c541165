//! The step before the commit, which writes what bodies have queued. Features plug in here.

use std::any::Any;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::db::{Connection, Transaction};
use crate::{Backend, Error, ErrorKind, Result};

type Queued<DB> = Box<dyn FnOnce(&mut Connection<DB>) -> BoxFuture<'_, Result<()>> + Send + Sync>;

/// Writes that later statements must see, and so go out before the next one.
pub(crate) trait Buffer<DB: Backend>: Any + Send {
    fn len(&self) -> usize;
    fn truncate(&mut self, len: usize);
    /// Whether it holds so much that it should not wait for more.
    fn is_full(&self) -> bool;
    /// Empties it.
    fn write<'c>(&mut self, connection: &'c mut Connection<DB>) -> BoxFuture<'c, Result<()>>;
}

/// A transaction, and what is queued for its flush. A group's bodies have it in turn.
pub(crate) struct Work<DB: Backend> {
    pub(crate) transaction: Transaction<DB>,
    /// The mutex only makes it `Sync`.
    buffer: Mutex<Option<Box<dyn Buffer<DB>>>>,
    /// Set from the start of the buffer's write until it has succeeded.
    pub(super) unwritten: Option<Error>,
    pub(super) queued: Vec<Queued<DB>>,
}

impl<DB: Backend> Work<DB> {
    pub(super) fn new(transaction: Transaction<DB>) -> Self {
        Self {
            transaction,
            buffer: Mutex::default(),
            unwritten: None,
            queued: Vec::new(),
        }
    }

    /// Has `write` run just before the commit, unless a nested body that is running now fails.
    pub(crate) fn queue(
        &mut self,
        write: impl FnOnce(&mut Connection<DB>) -> BoxFuture<'_, Result<()>> + Send + Sync + 'static,
    ) {
        self.queued.push(Box::new(write));
    }

    pub(super) fn buffer(
        &mut self,
        new: impl FnOnce() -> Box<dyn Buffer<DB>>,
    ) -> &mut dyn Buffer<DB> {
        &mut **self.buffer.get_mut().get_or_insert_with(new)
    }

    pub(super) fn buffered(&mut self) -> usize {
        self.buffer
            .get_mut()
            .as_ref()
            .map_or(0, |buffer| buffer.len())
    }

    pub(super) fn keep_buffered(&mut self, len: usize) {
        if let Some(buffer) = self.buffer.get_mut() {
            buffer.truncate(len);
        }
    }

    pub(crate) fn is_full(&mut self) -> bool {
        self.buffer
            .get_mut()
            .as_ref()
            .is_some_and(|buffer| buffer.is_full())
    }

    /// Writes the buffer. If that fails or is cancelled, every later flush fails, and so the commit.
    pub(crate) async fn flush(&mut self) -> Result<()> {
        if let Some(error) = &self.unwritten {
            return Err(error.clone());
        }
        let Some(buffer) = self
            .buffer
            .get_mut()
            .as_mut()
            .filter(|buffer| buffer.len() > 0)
        else {
            return Ok(());
        };
        let cancelled =
            "a flush of staged rows was cancelled, so the transaction may have only some of them";
        self.unwritten = Some(Error::new(ErrorKind::TransactionLost, cancelled));
        let written = buffer.write(&mut self.transaction).await;
        self.unwritten = written.clone().err();
        written
    }

    /// Flushes, proves that the transaction is the one that the guards ran in, and commits it.
    pub(crate) async fn commit(mut self) -> Result<()> {
        self.flush().await?;
        for write in self.queued {
            write(&mut self.transaction).await?;
        }
        self.transaction.commit().await
    }
}
