//! The savepoint of a call inside another handler's transaction.

use std::mem;
use std::sync::Arc;

use super::{Ambient, Tx};
use crate::store::Message;
use crate::{Backend, Error, ErrorKind, Result};

pub(super) struct Savepoint<'a, DB: Backend> {
    pub(super) tx: &'a mut Tx<DB>,
    outer: Ambient,
    outer_depth: usize,
    outer_queued: usize,
    settled: bool,
}

impl<'a, DB: Backend> Savepoint<'a, DB> {
    pub(super) async fn open(tx: &'a mut Tx<DB>, message: &Arc<Message>) -> Result<Self> {
        let mut group = tx.group.iter().flat_map(|group| group.iter());
        if group.any(|other| other.guard.shares_row_with(&message.guard)) {
            // That row was taken ahead of its turn, so both verdicts would be wrong.
            let message = "a handler that calls its neighbour's runs again outside its group";
            return Err(tx
                .spoiled
                .insert(Error::new(ErrorKind::Busy, message))
                .clone());
        }
        tx.check_usable().await?;
        let inner = tx.ambient.nested(Arc::clone(message));
        tx.in_doubt = true;
        let savepoint = Self {
            outer_depth: tx.work.transaction.settled_depth().await?,
            outer_queued: tx.work.queued.len(),
            outer: mem::replace(&mut tx.ambient, inner),
            settled: false,
            tx,
        };
        savepoint.tx.work.transaction.begin_savepoint().await?;
        Ok(savepoint)
    }

    pub(super) fn roll_back(mut self) {
        self.tx.work.transaction.start_rollback();
        self.tx.work.queued.truncate(self.outer_queued);
        self.settled = true;
    }

    pub(super) async fn release(mut self) -> Result<()> {
        self.tx.check_intact(self.outer_depth + 1).await?;
        let released = self.tx.work.transaction.release_savepoint().await;
        match released {
            Ok(()) => self.settled = true,
            Err(_) => self.roll_back(),
        }
        released
    }
}

impl<DB: Backend> Drop for Savepoint<'_, DB> {
    fn drop(&mut self) {
        if !self.settled {
            // Its claim may be in the transaction without all of its effects.
            let message = format!(
                "`{}` was cut short inside the transaction of `{}`, which therefore cannot commit",
                self.tx.ambient.handler(),
                self.outer.handler()
            );
            self.tx
                .spoiled
                .get_or_insert(Error::new(ErrorKind::TransactionLost, message));
        }
        self.tx.ambient = self.outer.clone();
    }
}
