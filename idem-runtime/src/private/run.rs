//! The calls around a body.
//!
//! Their shape serves the user's compile time, as `benches/compile-time` measures it. A branch taken here is
//! checked once rather than in each handler; one `await` serves for the guard and for the commit, and its future
//! is a named one, which rustc is quicker to await than a boxed one; and a `Run` that is borrowed rather than moved needs no drop flags.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::returns::HandlerError;
use crate::flow::{self, BodyEnd, Next, Repeat, Surroundings};
use crate::identity::Call;
use crate::{Backend, Error, Outcome, RunOn, Tx};

/// Starts a call.
pub fn enter<'a, 'e, DB: Backend, T, E>(
    on: impl RunOn<DB> + 'a,
    call: Call,
    repeat: Repeat,
) -> Run<'a, 'e, DB, T, E> {
    Run {
        stage: Stage::Entering(flow::enter(on, call, repeat)),
        value: None,
        held: None,
    }
}

/// A call, which the expansion drives: while it [`wants_body`](Self::wants_body), it runs the body and
/// reports how that [`Ended`]. Then it takes the [`result`](Self::result).
pub struct Run<'a, 'e, DB: Backend, T, E> {
    stage: Stage<'a, DB>,
    /// The body's last result, which stands only once the call is over.
    value: Option<T>,
    held: Option<Held<'e, E>>,
}

/// An error that can be kept across an `await` in a future that is `Send`.
type Held<'e, E> = Box<dyn FnOnce() -> E + Send + 'e>;

enum Stage<'a, DB: Backend> {
    Entering(BoxFuture<'a, Result<flow::Run<'a, DB>, Error>>),
    Guarded(flow::Run<'a, DB>),
    Finishing(BoxFuture<'a, Next<'a, DB>>),
    Over(Result<Outcome<()>, Error>),
    Taken,
}

const OUT_OF_TURN: &str = "the expansion takes a call's steps in their order";

impl<'a, 'e, DB: Backend, T, E> Run<'a, 'e, DB, T, E> {
    /// Goes on until the body has to run, or the call is over.
    pub fn wants_body(&mut self) -> WantsBody<'_, 'a, DB> {
        WantsBody(&mut self.stage)
    }

    /// What the body runs with.
    ///
    /// # Panics
    ///
    /// Unless it is wanted.
    pub fn body(&mut self) -> (&mut Tx<DB>, Surroundings<'_, DB>) {
        (self.value, self.held) = (None, None);
        let Stage::Guarded(run) = &mut self.stage else {
            unreachable!("{OUT_OF_TURN}")
        };
        run.body().expect(OUT_OF_TURN)
    }

    fn ended(
        &mut self,
        holder: Option<fn(E) -> Held<'e, E>>,
        result: Result<Option<T>, E>,
    ) -> Option<E> {
        let run = self.stage.take_run();
        let end = match (result, holder) {
            (Ok(Some(value)), _) => {
                self.value = Some(value);
                BodyEnd::Succeeded
            }
            (Ok(None), _) => BodyEnd::Excused,
            (Err(error), Some(hold)) if run.defers_failure() => {
                self.held = Some(hold(error));
                BodyEnd::Failed
            }
            (Err(_), _) if run.excuses_failure() => BodyEnd::Excused,
            (Err(error), _) => {
                run.fail();
                return Some(error);
            }
        };
        self.stage = Stage::Finishing(run.finish(end));
        None
    }

    /// The handler's result.
    ///
    /// # Errors
    ///
    /// idem's, or the one that was kept.
    ///
    /// # Panics
    ///
    /// Unless the call is over.
    pub fn result(&mut self) -> Result<Outcome<T>, E>
    where
        E: HandlerError,
    {
        let Stage::Over(outcome) = mem::replace(&mut self.stage, Stage::Taken) else {
            unreachable!("{OUT_OF_TURN}")
        };
        match (outcome.map_err(E::from_idem)?, self.held.take()) {
            (Outcome::Applied(()), Some(error)) => Err(error()),
            (outcome, _) => Ok(outcome.map(|()| {
                let value = self.value.take();
                value.expect("only a body that succeeded commits")
            })),
        }
    }
}

/// A body's result. To `report` it gives back an error that ends the call at once.
///
/// Only an error that is `Send` is kept for later, so the handler's future is `Send` even if its error is
/// not. Method lookup tells them apart, by falling back on [`NotSend`].
pub struct Ended<T, E>(pub Result<Option<T>, E>);

impl<'e, T, E: Send + 'e> Ended<T, E> {
    /// For an error that can be kept.
    pub fn report<DB: Backend>(self, run: &mut Run<'_, 'e, DB, T, E>) -> Option<E> {
        run.ended(Some(|error| Box::new(move || error)), self.0)
    }
}

/// See [`Ended`].
pub trait NotSend<T, E> {
    /// For an error that cannot.
    fn report<DB: Backend>(self, run: &mut Run<'_, '_, DB, T, E>) -> Option<E>;
}

impl<T, E> NotSend<T, E> for Ended<T, E> {
    fn report<DB: Backend>(self, run: &mut Run<'_, '_, DB, T, E>) -> Option<E> {
        run.ended(None, self.0)
    }
}

impl<'a, DB: Backend> Stage<'a, DB> {
    fn take_run(&mut self) -> flow::Run<'a, DB> {
        match mem::replace(self, Self::Taken) {
            Self::Guarded(run) => run,
            _ => unreachable!("{OUT_OF_TURN}"),
        }
    }
}

/// The future of [`Run::wants_body`].
pub struct WantsBody<'r, 'a, DB: Backend>(&'r mut Stage<'a, DB>);

impl<DB: Backend> Future for WantsBody<'_, '_, DB> {
    type Output = bool;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<bool> {
        let stage = &mut *self.get_mut().0;
        loop {
            *stage = match stage {
                Stage::Entering(guard) => match ready!(guard.poll_unpin(cx)) {
                    Ok(run) => Stage::Guarded(run),
                    Err(error) => Stage::Over(Err(error)),
                },
                Stage::Guarded(run) if run.has_body() => return Poll::Ready(true),
                Stage::Guarded(_) => Stage::Finishing(stage.take_run().finish(BodyEnd::Excused)),
                Stage::Finishing(end) => match ready!(end.poll_unpin(cx)) {
                    Next::Again(run) => Stage::Guarded(*run),
                    Next::Return(outcome) => Stage::Over(outcome),
                },
                Stage::Over(_) | Stage::Taken => return Poll::Ready(false),
            };
        }
    }
}
