//! Where a call's transaction comes from, and how it ends.

use std::future;
use std::slice;
use std::sync::Arc;

use futures_channel::oneshot;

use super::savepoint::Savepoint;
use super::{Ambient, Answer, Handback, Tx, Verdict, guard};
use crate::store::Message;
use crate::{Backend, Error, ErrorKind, Result, Store};

/// How a call in a group hands the transaction back, until it has done so.
pub(super) type ToGroup<DB> = Option<oneshot::Sender<Handback<DB>>>;

pub(super) enum Host<'a, DB: Backend> {
    Alone(Tx<DB>),
    Grouped(Tx<DB>, ToGroup<DB>),
    Nested(Savepoint<'a, DB>),
}

/// A group keeps its transaction from a call that has no body to run.
type Guarded<'a, DB> = Result<(Verdict, Option<Host<'a, DB>>)>;

impl<'a, DB: Backend> Host<'a, DB> {
    /// Takes a group's `answer`, or with none begins a transaction and runs the guard.
    pub(super) async fn outermost(
        store: &Store<DB>,
        ambient: Ambient,
        answer: Option<Answer<DB>>,
    ) -> Guarded<'a, DB> {
        match answer {
            None => {
                let message = ambient.message();
                let begun = guard::begin(store, slice::from_ref(message), store.guard_wait).await;
                let (work, mut verdicts) = begun.map_err(|error| explain_wait(error, message))?;
                let tx = Tx::new(work, store, ambient, None);
                Ok((verdicts.remove(0), Some(Self::Alone(tx))))
            }
            Some(Answer::Run {
                work,
                group,
                handback,
            }) => {
                let tx = Tx::new(work, store, ambient, Some(group));
                Ok((Verdict::Run, Some(Self::Grouped(tx, Some(handback)))))
            }
            Some(Answer::Skip(verdict)) => Ok((verdict, None)),
        }
    }

    /// Opens a savepoint in the caller's transaction, and runs the guard.
    pub(super) async fn nested(tx: &'a mut Tx<DB>, message: Arc<Message>) -> Guarded<'a, DB> {
        let savepoint = Savepoint::open(tx, &message).await?;
        let (connection, wait) = (
            &mut savepoint.tx.work.transaction,
            savepoint.tx.store.guard_wait,
        );
        let judged = async {
            let verdict = guard::judge(connection, slice::from_ref(&message), wait)
                .await?
                .remove(0);
            if verdict.runs() {
                savepoint
                    .tx
                    .ambient
                    .attempt()
                    .admit_nested(&message, connection)
                    .await?;
            }
            Ok(verdict)
        };
        let verdict = judged.await.unwrap_or_else(Verdict::Refuse);
        Ok((verdict, Some(Self::Nested(savepoint))))
    }

    pub(super) fn parts(&mut self) -> (&mut Tx<DB>, Option<&mut ToGroup<DB>>) {
        match self {
            Self::Alone(tx) => (tx, None),
            Self::Grouped(tx, group) => (tx, Some(group)),
            Self::Nested(savepoint) => (savepoint.tx, None),
        }
    }

    /// Ends it after a verdict that left the body out: one that `stands`, or an error.
    pub(super) async fn skip(self, stands: bool) -> Result<()> {
        match self {
            Self::Alone(mut tx) if stands => tx.work.transaction.stand_by_verdict().await?,
            Self::Nested(savepoint) if stands => savepoint.release().await?,
            other => other.abort(),
        }
        Ok(())
    }

    /// Rolls back, without waiting.
    pub(super) fn abort(self) {
        match self {
            Self::Alone(mut tx) | Self::Grouped(mut tx, _) => tx.work.transaction.unseen = false,
            Self::Nested(savepoint) => savepoint.roll_back(),
        }
    }

    pub(super) async fn commit(self) -> Result<()> {
        match self {
            Self::Alone(mut tx) => {
                tx.check_intact(1).await?;
                tx.work.commit().await
            }
            Self::Grouped(tx, group) => commit_with_group(tx, group).await.unwrap_or_else(|| {
                let message = "the batch was dropped before it committed";
                Err(Error::new(ErrorKind::TransactionLost, message))
            }),
            Self::Nested(savepoint) => savepoint.release().await,
        }
    }
}

async fn commit_with_group<DB: Backend>(mut tx: Tx<DB>, group: ToGroup<DB>) -> Option<Result<()>> {
    // The next body must not be lent a transaction that this one broke.
    let sound = tx.check_intact(1).await.is_ok() && tx.check_usable().await.is_ok();
    if !sound || tx.ambient.attempt().was_refused_a_key() {
        group?.send(Handback::Failed).ok()?;
        return future::pending().await;
    }
    let (committed, commit) = oneshot::channel();
    let Tx { work, in_doubt, .. } = tx;
    group?
        .send(Handback::Done {
            work,
            in_doubt,
            committed,
        })
        .ok()?;
    commit.await.ok()
}

fn explain_wait(error: Error, message: &Message) -> Error {
    if error.kind() != ErrorKind::Busy {
        return error;
    }
    let (name, identity) = (message.handler.name, &**message);
    let message = format!(
        "`{name}` gave up waiting for another transaction that holds {identity}; deliver it again later"
    );
    error.explained(ErrorKind::Busy, message)
}
