//! The one error type.

mod codes;
mod kind;

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use sqlx::error::DatabaseError;

pub use self::kind::ErrorKind;
use crate::identity::InvalidKey;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why idem could not handle a message. The message must not be acknowledged.
///
/// It converts into `sqlx::Error`, so a handler may return that. Its text names handlers and
/// keys, never payloads.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    source: Option<Arc<sqlx::Error>>,
}

impl ErrorKind {
    /// The kind of the first idem or sqlx error in a handler error's chain of sources.
    #[must_use]
    pub fn of(error: &(dyn StdError + 'static)) -> Option<Self> {
        std::iter::successors(Some(error), |&error| error.source()).find_map(|error| {
            let own = error.downcast_ref().map(Error::kind);
            own.or_else(|| error.downcast_ref().map(Self::of_sqlx))
        })
    }

    /// Whether delivering the message again can succeed with no change to it or to the program.
    #[must_use]
    pub fn is_retryable(self) -> bool {
        matches!(
            self,
            Self::Unavailable | Self::Busy | Self::Database | Self::TransactionLost
        )
    }

    fn of_sqlx(error: &sqlx::Error) -> Self {
        use sqlx::Error as Sqlx;
        match error {
            Sqlx::Database(error) => match error.try_downcast_ref::<Error>() {
                Some(own) => own.kind,
                None => codes::classify(&**error).unwrap_or(Self::Database),
            },
            Sqlx::Io(_)
            | Sqlx::Tls(_)
            | Sqlx::PoolTimedOut
            | Sqlx::PoolClosed
            | Sqlx::WorkerCrashed => Self::Unavailable,
            _ => Self::Database,
        }
    }
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Arc<str>>) -> Self {
        Self {
            kind,
            message: message.into(),
            source: None,
        }
    }

    /// Says what the database's error means here, and keeps that error as the source.
    pub(crate) fn explained(self, kind: ErrorKind, message: impl Into<Arc<str>>) -> Self {
        Self {
            source: self.source,
            ..Self::new(kind, message)
        }
    }

    /// What kind of error this is.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether delivering the message again can succeed with no change to it or to the program.
    #[must_use]
    pub fn is_retryable(&self) -> bool {
        self.kind.is_retryable()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

impl From<sqlx::Error> for Error {
    fn from(source: sqlx::Error) -> Self {
        let kind = ErrorKind::of_sqlx(&source);
        let error = Self::new(kind, source.to_string());
        Self {
            source: Some(Arc::new(source)),
            ..error
        }
    }
}

impl From<InvalidKey> for Error {
    fn from(InvalidKey(message): InvalidKey) -> Self {
        Self::new(ErrorKind::InvalidKey, message)
    }
}

/// Lets an idem error travel inside `sqlx::Error` and be found again by `try_downcast_ref`.
impl DatabaseError for Error {
    fn message(&self) -> &str {
        &self.message
    }

    fn as_error(&self) -> &(dyn StdError + Send + Sync + 'static) {
        self
    }

    fn as_error_mut(&mut self) -> &mut (dyn StdError + Send + Sync + 'static) {
        self
    }

    fn into_error(self: Box<Self>) -> Box<dyn StdError + Send + Sync + 'static> {
        self
    }

    fn kind(&self) -> sqlx::error::ErrorKind {
        sqlx::error::ErrorKind::Other
    }
}
