//! The identity of the running handler, within reach of code at any depth below its body.

use std::fmt;
use std::sync::Arc;

use super::attempt::{Attempt, OpenAttempt, Use};
use crate::backend::Session;
use crate::call::{self, Identity, Quoted};
use crate::{Backend, Error, ErrorKind, OutboundKey, Step, key};

tokio::task_local! {
    static CURRENT: Ambient;
}

/// The handler whose body is running, for middleware that keys another client's requests.
///
/// It follows `await`s, not `spawn`s: a spawned task may outlive the transaction, and has none.
#[derive(Clone)]
pub struct Ambient(Arc<Running>);

struct Running {
    message: Arc<Identity>,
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

    /// The key that [`Tx::outbound_key`](crate::Tx::outbound_key) would give for `step`.
    ///
    /// # Errors
    ///
    /// As for `Tx::outbound_key`, and once the handler has returned.
    pub async fn outbound_key(&self, step: impl Step) -> Result<OutboundKey, Error> {
        let key = self.take_once(&step, None)?;
        self.0.attempt.recorded().await?;
        Ok(key)
    }

    pub(crate) fn outermost(message: Arc<Identity>, pool_id: usize, attempt: &OpenAttempt) -> Self {
        Self(Arc::new(Running {
            message,
            pool_id,
            attempt: attempt.shared(),
            caller: Self::current(),
        }))
    }

    pub(crate) fn nested(&self, message: Arc<Identity>) -> Self {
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

    #[cfg(feature = "reqwest")]
    pub(super) fn attempt(&self) -> &Attempt {
        &self.0.attempt
    }

    #[cfg(feature = "testing")]
    pub(crate) fn show_to_probe(&self, key: &str, origin: fmt::Arguments<'_>) {
        self.0.attempt.show_to_probe(key, origin);
    }

    /// Readies a nested handler, whose guard has let it run, to call out.
    pub(crate) async fn admit_nested<DB: Backend>(
        &self,
        session: &mut Session<DB>,
    ) -> Result<(), Error> {
        self.0.attempt.admit_nested(&self.0.message, session).await
    }

    pub(crate) fn take_once(
        &self,
        step: &impl Step,
        given: Option<OutboundKey>,
    ) -> Result<OutboundKey, Error> {
        self.take(step, given, Use::Spent)
    }

    /// Derives the key of `step` and puts it to `purpose`. A `given` key is sent in its place.
    pub(super) fn take(
        &self,
        step: &impl Step,
        given: Option<OutboundKey>,
        purpose: Use,
    ) -> Result<OutboundKey, Error> {
        let (message, name) = (&self.0.message, self.handler());
        let Some(step) = step
            .parts()
            .into_iter()
            .map(call::usable)
            .collect::<Option<Vec<_>>>()
        else {
            let message = format!(
                "`{name}` asked for the key of a step with an absent or blank part, which different calls would \
                 share; name each step with a label and ids that are always set"
            );
            return Err(Error::new(ErrorKind::InvalidKey, message));
        };
        let key = OutboundKey(key::outbound(message.digest, &message.version, &step).to_string());
        let sent = given.unwrap_or_else(|| key.clone());
        if self.0.attempt.take(&key, &sent, purpose, message)? {
            #[cfg(feature = "testing")]
            self.show_to_probe(key.as_str(), format_args!("step {}", Quoted(&step)));
            return Ok(sent);
        }
        let message = format!(
            "`{name}` used the outbound step {} twice for one message, so the provider would replay the first \
             call instead of making the second; give each call its own step, such as `(\"refund\", line.id)`, \
             or a `RequestStep` with the middleware",
            Quoted(&step)
        );
        Err(Error::new(ErrorKind::Misuse, message))
    }
}

impl fmt::Debug for Ambient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ambient")
            .field("handler", &self.handler())
            .finish_non_exhaustive()
    }
}
