//! Where a call's transaction comes from, and how it ends.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::group::Group;
use super::objects::objects;
use super::record::{self, Recorder};
use super::savepoint::Savepoint;
use super::slot::{Answered, Ticket};
use super::withdraw::withdraw;
use super::{Ambient, Answer, Fate, Handback, Loan, Tx, Verdict, guard, recall};
use crate::db::{Kind, in_background};
use crate::identity::Guard;
use crate::store::{Message, Place};
use crate::tables::{claims, locks, versions};
use crate::{Backend, Error, ErrorKind, Result, Store};

/// How long a failed call asks why. The question queues behind any statement that the body gave up on.
const DIAGNOSIS: Duration = Duration::from_millis(250);

pub(super) enum Host<'a, DB: Backend> {
    Alone(Box<Tx<DB>>, Recorder<DB>, Place),
    Grouped(
        Box<Tx<DB>>,
        Recorder<DB>,
        Ticket<DB>,
        oneshot::Sender<Handback<DB>>,
    ),
    Nested(Savepoint<'a, DB>),
}

/// A verdict, with the transaction that it was reached in unless a group has ended that.
pub(super) type Guarded<'a, DB> = (Verdict, Option<Host<'a, DB>>);

/// How a body ended.
#[derive(Clone, Copy, PartialEq)]
pub enum BodyEnd {
    Succeeded,
    /// With an error that is its own, and is being kept for its caller.
    Failed,
    /// With no result that says anything of the message.
    Excused,
}

/// What became of a transaction whose body ran.
pub(super) enum Ended<DB: Backend> {
    /// The body's own result stands.
    Done,
    Failed(Error),
    /// Its group rolled back, so the call is back in line.
    WithGroup(Ticket<DB>, Answered<DB>),
    /// It was refused a key for want of a record, which its next run will have.
    Unrecorded(Error),
}

