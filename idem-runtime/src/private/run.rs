//! The calls around a body.
//!
//! Their shape serves the user's compile time, as `benches/compile-time` measures it. A branch taken here is
//! checked once rather than in each handler; rustc is quicker to await a named future than a boxed one; and a
//! `Run` that is borrowed rather than moved needs no drop flags.

use std::future;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::argument::Held;
use super::returns::HandlerError;
use crate::flow::{self, BodyEnd, Next, Repeat, Surroundings};
use crate::identity::Call;
use crate::{Backend, Error, Outcome, RunOn, Tx};

/// Runs the guard.
pub fn enter<'a, DB: Backend>(
    on: impl RunOn<DB> + 'a,
    call: Call,
    repeat: Repeat,
) -> Entering<'a, DB> {
    Entering(flow::enter(on, call, repeat))
}

/// The future of [`enter`].
pub struct Entering<'a, DB: Backend>(BoxFuture<'a, Result<flow::Run<'a, DB>, Error>>);

impl<'a, DB: Backend> Future for Entering<'a, DB> {
    type Output = Run<'a, DB>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(cx).map(Some).map(Run)
    }
}

/// A call whose guard has run, or failed. The expansion ends each run of the body by `fail` or `finish`.
pub struct Run<'a, DB: Backend>(Option<Result<flow::Run<'a, DB>, Error>>);

impl<'a, DB: Backend> Run<'a, DB> {
    /// What the body runs with, unless the guard skipped it or failed.
    pub fn body(&mut self) -> Option<(&mut Tx<DB>, Surroundings<'_, DB>)> {
        self.0.as_mut()?.as_mut().ok()?.body()
    }

    /// After the body returned `error`: gives it back as the handler's result, or keeps what
    /// [`finish`](Self::finish) needs of it. Only an error with a `holder` is kept, so the handler's
    /// future is `Send` even if its error is not.
    ///
    /// # Errors
    ///
    /// `error`, if the call is over.
    pub fn fail<'e, E>(
        &mut self,
        holder: Option<fn(E) -> Held<'e, E>>,
        error: E,
    ) -> Result<Option<Held<'e, E>>, E> {
        match (&self.0, holder) {
            (Some(Ok(run)), Some(hold)) if run.defers_failure() => Ok(Some(hold(error))),
            (Some(Ok(run)), _) if run.excuses_failure() => Ok(None),
            _ => {
                self.end().into_iter().for_each(flow::Run::fail);
                Err(error)
            }
        }
    }

    /// The handler's result, or `None` if its body is to run again.
    pub fn finish<'r, 'e, T, E: HandlerError>(
        &'r mut self,
        value: Option<T>,
        held: Option<Held<'e, E>>,
    ) -> Finishing<'r, 'a, 'e, DB, T, E> {
        let body = match (&value, &held) {
            (Some(_), _) => BodyEnd::Succeeded,
            (None, Some(_)) => BodyEnd::Failed,
            (None, None) => BodyEnd::Excused,
        };
        let next = match self.end() {
            Ok(run) => run.finish(body),
            Err(error) => Box::pin(future::ready(Next::Return(Err(error)))),
        };
        Finishing {
            run: self,
            next,
            value,
            held,
            convert: E::from_idem,
        }
    }

    fn end(&mut self) -> Result<flow::Run<'a, DB>, Error> {
        self.0.take().expect("a run ends once")
    }
}

/// For the end of a handler whose body cannot run again.
///
/// # Panics
///
/// Always: such a handler joins no group.
pub fn not_repeated() -> ! {
    unreachable!("a body runs again only with its arguments")
}

/// The future of [`Run::finish`].
pub struct Finishing<'r, 'a, 'e, DB: Backend, T, E> {
    run: &'r mut Run<'a, DB>,
    next: BoxFuture<'a, Next<'a, DB>>,
    /// The body's result, which stands only once `next` says so.
    value: Option<T>,
    held: Option<Held<'e, E>>,
    convert: fn(Error) -> E,
}

impl<DB: Backend, T, E> Unpin for Finishing<'_, '_, '_, DB, T, E> {}

impl<DB: Backend, T, E> Future for Finishing<'_, '_, '_, DB, T, E> {
    type Output = Option<Result<Outcome<T>, E>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = match ready!(self.next.poll_unpin(cx)) {
            Next::Again(again) => {
                self.run.0 = Some(Ok(*again));
                return Poll::Ready(None);
            }
            Next::Return(result) => result.map_err(self.convert),
        };
        Poll::Ready(Some(result.and_then(|outcome| match self.held.take() {
            Some(error) => Err(error()),
            None => Ok(outcome.map(|()| {
                self.value
                    .take()
                    .expect("only a body that succeeded commits")
            })),
        })))
    }
}
