//! The future that a handler's body runs in.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_channel::oneshot;
use tracing::Span;

use super::{Ambient, Handback};
use crate::Backend;

/// What surrounds a body while it is polled.
pub struct Surroundings<'a, DB: Backend> {
    pub(super) ambient: Ambient,
    pub(super) span: Option<&'a Span>,
    pub(super) group: Option<&'a oneshot::Sender<Handback<DB>>>,
    /// Whether the body may have to run again, and so must leave its arguments behind.
    pub may_repeat: bool,
}

impl<'a, DB: Backend> Surroundings<'a, DB> {
    /// Runs `body` with the handler's identity ambient. It gives `Ok(None)` if it has to run again.
    pub fn scope<F>(self, body: F) -> Body<'a, DB, F> {
        Body {
            body,
            surroundings: self,
        }
    }
}

pin_project_lite::pin_project! {
    pub struct Body<'a, DB: Backend, F> {
        #[pin]
        body: F,
        surroundings: Surroundings<'a, DB>,
    }
}

impl<DB: Backend, F: Future<Output = Result<T, E>>, T, E> Future for Body<'_, DB, F> {
    type Output = Result<Option<T>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Surroundings {
            ambient,
            span,
            group,
            ..
        } = this.surroundings;
        if group.is_some_and(oneshot::Sender::is_canceled) {
            return Poll::Ready(Ok(None));
        }
        let poll_body = || {
            let _entered = span.map(Span::enter);
            ambient.enter(|| this.body.poll(cx)).map_ok(Some)
        };
        if group.is_none() {
            return poll_body();
        }
        // In a group, even a panic may be a neighbour's fault.
        catch_unwind(AssertUnwindSafe(poll_body)).unwrap_or(Poll::Ready(Ok(None)))
    }
}
