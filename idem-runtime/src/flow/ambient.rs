//! The identity of the running handler, within reach of code at any depth below its body.

use std::fmt;
use std::sync::Arc;

use super::attempt::Attempt;
use crate::store::Message;

tokio::task_local! {
    static CURRENT: Ambient;
}

/// The handler whose body is running, for middleware that keys another client's requests.
///
/// It follows `await`s, not `spawn`s: a spawned task may outlive the transaction, and has none.
#[derive(Clone)]
pub struct Ambient(Arc<Running>);

struct Running {
    message: Arc<Message>,
    pool_id: usize,
    /// Shared with the handlers that are nested in this one's transaction.
    attempt: Arc<Attempt>,
    caller: Option<Ambient>,
}

impl Ambient {
    /// The innermost handler whose body is running this code.
    #[must_use]
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// The handler's name.
    #[must_use]
    pub fn handler(&self) -> &'static str {
        self.0.message.handler.name
    }

    pub(super) fn outermost(pool_id: usize, attempt: &Arc<Attempt>) -> Self {
        Self(Arc::new(Running {
            message: Arc::clone(&attempt.message),
            pool_id,
            attempt: Arc::clone(attempt),
            caller: Self::current(),
        }))
    }

    pub(crate) fn nested(&self, message: Arc<Message>) -> Self {
        let (pool_id, attempt) = (self.0.pool_id, Arc::clone(&self.0.attempt));
        Self(Arc::new(Running {
            message,
            pool_id,
            attempt,
            caller: Some(self.clone()),
        }))
    }

    pub(crate) fn enter<T>(&self, poll_body: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self.clone(), poll_body)
    }

    /// The calling handler that holds a transaction on this pool, if any does.
    pub(crate) fn running_on(pool_id: usize) -> Option<Self> {
        std::iter::successors(Self::current(), |inner| inner.0.caller.clone())
            .find(|outer| outer.0.pool_id == pool_id)
    }

    pub(crate) fn message(&self) -> &Arc<Message> {
        &self.0.message
    }

    /// Whether it runs inside another handler's transaction.
    pub(crate) fn is_nested(&self) -> bool {
        !Arc::ptr_eq(&self.0.message, &self.0.attempt.message)
    }

    pub(crate) fn attempt(&self) -> &Attempt {
        &self.0.attempt
    }
}

impl fmt::Debug for Ambient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ambient")
            .field("handler", &self.handler())
            .finish_non_exhaustive()
    }
}
