//! The calls around a body.
//!
//! Their shape serves the user's compile time, as `benches/compile-time` measures it. A branch taken here is
//! checked once rather than in each handler; rustc is quicker to await a named future than a boxed one; and a
//! `Run` that is borrowed rather than moved needs no drop flags.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::returns::HandlerError;
use crate::flow::{self, Surroundings};
use crate::identity::Call;
use crate::{Backend, Error, Outcome, RunOn, Tx};

/// Runs the guard.
pub fn enter<'a, DB: Backend>(on: impl RunOn<DB> + 'a, call: Call) -> Entering<'a, DB> {
    Entering(flow::enter(on, call))
}

/// The future of [`enter`].
pub struct Entering<'a, DB: Backend>(BoxFuture<'a, Result<flow::Run<'a, DB>, Error>>);

impl<'a, DB: Backend> Future for Entering<'a, DB> {
    type Output = Run<'a, DB>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(cx).map(Some).map(Run)
    }
}

/// A call whose guard has run, or failed. The expansion ends it once: by `fail` or `finish`.
pub struct Run<'a, DB: Backend>(Option<Result<flow::Run<'a, DB>, Error>>);

impl<'a, DB: Backend> Run<'a, DB> {
    /// What the body runs with, unless the guard skipped it or failed.
    pub fn body(&mut self) -> Option<(&mut Tx<DB>, Surroundings<'_, DB>)> {
        self.0.as_mut()?.as_mut().ok()?.body()
    }

    /// The handler's result when its body returned `error`.
    pub fn fail<T, E>(&mut self, error: E) -> Result<T, E> {
        if let Ok(run) = self.end() {
            run.fail();
        }
        Err(error)
    }

    /// The handler's result when its body returned `value`, or did not run.
    pub fn finish<T, E: HandlerError>(&mut self, value: Option<T>) -> Finishing<'a, T, E> {
        let (commit, result) = match (self.end().map(flow::Run::finish), value) {
            (Ok(Outcome::Applied(commit)), Some(value)) => {
                (Some(commit), Ok(Outcome::Applied(value)))
            }
            (Ok(Outcome::Stale), _) => (None, Ok(Outcome::Stale)),
            (skipped, _) => (None, skipped.map(|_| Outcome::Duplicate)),
        };
        Finishing {
            commit,
            result: Some(result),
            convert: E::from_idem,
        }
    }

    fn end(&mut self) -> Result<flow::Run<'a, DB>, Error> {
        self.0.take().expect("a run ends once")
    }
}

/// The future of [`Run::finish`].
pub struct Finishing<'a, T, E> {
    commit: Option<BoxFuture<'a, Result<(), Error>>>,
    /// Stands only once any commit has succeeded.
    result: Option<Result<Outcome<T>, Error>>,
    convert: fn(Error) -> E,
}

impl<T, E> Unpin for Finishing<'_, T, E> {}

impl<T, E> Future for Finishing<'_, T, E> {
    type Output = Result<Outcome<T>, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(commit) = &mut self.commit {
            ready!(commit.poll_unpin(cx)).map_err(self.convert)?;
        }
        let result = self.result.take().expect("not polled again once ready");
        Poll::Ready(result.map_err(self.convert))
    }
}
