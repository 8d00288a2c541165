//! The one error type, and what a caller should do about each kind.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use sqlx::error::DatabaseError;

use crate::backend;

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

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The database or a connection to it was not there. A commit may or may not have happened;
    /// the next delivery finds out.
    Unavailable,
    /// Another transaction was in the way: a lock wait ran out, or a deadlock or a serialisation
    /// failure ended this one.
    Busy,
    /// The database refused a statement for another reason.
    Database,
    /// The body ignored an error that ended its transaction, or ended the transaction itself.
    TransactionLost,
    /// A key, entity, version, scope or step is absent or blank.
    InvalidKey,
    /// Two different messages carry one key or one version.
    KeyConflict,
    /// The provider may have forgotten this message's outbound keys, so a call could repeat its
    /// effect. An operator has to reconcile and release the message.
    LateRedelivery,
    /// The program used idem in a way that cannot be made safe.
    Misuse,
    /// idem's tables are missing, or are of a version that this build cannot use.
    Schema,
    /// The program's handlers would share claims, or lose those that are stored.
    Registration,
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
                None => backend::classify(&**error).unwrap_or(Self::Database),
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
