//! A call that borrows a group's transaction: its side of the exchange with the batch.

use std::future;
use std::sync::Arc;

use futures_channel::oneshot;

use crate::call::Identity;
use crate::guard::Verdict;
use crate::lease::Lease;
use crate::outbound::OpenAttempt;
use crate::{Ambient, Backend, Error, ErrorKind, Outcome, Store, Tx};

/// A call's wish to join a group. It is answered with `None` if the call is to run alone.
pub(crate) struct Request<DB: Backend> {
    pub(crate) message: Arc<Identity>,
    pub(crate) answer: oneshot::Sender<Option<Turn<DB>>>,
}

pub(crate) enum Turn<DB: Backend> {
    /// Run the body in the group's transaction, then hand it back.
    Lent {
        lease: Lease<DB>,
        group: Arc<[Arc<Identity>]>,
        handback: oneshot::Sender<Handback<DB>>,
    },
    /// The group is over, and this call had no body to run.
    Skipped(Verdict),
}

pub(crate) enum Handback<DB: Backend> {
    /// The body succeeded, and the call waits to hear that the group committed.
    Done {
        lease: Lease<DB>,
        in_doubt: bool,
        committed: oneshot::Sender<Result<(), Error>>,
    },
    /// The call will never return. The batch drops it and starts it again, alone.
    Failed,
}

pub(super) struct Grouped<DB: Backend> {
    pub(super) tx: Tx<DB>,
    pub(super) handback: Option<oneshot::Sender<Handback<DB>>>,
    attempt: OpenAttempt,
}

impl<DB: Backend> Grouped<DB> {
    pub(super) fn enter(
        store: &Store<DB>,
        message: Arc<Identity>,
        turn: Turn<DB>,
    ) -> Result<Outcome<Self>, Error> {
        match turn {
            Turn::Lent {
                lease,
                group,
                handback,
            } => {
                let attempt = OpenAttempt::grouped(store, &message);
                let ambient = Ambient::outermost(message, store.pool_id(), &attempt);
                let tx = Tx {
                    group: Some(group),
                    ..Tx::new(lease, store.clone(), ambient)
                };
                Ok(Outcome::Applied(Self {
                    tx,
                    handback: Some(handback),
                    attempt,
                }))
            }
            Turn::Skipped(Ok(Outcome::Stale)) => Ok(Outcome::Stale),
            Turn::Skipped(verdict) => verdict.map(|_| Outcome::Duplicate),
        }
    }

    pub(super) async fn commit(mut self) -> Result<(), Error> {
        let batch_dropped = || {
            Error::new(
                ErrorKind::TransactionLost,
                "the batch was dropped before it committed",
            )
        };
        let handback = self.handback.take().ok_or_else(batch_dropped)?;
        // The next body must not be lent a transaction that this one broke.
        let sound = self.tx.check_intact(1).await.is_ok() && self.tx.check_usable().await.is_ok();
        if !sound || self.attempt.was_refused_a_key() {
            handback
                .send(Handback::Failed)
                .map_err(|_| batch_dropped())?;
            return future::pending().await;
        }
        let (committed, commit) = oneshot::channel();
        let Tx {
            lease, in_doubt, ..
        } = self.tx;
        handback
            .send(Handback::Done {
                lease,
                in_doubt,
                committed,
            })
            .map_err(|_| batch_dropped())?;
        commit.await.map_err(|_| batch_dropped())?
    }
}
