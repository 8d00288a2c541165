//! An outbound key, and the ways to take one.

use std::fmt;

use super::Step;
use crate::flow::Use;
use crate::identity::{Quoted, digest, refuse_placeholder, usable};
use crate::{Ambient, Backend, Error, ErrorKind, Result, StableKey, Tx};

/// The idempotency key of one outbound call. See [`Tx::outbound_key`](crate::Tx::outbound_key).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OutboundKey(pub(crate) String);

impl OutboundKey {
    pub(crate) fn given(id: &(impl StableKey + ?Sized)) -> Result<Self> {
        usable(id.key_text()).map(Self).ok_or_else(|| {
            let message = "the id given to `outbound_key_as` is absent, blank or the nil UUID, so the provider \
                           would take different calls for one; pass an id that every message has";
            Error::new(ErrorKind::InvalidKey, message)
        })
    }

    /// The key's text.
    #[must_use]
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for OutboundKey {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for OutboundKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<OutboundKey> for String {
    fn from(key: OutboundKey) -> Self {
        key.0
    }
}

/// Lets a key go straight into `.header("Idempotency-Key", key)`.
#[cfg(feature = "reqwest")]
impl TryFrom<OutboundKey> for http::HeaderValue {
    type Error = http::header::InvalidHeaderValue;

    fn try_from(key: OutboundKey) -> Result<Self, Self::Error> {
        key.0.try_into()
    }
}

impl<DB: Backend> Tx<DB> {
    /// The idempotency key for one outbound call: a UUID that is the same on every delivery of this
    /// message, and different for every step.
    ///
    /// A step is a label, such as `"charge"`, or a tuple, such as `("refund", line.id)`.
    ///
    /// # Errors
    ///
    /// If this run already took the step, if a part of it is blank, or if the message was first
    /// tried longer ago than the handler's `outbound_window`. Make no call then.
    pub fn outbound_key(&self, step: impl Step) -> Result<OutboundKey> {
        take(&self.ambient, &step, None, Use::Spent)
    }

    /// Like [`outbound_key`](Self::outbound_key), but the key is `id` itself, for services that
    /// already send a message's id as its key.
    ///
    /// # Errors
    ///
    /// As for `outbound_key`; and if `id` is absent or blank.
    pub fn outbound_key_as(
        &self,
        step: impl Step,
        id: &(impl StableKey + ?Sized),
    ) -> Result<OutboundKey> {
        let key = OutboundKey::given(id)?;
        self.ambient
            .attempt()
            .show_key(key.as_str(), format_args!("`outbound_key_as`"));
        take(&self.ambient, &step, Some(key), Use::Spent)
    }
}

impl Ambient {
    /// The key that [`Tx::outbound_key`](crate::Tx::outbound_key) would give for `step`.
    ///
    /// # Errors
    ///
    /// As for `Tx::outbound_key`, and once the handler has returned.
    pub async fn outbound_key(&self, step: impl Step) -> Result<OutboundKey> {
        self.attempt().catch_up(self.message()).await?;
        take(self, &step, None, Use::Spent)
    }
}

/// Derives the key of `step` and puts it to `purpose`. A `given` key is sent in its place.
pub(super) fn take(
    ambient: &Ambient,
    step: &impl Step,
    given: Option<OutboundKey>,
    purpose: Use,
) -> Result<OutboundKey> {
    let derived = Derived::new(ambient, step)?;
    refuse_placeholder(ambient.message().handler, "outbound key", given.as_slice())?;
    let sent = given.unwrap_or_else(|| derived.key.clone());
    ambient.attempt().permit(ambient.message(), sent.as_str())?;
    derived.take(ambient, purpose).map(|_| sent)
}

/// The key of a step, before it is taken.
pub(super) struct Derived {
    pub(super) key: OutboundKey,
    step: Vec<String>,
}

impl Derived {
    pub(super) fn new(ambient: &Ambient, step: &impl Step) -> Result<Self> {
        let (message, name) = (ambient.message(), ambient.handler());
        let Some(step) = step
            .parts()
            .into_iter()
            .map(usable)
            .collect::<Option<Vec<_>>>()
        else {
            let message = format!(
                "`{name}` asked for the key of a step with an absent or blank part, which different calls would \
                 share; name each step with a label and ids that are always set"
            );
            return Err(Error::new(ErrorKind::InvalidKey, message));
        };
        refuse_placeholder(message.handler, "outbound step", &step)?;
        let key =
            OutboundKey(digest::outbound(message.digest, &message.version, &step).to_string());
        Ok(Self { key, step })
    }

    pub(super) fn take(self, ambient: &Ambient, purpose: Use) -> Result<OutboundKey> {
        let (attempt, step) = (ambient.attempt(), Quoted(&self.step));
        if attempt.take(ambient.message(), self.key.as_str(), purpose) {
            attempt.show_key(self.key.as_str(), format_args!("step {step}"));
            return Ok(self.key);
        }
        let message = format!(
            "`{}` used the outbound step {step} twice for one message, so the provider would replay the first \
             call instead of making the second; give each call its own step, such as `(\"refund\", line.id)`, \
             or a `RequestStep` with the middleware",
            ambient.handler()
        );
        Err(Error::new(ErrorKind::Misuse, message))
    }
}
