//! One call from start to end. The attribute leaves the body in the user's function, and calls in
//! here before and after it. Dropping a [`Run`] at any point rolls back.

use std::future;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::host::{BodyEnd, Ended, Guarded, Host};
use super::run_on::{Origin, Target};
use super::slot::{Answered, Ticket};
use super::telemetry::Observation;
use super::{Ambient, Outcome, RunOn, Surroundings, Tx, Verdict, record};
use crate::identity::Call;
use crate::store::Message;
use crate::{Backend, Error, ErrorKind, Result, Store};

/// What it takes to give a body its arguments a second time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Repeat {
    /// They are borrowed, or own nothing.
    Free,
    /// A clone of some. Only a call that joins a group pays for that.
    ByCloning,
    /// Some cannot be cloned.
    Never,
}

/// A call whose guard has run.
pub struct Run<'a, DB: Backend> {
    /// `Applied` while the body has yet to run or commit.
    outcome: Outcome<Host<'a, DB>>,
    observation: Observation,
    /// Dropped last, since its slot then tells the batch that the call has returned.
    again: Option<Outermost<'a, DB>>,
}

/// What an outermost call needs to run again.
struct Outermost<'a, DB: Backend> {
    origin: Origin<'a, DB>,
    message: Arc<Message>,
    repeat: Repeat,
}

/// A call's place in its batch, if it is in one.
type InLine<DB> = Option<(Ticket<DB>, Answered<DB>)>;

/// What follows a body, or the guard that skipped it.
pub enum Next<'a, DB: Backend> {
    /// `Applied` means that the body's own result stands, be it a value or an error.
    Return(Result<Outcome<()>>),
    Again(Box<Run<'a, DB>>),
}

/// The steps before the body. Boxed, so that each handler's own future stays small and quick to compile.
pub fn enter<'a, DB: Backend>(
    on: impl RunOn<DB> + 'a,
    call: Call,
    repeat: Repeat,
) -> BoxFuture<'a, Result<Run<'a, DB>>> {
    let observation = Observation::start(call.handler);
    match on.into_target() {
        Target::Outer(tx) => Box::pin(async move {
            let guarded = match tx.store.identify(call) {
                Ok(message) => Host::nested(tx, &message).await,
                Err(error) => Err(error),
            };
            Run::new(admit(guarded).await, observation, None)
        }),
        Target::Outermost(origin) => match Outermost::line_up(origin, call, repeat) {
            Ok((call, in_line)) => call.begin(in_line, observation),
            Err(error) => Box::pin(future::ready(Run::new(Err(error), observation, None))),
        },
    }
}

/// Turns the verdict into an outcome, and ends a transaction that has no body to run.
fn admit<DB: Backend>(
    guarded: Result<Guarded<'_, DB>>,
) -> impl Future<Output = Result<Outcome<Host<'_, DB>>>> {
    let (outcome, skipped) = match guarded {
        Ok((Verdict::Run, Some(host))) => (Ok(Outcome::Applied(host)), None),
        Ok((Verdict::Run, None)) => unreachable!("a body that must run has a transaction"),
        Ok((Verdict::Duplicate, host)) => (Ok(Outcome::Duplicate), host),
        Ok((Verdict::Stale, host)) => (Ok(Outcome::Stale), host),
        Ok((Verdict::Refuse(error), host)) => {
            host.into_iter().for_each(Host::abort);
            (Err(error), None)
        }
        Err(error) => (Err(error), None),
    };
    let skipping = skipped.map(|host| Box::pin(host.skip()));
    async {
        if let Some(skipping) = skipping {
            skipping.await?;
        }
        outcome
    }
}

impl<'a, DB: Backend> Run<'a, DB> {
    fn new(
        outcome: Result<Outcome<Host<'a, DB>>>,
        mut observation: Observation,
        again: Option<Outermost<'a, DB>>,
    ) -> Result<Self> {
        observation.guarded(&outcome);
        outcome.map(|outcome| Self {
            outcome,
            observation,
            again,
        })
    }

    /// Whether the guard let the body run.
    pub fn has_body(&self) -> bool {
        matches!(self.outcome, Outcome::Applied(_))
    }

    /// What the body runs with, unless the guard skipped it.
    pub fn body(&mut self) -> Option<(&mut Tx<DB>, Surroundings<'_, DB>)> {
        let Outcome::Applied(host) = &mut self.outcome else {
            return None;
        };
        let (tx, group) = host.parts();
        let (ambient, span) = (tx.ambient.clone(), self.observation.body_span());
        let may_repeat = group.is_some()
            || self
                .again
                .as_ref()
                .is_some_and(|call| call.repeat == Repeat::Free);
        Some((
            tx,
            Surroundings {
                ambient,
                span,
                group,
                may_repeat,
            },
        ))
    }

