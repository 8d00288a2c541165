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
    message: Arc<str>,
    cause: Cause,
    /// Whether the fault was that of a connection which has now been replaced.
    is_stale: bool,
}

/// Holds the kind one step down the chain of sources, since `#[error(transparent)]` hides the first.
#[derive(Clone, Debug)]
struct Cause {
    kind: ErrorKind,
    source: Option<Arc<sqlx::Error>>,
}

impl ErrorKind {
    /// The kind of the first idem or sqlx error in a handler error's chain of sources.
    #[must_use]
    pub fn of(error: &(dyn StdError + 'static)) -> Option<Self> {
        std::iter::successors(Some(error), |&error| error.source()).find_map(|error| {
            // It does not give sqlx's error as its source.
            #[cfg(feature = "sea-orm")]
            if let Some(sea_orm::RuntimeErr::SqlxError(error)) = error.downcast_ref() {
                return Some(Self::of_sqlx(error));
            }
            let own = error.downcast_ref().map(|cause: &Cause| cause.kind);
            own.or_else(|| error.downcast_ref().map(Self::of_sqlx))
                .or_else(|| {
                    error
                        .downcast_ref::<Box<dyn DatabaseError>>()
                        .map(|error| Self::of_database(&**error))
                })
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

    fn of_database(error: &dyn DatabaseError) -> Self {
        let own = error.try_downcast_ref().map(Error::kind);
        own.or_else(|| codes::classify(error))
            .unwrap_or(Self::Database)
    }

    fn of_sqlx(error: &sqlx::Error) -> Self {
        use sqlx::Error as Sqlx;
        match error {
            Sqlx::Database(error) => Self::of_database(&**error),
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
            message: message.into(),
            cause: Cause { kind, source: None },
            is_stale: false,
        }
    }

    /// Says what the database's error means here, and keeps that error as the source.
    pub(crate) fn explained(mut self, kind: ErrorKind, message: impl Into<Arc<str>>) -> Self {
        (self.cause.kind, self.message) = (kind, message.into());
        self
    }

    fn database_error(&self) -> Option<&dyn DatabaseError> {
        self.cause.source.as_ref()?.as_database_error()
    }

    pub(crate) fn is_from_server(&self) -> bool {
        self.database_error().is_some()
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.database_error().is_some_and(codes::is_read_only)
    }

    pub(crate) fn is_missing_table(&self) -> bool {
        self.database_error().is_some_and(codes::is_missing_table)
    }

    pub(crate) fn is_unique_violation(&self) -> bool {
        self.database_error()
            .is_some_and(DatabaseError::is_unique_violation)
    }

    pub(crate) fn on_stale_connection(self) -> Self {
        Self {
            is_stale: true,
            ..self
        }
    }

    /// Whether a new transaction could succeed at once.
    pub(crate) fn is_passing(&self) -> bool {
        self.is_stale || self.kind() == ErrorKind::Busy
    }

    /// What kind of error this is.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        self.cause.kind
    }

    /// Whether delivering the message again can succeed with no change to it or to the program.
    #[must_use]
    pub fn is_retryable(&self) -> bool {
        self.kind().is_retryable()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self.cause.source.as_deref() {
            Some(source) if ErrorKind::of_sqlx(source) == self.kind() => Some(source),
            _ => Some(&self.cause),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ErrorKind::{:?}", self.kind)
    }
}

impl StdError for Cause {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

impl From<sqlx::Error> for Error {
    fn from(source: sqlx::Error) -> Self {
        let mut error = Self::new(ErrorKind::of_sqlx(&source), source.to_string());
        error.cause.source = Some(Arc::new(source));
        error
    }
}

/// Lets a handler return SeaORM's error.
#[cfg(feature = "sea-orm")]
impl From<Error> for sea_orm::DbErr {
    fn from(error: Error) -> Self {
        Self::Exec(sea_orm::RuntimeErr::SqlxError(Arc::new(error.into())))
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
