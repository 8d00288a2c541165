//! What differs between databases in running a transaction, behind one sealed trait.

use std::hash::Hasher;
use std::time::Duration;

use sqlx::Encode;

use super::driver::Driver;
use super::isolation::Isolation;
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

/// What a transaction is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// One call, at the application's isolation level and behind the fence.
    Call,
    /// The same for a group of calls.
    Group,
    /// idem's own statements, committed as durably as a call's.
    Write,
    /// idem's own statements, where no message depends on the commit.
    Upkeep,
}

impl Purpose {
    pub(super) fn runs_bodies(self) -> bool {
        matches!(self, Self::Call | Self::Group)
    }
}

/// What a dialect needs to know of a transaction.
#[derive(Clone, Copy)]
pub struct Terms {
    pub(super) purpose: Purpose,
    /// For one that runs bodies. `None` is the session's own.
    pub(super) isolation: Option<Isolation>,
    pub(super) token: u32,
    /// Whether the connection goes back to the pool after it.
    pub(super) is_last: bool,
    /// Whether its fence has been put off, and its body has not needed one so far.
    pub(super) is_unfenced: bool,
}

/// Whether all that a transaction wrote or saw is sure to survive a crash or a failover.
#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    Sure,
    /// It will be, once one more write has committed.
    NeedsWrite,
    /// The same, and that write will have to wait for a standby.
    NeedsStandby,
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
    /// The first words of statements that commit implicitly.
    const IMPLICIT_COMMITS: &[&str] = &[];

    /// What a store learns about its server once.
    type Settings: Send + Sync;
    /// What a connection keeps from one transaction to the next.
    type State: Send + Sync;
    type Meter: Send;

    fn settings(connection: &mut Self::Connection) -> impl Pending<Self::Settings>;
    fn state(settings: &Self::Settings) -> Self::State;

    /// Readies a connection fresh from the pool. [`Self::detach`] undoes it, even if cut short.
    fn attach(_: &mut Self::Connection, _: &mut Self::State) -> impl Pending<()> {
        async { Ok(()) }
    }
    /// The SQL that begins a transaction. It returns no rows.
    fn begin_sql(state: &mut Self::State, terms: Terms) -> String;
    /// Fails if a call's transaction has failed or ended. Needed where a body could miss that.
    fn check_sql(_: Terms) -> Option<&'static str> {
        None
    }
    /// Raises the fence of a transaction that began without one, where that can be done without
    /// waiting: the driver must count and send a `begin` at its first poll.
    fn late_fence_sql(_: &Self::State) -> Option<&'static str> {
        None
    }
    /// Whether the fence also keeps a body's own `COMMIT` from taking effect.
    fn refuses_commits(_: &Self::State) -> bool {
        true
    }
    /// Commits, or fails if the transaction is not the one that idem began.
    fn commit(
        connection: &mut Self::Connection,
        state: &mut Self::State,
        terms: Terms,
    ) -> impl Pending<Durability>;
    /// Rolls back, whatever state the transaction is in. The result is about what it read.
    fn rollback(
        connection: &mut Self::Connection,
        state: &mut Self::State,
        terms: Terms,
    ) -> impl Pending<Durability>;
    /// Leaves a connection as the pool gave it, once its last transaction has ended.
    fn detach(connection: &mut Self::Connection, state: &Self::State) -> impl Pending<()>;

    /// `statements`, the first under a lock wait of its own; and what undoes that if they fail.
    fn limit_lock_wait(
        _: &Self::State,
        statements: String,
        _: Duration,
    ) -> (String, Option<&'static str>) {
        (statements, None)
    }

    /// Starts to count a connection's statements.
    fn start_meter(connection: &mut Self::Connection) -> impl Pending<Self::Meter>;
    /// Whether any has run since.
    fn ran_statements(connection: &mut Self::Connection, meter: Self::Meter) -> impl Pending<bool>;

    /// Whether a prepared statement outlives its transaction.
    fn keeps_statements(_: &Self::State) -> bool {
        true
    }
    /// Whether an `INSERT` judges each of several rows as it would judge that row alone.
    fn joins_rows(_: &Self::State) -> bool {
        true
    }
    /// About how many bytes a bound value takes.
    fn size_of_value<'q>(value: &impl Encode<'q, Self>) -> usize;
    /// Hashes a value as it is sent. Needed where an upsert cannot meet one row twice.
    fn hash_value<'q>(_: &impl Encode<'q, Self>, _: &mut impl Hasher) {}

    fn rows_affected(result: &Self::QueryResult) -> u64;
}

/// A wait in the range of PostgreSQL's settings, where zero would mean no limit.
pub(crate) fn milliseconds(wait: Duration) -> i32 {
    i32::try_from(wait.as_millis()).unwrap_or(i32::MAX).max(1)
}
