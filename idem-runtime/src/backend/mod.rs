//! What differs between databases, behind one sealed trait. Nothing here knows of handlers.

mod driver;
#[cfg(feature = "mysql")]
mod mysql;
pub(crate) mod partition;
#[cfg(feature = "postgres")]
mod postgres;
mod rows;
mod session;
#[cfg(feature = "sqlite")]
mod sqlite;
mod sweep;

use std::time::Duration;

use sqlx::error::DatabaseError;

pub(crate) use self::driver::{Driver, QueryParts, Reply, Row, Sql};
pub(crate) use self::rows::{Advance, Claim, Prior};
pub(crate) use self::session::Session;
pub(crate) use self::sweep::{Counts, Selection, Sweep};
use crate::key::Digest;
use crate::{Error, ErrorKind};

/// A database that idem runs on: `sqlx::Sqlite`, `sqlx::Postgres` or `sqlx::MySql`, each behind
/// its feature. Name it to write a handler or a helper for all of them. It cannot be implemented.
#[diagnostic::on_unimplemented(
    message = "idem-runtime was built without support for `{Self}`",
    note = "turn on its `sqlite`, `postgres` or `mysql` feature; other databases, and `sqlx::Any`, are not supported"
)]
pub trait Backend: sqlx::Database + Dialect + Sweep {}

#[diagnostic::do_not_recommend]
impl<DB: Sweep> Backend for DB {}

/// How many calls a transaction serves.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    OneCall,
    Group,
}

/// How long a body in a group waits for a lock. Groups lock rows in any order, so they deadlock
/// where single calls would not, and PostgreSQL takes a second to notice.
pub(crate) const GROUP_LOCK_WAIT: Duration = Duration::from_millis(10);

/// A database operation in progress.
pub trait Pending<T>: Future<Output = Result<T, Error>> + Send {}

impl<T, F: Future<Output = Result<T, Error>> + Send> Pending<T> for F {}

/// The SQL and the protocol of one database.
pub trait Dialect: Driver {
    /// The schema's scripts. The last one that ran is the stored version, counting from 1.
    const MIGRATIONS: &[&str];
    /// Begins a transaction in which this process may run migrations.
    const BEGIN_MIGRATION: &str;
    /// Counts the tables called `idem_schema`, without raising an error if there is none.
    const COUNT_SCHEMA_TABLES: &str;
    /// The database's clock in Unix milliseconds.
    const NOW_MS: &str;
    /// The database's clock as `idem_claims.claimed_at` holds it.
    const CLAIM_CLOCK: &str;
    /// Whether parameters are written `$1`, `$2` instead of `?`.
    const NUMBERED_PARAMETERS: bool = false;
    /// Whether a pooler may move a connection to another server session between transactions.
    const POOLED_BY_TRANSACTION: bool = false;
    /// Whether one transaction's writes shut out all others.
    const ONE_WRITER: bool = false;
    /// Whether a connection can still be used after a query's future was dropped.
    const SURVIVES_CANCELLATION: bool = true;
    /// Whether a dropped savepoint leaves sqlx's count only once the connection's thread gets to it.
    const COUNTS_DEPTH_LATE: bool = false;
    /// Whether a group's transaction runs under [`GROUP_LOCK_WAIT`].
    const LIMITS_GROUP_LOCK_WAITS: bool = false;
    /// Fails if the session's transaction has failed or ended. Needed where neither stops a body's
    /// later writes.
    const CHECK_ALIVE: Option<&str> = None;
    /// Ends a `SELECT` so that it sees a row that the guard ran into after the snapshot was taken.
    const READ_LATEST: &str = "";
    /// The first words of statements that commit implicitly.
    const IMPLICIT_COMMITS: &[&str] = &[];

    /// What a store learns about its server once.
    type Settings: Send + Sync;
    /// What a session keeps from one transaction to the next.
    type State: Send + Sync;

    fn settings(connection: &mut Self::Connection) -> impl Pending<Self::Settings>;
    fn state(settings: &Self::Settings) -> Self::State;

    /// The SQL that begins the session's next transaction.
    fn begin_sql(state: &Self::State, sharing: Sharing) -> String;
    /// Readies a connection fresh from the pool. [`Self::detach`] undoes it, even if cut short.
    fn attach(_: &mut Self::Connection, _: &mut Self::State) -> impl Pending<()> {
        async { Ok(()) }
    }
    /// Commits durably, or fails if the transaction is not the one that the session began.
    fn commit(connection: &mut Self::Connection, state: &Self::State) -> impl Pending<()>;
    /// Rolls back, whatever state the transaction is in.
    fn rollback(connection: &mut Self::Connection, state: &Self::State) -> impl Pending<()>;
    /// Leaves a connection, now outside any transaction, as the pool gave it.
    fn detach(connection: &mut Self::Connection, state: &Self::State) -> impl Pending<()>;

    /// Inserts claims in the given order, and returns the digests of those that were new.
    fn claim(
        session: &mut Session<Self>,
        claims: &[&Claim],
        wait: Duration,
    ) -> impl Pending<Vec<Digest>>;
    /// Locks entities in the given order, raises each version that is lower, and returns what
    /// each entity held before.
    fn advance(
        session: &mut Session<Self>,
        advances: &[&Advance],
        wait: Duration,
    ) -> impl Pending<Vec<Prior>>;

    /// Ends an `INSERT` so that it skips a row whose primary key, `column`, is taken.
    fn skip_existing(column: &str) -> String {
        format!("ON CONFLICT ({column}) DO NOTHING")
    }
    fn rows_affected(result: &Self::QueryResult) -> u64;
}

/// What an error from any of the enabled databases means, if it is more than a refused statement.
pub(crate) fn classify(error: &dyn DatabaseError) -> Option<ErrorKind> {
    let classifiers: &[fn(&dyn DatabaseError) -> Option<ErrorKind>] = &[
        #[cfg(feature = "mysql")]
        mysql::classify,
        #[cfg(feature = "postgres")]
        postgres::classify,
        #[cfg(feature = "sqlite")]
        sqlite::classify,
    ];
    classifiers.iter().find_map(|classify| classify(error))
}