impl<'a, DB: Backend> Host<'a, DB> {
    /// Waits behind this process's copies, records the attempt, begins and runs the guard.
    pub(super) async fn alone(
        store: Arc<Store<DB>>,
        message: &Arc<Message>,
    ) -> Result<Guarded<'a, DB>> {
        let store = &store;
        let joined = store
            .copies
            .join(message.row(), store.guard_wait, store.db.patience())
            .await;
        let (place, wait) =
            joined.ok_or_else(|| explain_wait(Error::new(ErrorKind::Busy, ""), message))?;
        if message.state.expects_repeat() && Box::pin(recall::glance(store, message, wait)).await? {
            place.succeed();
            return Ok((Verdict::Duplicate, None));
        }
        let recorder = Recorder::new(store, message, true);
        if record::calls_out(store, message) {
            Box::pin(recorder.record()).await?;
        }
        let begun = guard::begin(store, slice::from_ref(message), wait).await;
        let (work, mut verdicts) = begun.map_err(|error| explain_wait(error, message))?;
        let mut tx = Tx::new(
            Box::new(work),
            store,
            Ambient::outermost(store.pool_id(), &recorder.attempt),
            None,
        );
        if !tx.work.transaction.refuses_commits() {
            tx.objects = Some(objects(store, &mut tx.work.transaction).await?);
        }
        Ok((
            verdicts.remove(0),
            Some(Self::Alone(Box::new(tx), recorder, place)),
        ))
    }

    /// Does as the batch answers. With no answer, the call runs alone in its turn.
    pub(super) async fn in_batch(
        store: &Arc<Store<DB>>,
        message: &Arc<Message>,
        ticket: Ticket<DB>,
        mut answered: Answered<DB>,
    ) -> Result<Guarded<'a, DB>> {
        while let Some(answer) = answered.take() {
            match answer.await {
                Ok(Answer::Begin {
                    messages,
                    begun,
                    next,
                }) => {
                    let _ = begun.send(Box::pin(Group::begin(store, messages)).await);
                    answered = Some(next);
                }
                Ok(Answer::Run(Loan {
                    work,
                    group,
                    handback,
                })) => {
                    let recorder = Recorder::new(store, message, false);
                    let tx = Tx::new(
                        work,
                        store,
                        Ambient::outermost(store.pool_id(), &recorder.attempt),
                        Some(group),
                    );
                    return Ok((
                        Verdict::Run,
                        Some(Self::Grouped(Box::new(tx), recorder, ticket, handback)),
                    ));
                }
                Ok(Answer::Skip(verdict)) => {
                    ticket.served();
                    return Ok((verdict, None));
                }
                Err(oneshot::Canceled) => {}
            }
        }
        Box::pin(ticket.wait_for_turn()).await?;
        Box::pin(Self::alone(Arc::clone(store), message)).await
    }

    /// Opens a savepoint in the caller's transaction, and runs the guard.
    pub(super) async fn nested(
        tx: &'a mut Tx<DB>,
        message: &Arc<Message>,
    ) -> Result<Guarded<'a, DB>> {
        let savepoint = Savepoint::open(tx, message).await?;
        let Tx {
            work,
            store,
            ambient,
            ..
        } = &mut *savepoint.tx;
        let judged = async {
            let verdicts = guard::judge(
                &mut work.transaction,
                slice::from_ref(message),
                store.guard_wait,
            )
            .await;
            let verdict = verdicts
                .inspect_err(|error| guard::note_failure(store, error))?
                .remove(0);
            if verdict.runs() {
                if DB::KIND == Kind::MySql && matches!(message.guard, Guard::None) {
                    let digest = message.digest;
                    work.queue(move |connection| {
                        Box::pin(locks::check_snapshot(connection, digest))
                    });
                }
                record::record_nested(store, ambient.attempt(), message, &mut work.transaction)
                    .await?;
            }
            Ok(verdict)
        };
        let verdict = judged.await.unwrap_or_else(Verdict::Refuse);
        Ok((verdict, Some(Self::Nested(savepoint))))
    }

    pub(super) fn parts(&mut self) -> (&mut Tx<DB>, Option<&oneshot::Sender<Handback<DB>>>) {
        match self {
            Self::Alone(tx, ..) => (tx, None),
            Self::Grouped(tx, .., handback) => (tx, Some(handback)),
            Self::Nested(savepoint) => (savepoint.tx, None),
        }
    }

    /// Whether an error of the body would say nothing of the message.
    pub(super) fn excuses_failure(&self) -> bool {
        match self {
            Self::Alone(_, recorder, _) => recorder.attempt.was_refused(),
            Self::Grouped(..) => true,
            Self::Nested(_) => false,
        }
    }

    /// Whether a body in a group can fail by itself. One that sent nothing has harmed no neighbour,
    /// and no neighbour caused its error.
    pub(super) fn can_fail_in_place(&self) -> bool {
        let Self::Grouped(tx, recorder, ..) = self else {
            return false;
        };
        let is_spare = tx
            .group
            .as_ref()
            .is_some_and(|group| group.can_spare(tx.ambient.message()));
        is_spare && !tx.has_sent && tx.spoiled.is_none() && !recorder.attempt.was_refused()
    }

    /// Ends it after a verdict of duplicate or stale.
    pub(super) async fn skip(self) -> Result<()> {
        match self {
            Self::Alone(mut tx, recorder, place) => {
                tx.work.transaction.stand_by_verdict().await?;
                drop(tx);
                place.succeed();
                recorder.resolve().await;
                Ok(())
            }
            Self::Grouped(..) => Ok(()),
            Self::Nested(savepoint) => savepoint.release().await,
        }
    }

    /// Rolls back between two statements, without waiting.
    pub(super) fn abort(self) {
        match self {
            Self::Alone(tx, ..) | Self::Grouped(tx, ..) => tx.abort(),
            Self::Nested(savepoint) => savepoint.roll_back(),
        }
    }

    /// Flushes, proves and commits, unless something stands in the way. The other hosts' steps are
    /// boxed, or each call of a group would allocate and copy room for them.
    pub(super) fn end(self, body: BodyEnd) -> impl Future<Output = Ended<DB>> + use<'a, DB> {
        let ending: BoxFuture<'a, _> = match self {
            Self::Grouped(tx, recorder, ticket, handback) => {
                return end_grouped(tx, recorder, ticket, handback, body).left_future();
            }
            Self::Alone(tx, recorder, place) => Box::pin(end_alone(tx, recorder, place, body)),
            Self::Nested(savepoint) => Box::pin(savepoint.release().map(Ended::from)),
        };
        ending.right_future()
    }
}

impl<DB: Backend> From<Result<()>> for Ended<DB> {
    fn from(committed: Result<()>) -> Self {
        committed.map_or_else(Self::Failed, |()| Self::Done)
    }
}

