//! What differs between databases in running a transaction, behind one sealed trait.

use std::time::Duration;

use super::driver::Driver;
use crate::Result;

/// A database that idem runs on: `sqlx::Sqlite`, `sqlx::Postgres` or `sqlx::MySql`, each behind
/// its feature. Name it to write a handler or a helper for all of them. It cannot be implemented.
#[diagnostic::on_unimplemented(
    message = "idem-runtime was built without support for `{Self}`",
    note = "turn on its `sqlite`, `postgres` or `mysql` feature; other databases, and `sqlx::Any`, are not supported"
)]
pub trait Backend: sqlx::Database + Dialect {}

#[diagnostic::do_not_recommend]
impl<DB: Dialect> Backend for DB {}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    MySql,
    Postgres,
    Sqlite,
}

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
pub trait Pending<T>: Future<Output = Result<T>> + Send {}

impl<T, F: Future<Output = Result<T>> + Send> Pending<T> for F {}

/// The protocol of one database.
pub trait Dialect: Driver {
    /// For the few statements that each database spells in its own way.
    const KIND: Kind;
    /// The database's clock in Unix milliseconds.
    const NOW_MS: &str;
    /// Whether one transaction's writes shut out all others.
    const ONE_WRITER: bool = false;
    /// Whether a connection can still be used after a query's future was dropped.
    const SURVIVES_CANCELLATION: bool = true;
    /// Whether a dropped savepoint leaves sqlx's count only once the connection's thread gets to it.
    const COUNTS_DEPTH_LATE: bool = false;
    /// Fails if the connection's transaction has failed or ended. Needed where neither stops a body's
    /// later writes.
    const CHECK_ALIVE: Option<&str> = None;
    /// The first words of statements that commit implicitly.
    const IMPLICIT_COMMITS: &[&str] = &[];

    /// What a store learns about its server once.
    type Settings: Send + Sync;
    /// What a connection keeps from one transaction to the next.
    type State: Send + Sync;

    fn settings(connection: &mut Self::Connection) -> impl Pending<Self::Settings>;
    fn state(settings: &Self::Settings) -> Self::State;

    /// The SQL that begins the connection's next transaction.
    fn begin_sql(state: &Self::State, sharing: Sharing) -> String;
    /// Readies a connection fresh from the pool. [`Self::detach`] undoes it, even if cut short.
    fn attach(_: &mut Self::Connection, _: &mut Self::State) -> impl Pending<()> {
        async { Ok(()) }
    }
    /// Commits durably, or fails if the transaction is not the one that idem began.
    fn commit(connection: &mut Self::Connection, state: &Self::State) -> impl Pending<()>;
    /// Rolls back, whatever state the transaction is in.
    fn rollback(connection: &mut Self::Connection, state: &Self::State) -> impl Pending<()>;
    /// Leaves a connection, now outside any transaction, as the pool gave it.
    fn detach(connection: &mut Self::Connection, state: &Self::State) -> impl Pending<()>;

    /// `statements`, the first under a lock wait of its own; and what undoes that if they fail.
    fn limit_lock_wait(
        _: &Self::State,
        statements: String,
        _: Duration,
    ) -> (String, Option<&'static str>) {
        (statements, None)
    }

    fn rows_affected(result: &Self::QueryResult) -> u64;
}

/// A wait in the range of PostgreSQL's settings, where zero would mean no limit.
pub(crate) fn milliseconds(wait: Duration) -> i32 {
    i32::try_from(wait.as_millis()).unwrap_or(i32::MAX).max(1)
}
