//! One call from start to end: begin, guard, body, prove, commit.
//!
//! The attribute leaves the body in the user's function and calls in here before and after it.
//! Dropping a [`Run`] at any point rolls back.

mod alone;
mod body;
mod grouped;
mod nested;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use self::alone::Alone;
pub(crate) use self::body::Surroundings;
use self::grouped::Grouped;
pub(crate) use self::grouped::{Handback, Request, Turn};
use self::nested::Nested;
use crate::call::{Call, Identity};
use crate::run_on::Target;
use crate::telemetry::Observation;
use crate::{Ambient, Backend, Error, ErrorKind, Outcome, RunOn, Slot, Store, Tx};

/// A call whose guard has run.
pub struct Run<'a, DB: Backend> {
    /// `Applied` while the body has yet to run or commit.
    outcome: Outcome<Mode<'a, DB>>,
    observation: Observation,
}

/// Whose transaction the body runs in.
enum Mode<'a, DB: Backend> {
    Alone(Alone<DB>),
    Grouped(Grouped<DB>),
    Nested(Nested<'a, DB>),
}

/// Runs the guard. Boxed, so that each handler's own future stays small and quick to compile.
pub fn enter<'a, DB: Backend>(
    on: impl RunOn<DB> + 'a,
    call: Call,
) -> BoxFuture<'a, Result<Run<'a, DB>, Error>> {
    Run::enter(on.into_target(), call).boxed()
}

impl<'a, DB: Backend> Run<'a, DB> {
    async fn enter(target: Target<'a, DB>, call: Call) -> Result<Self, Error> {
        let mut observation = Observation::start(call.handler);
        let outcome = admit(target, call).await;
        observation.guarded(&outcome);
        Ok(Self {
            outcome: outcome?,
            observation,
        })
    }

    /// What the body runs with, unless the guard skipped it.
    pub fn body(&mut self) -> Option<(&mut Tx<DB>, Surroundings<'_, DB>)> {
        let Outcome::Applied(mode) = &mut self.outcome else {
            return None;
        };
        let (tx, group) = match mode {
            Mode::Alone(alone) => (&mut alone.tx, None),
            Mode::Grouped(grouped) => (&mut grouped.tx, Some(&mut grouped.handback)),
            Mode::Nested(nested) => (&mut *nested.tx, None),
        };
        let surroundings = Surroundings {
            ambient: tx.ambient.clone(),
            span: self.observation.body_span(),
            group,
        };
        Some((tx, surroundings))
    }

    /// Why there was no body to run.
    #[must_use]
    pub fn skipped<T>(&self) -> Outcome<T> {
        if matches!(self.outcome, Outcome::Stale) {
            Outcome::Stale
        } else {
            Outcome::Duplicate
        }
    }

    /// Rolls back after the body returned an error. It does not wait for the rollback, because
    /// holding that error across an `await` could cost the handler's future its `Send`.
    pub fn fail(self) {
        self.observation.finished(false);
        match self.outcome {
            Outcome::Applied(Mode::Alone(alone)) => alone.fail(),
            Outcome::Applied(Mode::Nested(nested)) => nested.fail(),
            _ => {}
        }
    }

    /// Proves that the transaction is still the one that holds the claim, and commits it.
    #[must_use]
    pub fn commit(self) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            let committed = match self.outcome {
                Outcome::Applied(Mode::Alone(alone)) => alone.commit().await,
                Outcome::Applied(Mode::Grouped(grouped)) => grouped.commit().await,
                Outcome::Applied(Mode::Nested(nested)) => nested.commit().await,
                Outcome::Duplicate | Outcome::Stale => return Ok(()),
            };
            self.observation.finished(committed.is_ok());
            committed
        })
    }
}

async fn admit<DB: Backend>(
    target: Target<'_, DB>,
    call: Call,
) -> Result<Outcome<Mode<'_, DB>>, Error> {
    match target {
        Target::Store(store) => admit_outermost(store, Place::Nowhere, call).await,
        Target::Slot(slot) => admit_outermost(&slot.store, Place::LastCallOf(&slot), call).await,
        Target::SharedSlot(slot) => {
            admit_outermost(&slot.store, Place::OneCallOf(slot), call).await
        }
        Target::Outer(tx) => Ok(Nested::enter(tx, call).await?.map(Mode::Nested)),
    }
}

/// Where a call stands in a batch. Only an item's last call can wait for a group's commit without
/// changing the order of calls.
enum Place<'a, DB: Backend> {
    Nowhere,
    OneCallOf(&'a Slot<DB>),
    LastCallOf(&'a Slot<DB>),
}

async fn admit_outermost<'a, DB: Backend>(
    store: &Store<DB>,
    place: Place<'_, DB>,
    call: Call,
) -> Result<Outcome<Mode<'a, DB>>, Error> {
    let message = Arc::new(call.identify(store)?);
    refuse_second_transaction(store, &message)?;
    #[cfg(feature = "testing")]
    if let Some(probe) = &store.probe {
        probe.identified(&message);
    }
    let turn = match place {
        Place::Nowhere => None,
        Place::LastCallOf(slot) if message.registered.calls_out.surely_not(message.handler) => {
            slot.wait_for_turn(Some(&message)).await?
        }
        Place::LastCallOf(slot) | Place::OneCallOf(slot) => slot.wait_for_turn(None).await?,
    };
    Ok(match turn {
        Some(turn) => Grouped::enter(store, message, turn)?.map(Mode::Grouped),
        None => Alone::enter(store, message).await?.map(Mode::Alone),
    })
}

fn refuse_second_transaction<DB: Backend>(
    store: &Store<DB>,
    message: &Identity,
) -> Result<(), Error> {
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