async fn end_alone<DB: Backend>(
    mut tx: Box<Tx<DB>>,
    recorder: Recorder<DB>,
    place: Place,
    body: BodyEnd,
) -> Ended<DB> {
    if recorder.attempt.was_refused() {
        tx.abort();
        let refusal = recorder.attempt.unrecorded();
        Box::pin(recorder.learn()).await;
        return Ended::Unrecorded(refusal);
    }
    if body != BodyEnd::Failed {
        return commit_alone(tx, recorder, place).await.into();
    }
    // Its error may be the database's refusal of a write after its own ROLLBACK, which looks like an outage.
    let checked = Box::pin(timeout(DIAGNOSIS, tx.work.transaction.check_alive())).await;
    let ended = checked.ok().and_then(Result::err);
    tx.abort();
    let misuse = ended.filter(|error| error.kind() == ErrorKind::Misuse);
    misuse.map_or(Ended::Done, Ended::Failed)
}

async fn end_grouped<DB: Backend>(
    mut tx: Box<Tx<DB>>,
    recorder: Recorder<DB>,
    ticket: Ticket<DB>,
    handback: oneshot::Sender<Handback<DB>>,
    body: BodyEnd,
) -> Ended<DB> {
    let was_refused = recorder.attempt.was_refused();
    if was_refused {
        // The batch polls this call again only in its turn.
        in_background(recorder.learn());
    } else {
        drop(recorder);
    }
    if was_refused || body == BodyEnd::Excused {
        tx.abort();
        return Ended::WithGroup(ticket, None);
    }
    if body == BodyEnd::Failed {
        withdraw(&mut tx);
    }
    // The next body must not be lent a transaction that this one broke.
    let is_sound = tx.check_unspoiled().is_ok()
        && tx.check_not_ended().is_ok()
        && (!tx.in_doubt || Box::pin(is_still_sound(&mut tx)).await);
    if !is_sound {
        return Ended::WithGroup(ticket, None);
    }
    let fate = hand_back(*tx, handback);
    match fate.await {
        Err(oneshot::Canceled) => Ended::WithGroup(ticket, None),
        Ok(Fate::Regrouped(answered)) => Ended::WithGroup(ticket, Some(answered)),
        Ok(Fate::Committed(committed)) => {
            ticket.served();
            committed.into()
        }
    }
}

async fn is_still_sound<DB: Backend>(tx: &mut Tx<DB>) -> bool {
    tx.check_intact(1).await.is_ok() && tx.check_usable().await.is_ok()
}

/// Frees the rest of `tx` at once, so that the next body finds that memory in the processor's cache.
fn hand_back<DB: Backend>(
    tx: Tx<DB>,
    handback: oneshot::Sender<Handback<DB>>,
) -> oneshot::Receiver<Fate<DB>> {
    let (fate, learned) = oneshot::channel();
    let Tx { work, in_doubt, .. } = tx;
    let _ = handback.send(Handback {
        work,
        in_doubt,
        fate,
    });
    learned
}

async fn commit_alone<DB: Backend>(
    mut tx: Box<Tx<DB>>,
    recorder: Recorder<DB>,
    place: Place,
) -> Result<()> {
    tx.check_intact(1).await?;
    recorder.queue_removal(&mut tx.work);
    tx.work.transaction.unseen = false;
    let (is_fenced, store) = (tx.work.transaction.refuses_commits(), tx.store);
    match tx.work.commit().await {
        Err(error) if !is_fenced && error.kind() == ErrorKind::TransactionLost => {
            return Err(Box::pin(explain_early_commit(
                &store,
                &recorder.attempt.message,
                error,
            ))
            .await);
        }
        committed => committed?,
    }
    place.succeed();
    recorder.resolve().await;
    Ok(())
}

/// A retry would be a duplicate, and so hide that the body's work was cut in two.
async fn explain_early_commit<DB: Backend>(
    store: &Store<DB>,
    message: &Message,
    error: Error,
) -> Error {
    let is_stored = match &message.guard {
        Guard::Claim(claim) => claims::claimed_at(&store.db, claim.digest)
            .await
            .is_ok_and(|at| at.is_some()),
        Guard::Advance(advance) => {
            let held = versions::get(&store.db, advance.entity).await;
            held.is_ok_and(|held| held == Some((advance.version.clone(), advance.claim)))
        }
        Guard::None => false,
    };
    if !is_stored {
        return error;
    }
    let (name, identity) = (message.handler.name, &**message);
    let message = format!(
        "`{name}` ran a COMMIT or DDL on the bare connection. That committed {identity} with the writes before it, \
         and none after it, so a redelivery is a duplicate. Finish its work by hand, and take that statement out"
    );
    error.explained(ErrorKind::Misuse, message)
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
