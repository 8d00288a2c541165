//! The savepoint of a call inside another handler's transaction.

use std::mem;
use std::sync::Arc;

use super::flush::Mark;
use super::twins::Twins;
use super::{Ambient, Tx};
use crate::store::Message;
use crate::{Backend, Error, ErrorKind, Result};

pub(super) struct Savepoint<'a, DB: Backend> {
    pub(super) tx: &'a mut Tx<DB>,
    outer: Ambient,
    outer_depth: usize,
    outer_mark: Mark,
    outer_twins: Twins,
    settled: bool,
}

impl<'a, DB: Backend> Savepoint<'a, DB> {
    pub(super) async fn open(tx: &'a mut Tx<DB>, message: &Arc<Message>) -> Result<Self> {
        if tx
            .group
            .as_ref()
            .is_some_and(|group| group.holds_row_of(message))
        {
            // Both verdicts would be wrong.
            return Err(tx.leave_group());
        }
        tx.check_usable().await?;
        tx.write_buffer().await?;
        tx.raise_fence();
        tx.check_not_ended()?;
        let inner = tx.ambient.nested(Arc::clone(message));
        (tx.in_doubt, tx.has_sent) = (true, true);
        let savepoint = Self {
            outer_depth: tx.work.transaction.settled_depth().await?,
            outer_mark: tx.work.mark(),
            outer_twins: mem::take(&mut tx.twins),
            outer: mem::replace(&mut tx.ambient, inner),
            settled: false,
            tx,
        };
        savepoint.tx.work.transaction.begin_savepoint().await?;
        Ok(savepoint)
    }

    pub(super) fn roll_back(mut self) {
        self.tx.work.transaction.start_rollback();
        // The buffer was written before the savepoint, so what is in it or has failed since is the inner body's.
        self.tx.work.keep_buffered(0);
        self.tx.work.unwritten = None;
        self.tx.ambient.attempt().note_unflushed(false);
        self.tx.work.go_back_to(self.outer_mark);
        self.settled = true;
    }

    pub(super) async fn release(mut self) -> Result<()> {
        let mut released = self.tx.write_buffer().await;
        if released.is_ok() {
            self.tx.check_intact(self.outer_depth + 1).await?;
            released = self.tx.work.transaction.release_savepoint().await;
        }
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
        self.tx.twins = self.outer_twins;
        self.tx.twins.may_linger();
    }
}
