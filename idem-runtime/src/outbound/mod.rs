//! Keys for calls that do not roll back with the transaction.

mod ambient;
mod attempt;
mod attempt_log;
mod late;
#[cfg(feature = "reqwest")]
pub mod middleware;
mod record;
mod step;

use std::fmt;

pub use self::ambient::Ambient;
pub(crate) use self::attempt::OpenAttempt;
pub(crate) use self::attempt_log::CallsOut;
pub use self::step::Step;
use crate::{Error, ErrorKind, StableKey, call};

/// The idempotency key of one outbound call. See [`Tx::outbound_key`](crate::Tx::outbound_key).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OutboundKey(pub(crate) String);

impl OutboundKey {
    pub(crate) fn given(id: &(impl StableKey + ?Sized)) -> Result<Self, Error> {
        call::usable(id.key_text()).map(Self).ok_or_else(|| {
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
