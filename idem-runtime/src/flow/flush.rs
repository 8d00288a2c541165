//! The step before the commit, which writes what bodies have queued. Features plug in here.

use std::any::Any;
use std::mem;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::db::{Connection, Transaction};
use crate::{Backend, Error, ErrorKind, Result};

type Queued<DB> = Box<dyn FnOnce(&mut Connection<DB>) -> BoxFuture<'_, Result<()>> + Send + Sync>;

/// Rows that are written together.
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
    /// Writes that later statements must see. The mutexes only make these `Sync`.
    buffer: Mutex<Option<Box<dyn Buffer<DB>>>>,
    deferred: Mutex<Deferred<DB>>,
    /// Set from the start of the buffer's write until it has succeeded.
    pub(super) unwritten: Option<Error>,
    queued: Vec<Queued<DB>>,
}

/// Writes that no statement reads, which wait for the commit.
struct Deferred<DB: Backend> {
    buffers: Vec<Box<dyn Buffer<DB>>>,
    /// For each time that a buffer was handed out: which, and its length then.
    uses: Vec<(usize, usize)>,
}

/// How much was waiting for the commit when a body began.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    uses: usize,
    queued: usize,
}

impl Mark {
    pub(super) fn has_deferred_since(self, earlier: Self) -> bool {
        self.uses > earlier.uses
    }
}

impl<DB: Backend> Work<DB> {
    pub(super) fn new(transaction: Transaction<DB>) -> Self {
        Self {
            transaction,
            buffer: Mutex::default(),
            deferred: Mutex::new(Deferred {
                buffers: Vec::new(),
                uses: Vec::new(),
            }),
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

    /// The transaction's one `B`, to add to now. It is written after the staged rows, without what
    /// was added for bodies that failed.
    pub(super) fn deferred<B: Buffer<DB> + Default>(&mut self) -> &mut B {
        let Deferred { buffers, uses } = self.deferred.get_mut();
        let found = buffers.iter().position(|it| (&**it as &dyn Any).is::<B>());
        let index = found.unwrap_or_else(|| {
            buffers.push(Box::<B>::default());
            buffers.len() - 1
        });
        uses.push((index, buffers[index].len()));
        let buffer: &mut dyn Any = &mut *buffers[index];
        buffer.downcast_mut().expect("found by its type")
    }

    pub(super) fn mark(&mut self) -> Mark {
        Mark {
            uses: self.deferred.get_mut().uses.len(),
            queued: self.queued.len(),
        }
    }

    /// Drops what has been deferred or queued since.
    pub(super) fn go_back_to(&mut self, mark: Mark) {
        let Deferred { buffers, uses } = self.deferred.get_mut();
        for (index, len) in uses.drain(mark.uses..).rev() {
            buffers[index].truncate(len);
        }
        self.queued.truncate(mark.queued);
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
        let deferred = &self.deferred.get_mut().buffers;
        let mut buffers = self.buffer.get_mut().iter().chain(deferred);
        buffers.any(|buffer| buffer.is_full())
    }

    /// Fails every later statement and the commit, unless a nested body that is running now fails.
    #[cfg(feature = "sea-orm")]
    pub(crate) fn fail_body(&mut self, error: Error) {
        self.unwritten.get_or_insert(error);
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

    /// Writes the deferred rows too. No body may be running, or it could not take its own back.
    pub(crate) async fn flush_all(&mut self) -> Result<()> {
        self.flush().await?;
        let Deferred { buffers, uses } = self.deferred.get_mut();
        uses.clear();
        for buffer in buffers.iter_mut().filter(|buffer| buffer.len() > 0) {
            buffer.write(&mut self.transaction).await?;
        }
        Ok(())
    }

    /// Flushes, proves that the transaction is the one that the guards ran in, and commits it.
    pub(crate) async fn commit(mut self: Box<Self>) -> Result<()> {
        self.flush_all().await?;
        for write in mem::take(&mut self.queued) {
            write(&mut self.transaction).await?;
        }
        self.transaction.commit().await
    }
}
