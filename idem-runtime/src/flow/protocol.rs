//! One call from start to end. The attribute leaves the body in the user's function, and calls in
//! here before and after it. Dropping a [`Run`] at any point rolls back.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};

use super::attempt::OpenAttempt;
use super::host::Host;
use super::run_on::Target;
use super::telemetry::Observation;
use super::{Ambient, Outcome, RunOn, Surroundings, Tx, Verdict};
use crate::identity::Call;
use crate::store::Message;
use crate::{Backend, Error, ErrorKind, Result, Store};

/// A call whose guard has run.
pub struct Run<'a, DB: Backend> {
    /// `Applied` while the body has yet to run or commit.
    outcome: Outcome<Admitted<'a, DB>>,
    observation: Observation,
}

struct Admitted<'a, DB: Backend> {
    host: Host<'a, DB>,
    /// The outermost call has it.
    attempt: Option<OpenAttempt>,
}

/// The steps before the body. Boxed, so that each handler's own future stays small and quick to compile.
pub fn enter<'a, DB: Backend>(
    on: impl RunOn<DB> + 'a,
    call: Call,
) -> BoxFuture<'a, Result<Run<'a, DB>>> {
    Run::enter(on.into_target(), call).boxed()
}

impl<'a, DB: Backend> Run<'a, DB> {
    async fn enter(target: Target<'a, DB>, call: Call) -> Result<Self> {
        let mut observation = Observation::start(call.handler);
        let outcome = admit(target, call).await;
        observation.guarded(&outcome);
        outcome.map(|outcome| Self {
            outcome,
            observation,
        })
    }

    /// What the body runs with, unless the guard skipped it.
    pub fn body(&mut self) -> Option<(&mut Tx<DB>, Surroundings<'_, DB>)> {
        let Outcome::Applied(admitted) = &mut self.outcome else {
            return None;
        };
        let (tx, group) = admitted.host.parts();
        let (ambient, span) = (tx.ambient.clone(), self.observation.body_span());
        Some((
            tx,
            Surroundings {
                ambient,
                span,
                group,
            },
        ))
    }

    /// Rolls back after the body returned an error. It does not wait for the rollback, because
    /// holding that error across an `await` could cost the handler's future its `Send`.
    pub fn fail(self) {
        self.observation.finished(false);
        if let Outcome::Applied(admitted) = self.outcome {
            admitted.host.abort();
        }
    }

    /// The steps after the body, if there was one to run.
    pub fn finish(self) -> Outcome<BoxFuture<'a, Result<()>>> {
        self.outcome.map(|Admitted { host, attempt }| {
            let commit = async move {
                let committed = host.commit().await;
                if let (Ok(()), Some(attempt)) = (&committed, attempt) {
                    attempt.resolve().await;
                }
                self.observation.finished(committed.is_ok());
                committed
            };
            commit.boxed()
        })
    }
}

/// Record, begin and guard.
async fn admit<DB: Backend>(
    target: Target<'_, DB>,
    call: Call,
) -> Result<Outcome<Admitted<'_, DB>>> {
    let message = target.store().identify(call)?;
    let (attempt, (verdict, host)) = match target {
        Target::Outer(tx) => (None, Host::nested(tx, message).await?),
        outermost => {
            let store = outermost.store();
            refuse_second_transaction(store, &message)?;
            if let Some(observer) = &store.observer {
                observer.called(&message);
            }
            let answer = match &outermost {
                // Only an item's last call can wait for a group's commit and keep the order of calls.
                Target::Slot(slot) => slot.wait_for_turn(&message, true).await?,
                Target::SharedSlot(slot) => slot.wait_for_turn(&message, false).await?,
                _ => None,
            };
            let attempt = OpenAttempt::record(store, &message, answer.is_some()).await?;
            let ambient = Ambient::outermost(message, store.pool_id(), &attempt);
            (
                Some(attempt),
                Host::outermost(store, ambient, answer).await?,
            )
        }
    };
    let skipped = match verdict {
        Verdict::Run => {
            let host = host.expect("a body that must run has a transaction");
            return Ok(Outcome::Applied(Admitted { host, attempt }));
        }
        Verdict::Duplicate => Ok(Outcome::Duplicate),
        Verdict::Stale => Ok(Outcome::Stale),
        Verdict::Refuse(error) => Err(error),
    };
    OptionFuture::from(host.map(|host| host.skip(skipped.is_ok())))
        .await
        .transpose()?;
    OptionFuture::from(
        attempt
            .filter(|_| skipped.is_ok())
            .map(OpenAttempt::resolve),
    )
    .await;
    skipped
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