    /// Whether the body's error is to be dropped, for [`finish`](Self::finish) to decide instead.
    pub fn excuses_failure(&self) -> bool {
        matches!(&self.outcome, Outcome::Applied(host) if host.excuses_failure())
    }

    /// Whether the body's error is best kept, to be returned after [`finish`](Self::finish).
    pub fn defers_failure(&self) -> bool {
        match &self.outcome {
            Outcome::Applied(host @ Host::Alone(tx, ..)) => {
                tx.work.transaction.unseen && !host.excuses_failure()
            }
            Outcome::Applied(host) => host.can_fail_in_place(),
            Outcome::Duplicate | Outcome::Stale => false,
        }
    }

    /// Rolls back after the body returned an error, without waiting.
    pub fn fail(self) {
        self.observation.finished(false);
        self.outcome.map(Host::abort);
    }

    /// The steps after the body.
    pub fn finish(self, body: BodyEnd) -> BoxFuture<'a, Next<'a, DB>> {
        let Self {
            outcome,
            observation,
            again,
        } = self;
        let ending = match outcome {
            Outcome::Applied(host) => host.end(body),
            skipped => {
                again.inspect(|call| call.origin.note_success());
                return Box::pin(future::ready(Next::Return(Ok(skipped.map(drop)))));
            }
        };
        Box::pin(ending.then(move |ended| {
            let (result, call) = match (ended, again) {
                (Ended::Done, call) => (Ok(Outcome::Applied(())), call),
                (Ended::WithGroup(ticket, answered), Some(again)) => {
                    drop(observation);
                    return again.run(Some((ticket, answered))).right_future();
                }
                (Ended::Unrecorded(_), Some(again)) if again.repeat == Repeat::Free => {
                    drop(observation);
                    return again.run(None).right_future();
                }
                (Ended::WithGroup(..), None) => {
                    unreachable!("only an outermost call joins a group")
                }
                (Ended::Failed(error) | Ended::Unrecorded(error), call) => (Err(error), call),
            };
            let succeeded = result.is_ok() && body == BodyEnd::Succeeded;
            observation.finished(succeeded);
            if let Some(call) = call.filter(|_| succeeded) {
                call.origin.note_success();
            }
            future::ready(Next::Return(result)).left_future()
        }))
    }
}

impl<'a, DB: Backend> Outermost<'a, DB> {
    /// Identifies the message, and takes its place in its batch if it has one.
    fn line_up(origin: Origin<'a, DB>, call: Call, repeat: Repeat) -> Result<(Self, InLine<DB>)> {
        let store = origin.store();
        let message = store.identify(origin.complete(call))?;
        refuse_second_transaction(store, &message)?;
        if let Some(observer) = &store.observer {
            observer.called(&message);
        }
        let in_line = match &origin {
            Origin::Store(_) => None,
            // Only an item's last call can wait for a group's commit and keep the order of calls.
            Origin::SharedSlot(slot) => slot.line_up(None),
            Origin::Slot(slot) => {
                let groupable = repeat != Repeat::Never
                    && !record::calls_out(store, &message)
                    && !store.copies.holds(message.row());
                slot.line_up(groupable.then_some(&message))
            }
        };
        Ok((
            Self {
                origin,
                message,
                repeat,
            },
            in_line,
        ))
    }

    /// Record, begin and guard.
    fn begin(
        self,
        in_line: InLine<DB>,
        observation: Observation,
    ) -> BoxFuture<'a, Result<Run<'a, DB>>> {
        Box::pin(async move {
            let admitted = admit(match (in_line, &self.origin) {
                (Some((ticket, answered)), Origin::Slot(slot) | &Origin::SharedSlot(slot)) => {
                    Host::in_batch(&slot.store, &self.message, ticket, answered).await
                }
                (_, origin) => {
                    Box::pin(Host::alone(Arc::new(origin.store().clone()), &self.message)).await
                }
            });
            Run::new(admitted.await, observation, Some(self))
        })
    }

    /// Takes the call through its guard once more.
    fn run(self, in_line: InLine<DB>) -> impl Future<Output = Next<'a, DB>> {
        let observation = Observation::start(self.message.handler);
        self.begin(in_line, observation).map(|run| match run {
            Ok(run) => Next::Again(Box::new(run)),
            Err(error) => Next::Return(Err(error)),
        })
    }
}

fn refuse_second_transaction<DB: Backend>(store: &Store<DB>, message: &Message) -> Result<()> {
    let Some(outer) = Ambient::running_on(store.pool_id()) else {
        return Ok(());
    };
    let message = format!(
        "`{}` called `{}` on the store that it runs on itself. That would be a second transaction, which commits \
         even if the first fails, or waits for it forever; pass `&mut *tx` instead",
        outer.handler(),
        message.handler.name
    );
    Err(Error::new(ErrorKind::Misuse, message))
}
