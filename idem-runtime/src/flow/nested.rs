//! A call inside another handler's transaction, under a savepoint.

use std::mem;
use std::sync::Arc;

use crate::call::Call;
use crate::{Ambient, Backend, Error, ErrorKind, Outcome, Tx, guard};

pub(super) struct Nested<'a, DB: Backend> {
    pub(super) tx: &'a mut Tx<DB>,
    outer: Ambient,
    outer_depth: usize,
    settled: bool,
}

impl<'a, DB: Backend> Nested<'a, DB> {
    pub(super) async fn enter(tx: &'a mut Tx<DB>, call: Call) -> Result<Outcome<Self>, Error> {
        let message = Arc::new(call.identify(&tx.store)?);
        if tx
            .group
            .iter()
            .flat_map(|group| group.iter())
            .any(|other| other.guard.shares_row_with(&message.guard))
        {
            // That row was taken ahead of its turn, so both verdicts would be wrong.
            let error = Error::new(
                ErrorKind::Busy,
                "a handler that calls its neighbour's runs again outside its group",
            );
            return Err(tx.spoiled.insert(error).clone());
        }
        tx.check_usable().await?;
        let wait = tx.store.guard_wait;
        let inner = tx.ambient.nested(Arc::clone(&message));
        let outer_depth = tx.lease.settled_depth().await?;
        let outer = mem::replace(&mut tx.ambient, inner);
        tx.in_doubt = true;
        let nested = Self {
            tx,
            outer,
            outer_depth,
            settled: false,
        };

        nested.tx.lease.begin_savepoint().await?;
        let verdicts = guard::judge(&mut nested.tx.lease, &[&message], wait).await;
        let mut verdict = verdicts.and_then(|mut verdicts| verdicts.remove(0));
        if guard::admits(&verdict) {
            let recorded = nested.tx.ambient.admit_nested(&mut nested.tx.lease).await;
            verdict = recorded.and(verdict);
        }
        match verdict {
            Ok(Outcome::Applied(())) => Ok(Outcome::Applied(nested)),
            Ok(Outcome::Duplicate) => nested.commit().await.map(|()| Outcome::Duplicate),
            Ok(Outcome::Stale) => nested.commit().await.map(|()| Outcome::Stale),
            Err(error) => {
                nested.fail();
                Err(error)
            }
        }
    }

    pub(super) fn fail(mut self) {
        self.tx.lease.abandon_savepoint();
        self.settled = true;
    }

    pub(super) async fn commit(mut self) -> Result<(), Error> {
        self.tx.check_intact(self.outer_depth + 1).await?;
        let released = self.tx.lease.release_savepoint().await;
        match released {
            Ok(()) => self.settled = true,
            Err(_) => self.fail(),
        }
        released
    }
}

impl<DB: Backend> Drop for Nested<'_, DB> {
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
