//! The future that a handler's body runs in.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use tracing::Span;

use super::host::ToGroup;
use super::{Ambient, Handback};
use crate::Backend;

/// What surrounds a body while it is polled.
pub struct Surroundings<'a, DB: Backend> {
    pub(super) ambient: Ambient,
    pub(super) span: Option<&'a Span>,
    pub(super) group: Option<&'a mut ToGroup<DB>>,
}

impl<'a, DB: Backend> Surroundings<'a, DB> {
    /// Runs `body` with the handler's identity ambient.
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
    type Output = Result<T, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Surroundings {
            ambient,
            span,
            group,
        } = this.surroundings;
        let poll_body = || {
            let _entered = span.map(Span::enter);
            ambient.enter(|| this.body.poll(cx))
        };
        let Some(handback) = group else {
            return poll_body();
        };

        // A failure in a group may be a neighbour's fault, so the caller must not see it. The call
        // stays pending until the batch drops it and runs it again, alone.
        if handback.is_some() {
            match catch_unwind(AssertUnwindSafe(poll_body)) {
                Ok(Poll::Ready(Ok(value))) => return Poll::Ready(Ok(value)),
                Ok(Poll::Pending) => {}
                Ok(Poll::Ready(Err(_))) | Err(_) => {
                    drop(handback.take().map(|batch| batch.send(Handback::Failed)));
                }
            }
        }
        Poll::Pending
    }
}
