//! A pooled connection while idem has it, through one transaction after another.
//!
//! sqlx counts the transactions that it began, and a body's `begin()` is a savepoint only if that
//! count is above zero. So sqlx begins a connection's first transaction, and the count stays at one
//! until the connection goes back. Later ones begin in plain SQL, in the guard's round trip.
//!
//! So does an *unfenced* one. A body whose statements idem sees needs neither that count nor a
//! fence, so both are put off until it asks for more.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Connection as _, SqlSafeStr};
use sqlx_core::transaction::{
    TransactionManager, begin_ansi_transaction_sql, commit_ansi_transaction_sql,
};

use super::dialect::{Durability, Terms};
use super::sql::execute;
use super::{Activity, Backend, Isolation, Purpose, Reply, SchemaName, Sql};
use crate::{Error, ErrorKind, Result};

/// What all of a store's connections share.
pub(crate) struct Site<DB: Backend> {
    pub(crate) schema: SchemaName,
    pub(super) settings: DB::Settings,
    /// Makes statements that write to the server's log, and leave nothing behind.
    pub(super) empty_write: fn() -> String,
}

#[expect(clippy::struct_excessive_bools, reason = "they vary apart")]
pub(crate) struct Connection<DB: Backend> {
    /// Taken only when it is given back.
    pooled: Option<PoolConnection<DB>>,
    site: Arc<Site<DB>>,
    state: DB::State,
    activity: Arc<Activity>,
    terms: Terms,
    attached: bool,
    in_transaction: bool,
    /// Whether it was waiting in the pool, and so may lead to a server that has been replaced.
    was_idle: bool,
    /// Whether it is to be closed rather than given back.
    is_spent: bool,
}

impl<DB: Backend> Connection<DB> {
    pub(super) fn new(pooled: PoolConnection<DB>, site: &Arc<Site<DB>>, was_idle: bool) -> Self {
        Self {
            pooled: Some(pooled),
            site: Arc::clone(site),
            state: DB::state(&site.settings),
            activity: Arc::default(),
            terms: Terms {
                purpose: Purpose::Upkeep,
                isolation: None,
                token: 0,
                is_last: true,
                is_unfenced: false,
            },
            attached: false,
            in_transaction: false,
            was_idle,
            is_spent: false,
        }
    }

    /// Says what its next transaction is for.
    pub(super) fn assign(&mut self, purpose: Purpose, is_last: bool) {
        self.activity = Arc::new(Activity::new());
        self.terms = Terms {
            purpose,
            isolation: None,
            token: self.activity.token,
            is_last,
            is_unfenced: false,
        };
    }

    /// Has the transaction begin at this level, if one is given.
    pub(crate) fn isolate(&mut self, isolation: Option<Isolation>) {
        self.terms.isolation = isolation;
    }

    /// Has the transaction begin without its fence, if that can be raised later.
    pub(crate) fn put_off_fence(&mut self) {
        self.terms.is_unfenced = DB::late_fence_sql(&self.state).is_some() && self.counted() == 0;
    }

    pub(crate) fn is_unfenced(&self) -> bool {
        self.terms.is_unfenced
    }

    /// Sends the fence ahead of the next statement, which gets its reply. This leaks a few hundred bytes.
    pub(crate) fn start_fence(&mut self) -> Result<()> {
        self.terms.is_unfenced = false;
        let fence = DB::late_fence_sql(&self.state).map(SqlSafeStr::into_sql_str);
        let mut begin = Box::pin(DB::TransactionManager::begin(self.parts().0, fence));
        let polled = begin.as_mut().now_or_never();
        if polled.is_none() {
            // Dropping it would queue a rollback.
            mem::forget(begin);
        }
        Ok(polled.unwrap_or(Ok(()))?)
    }

    pub(crate) fn site(&self) -> Arc<Site<DB>> {
        Arc::clone(&self.site)
    }

    pub(crate) fn activity(&self) -> &Arc<Activity> {
        &self.activity
    }

    pub(crate) fn raw(&self) -> &DB::Connection {
        self.pooled.as_ref().expect("not given back")
    }

    /// sqlx's connection, and what is to watch the statements sent on it.
    pub(crate) fn raw_mut(&mut self) -> (&mut DB::Connection, &Arc<Activity>) {
        let (raw, _, activity) = self.parts();
        (raw, activity)
    }

    fn parts(&mut self) -> (&mut DB::Connection, &mut DB::State, &Arc<Activity>) {
        let raw = self.pooled.as_mut().expect("not given back");
        (raw, &mut self.state, &self.activity)
    }

    /// How many transactions and savepoints are believed to be open.
    pub(crate) async fn settled_depth(&mut self) -> Result<usize> {
        if DB::COUNTS_DEPTH_LATE {
            self.parts().0.ping().await?;
        }
        Ok(self.depth())
    }

    /// The same without waiting, so that it may be too high.
    pub(crate) fn depth(&self) -> usize {
        self.counted() + usize::from(self.terms.is_unfenced)
    }

    fn counted(&self) -> usize {
        DB::TransactionManager::get_transaction_depth(self.raw())
    }

    pub(super) fn in_transaction(&self) -> bool {
        self.in_transaction
    }

    /// Whether another call's transaction can begin.
    pub(super) fn is_reusable(&self) -> bool {
        !self.in_transaction && !self.is_spent && !self.terms.is_last && self.depth() == 1
    }

    pub(crate) fn refuses_commits(&self) -> bool {
        DB::refuses_commits(&self.state)
    }

    pub(crate) fn keeps_statements(&self) -> bool {
        DB::keeps_statements(&self.state)
    }

    pub(crate) fn joins_rows(&self) -> bool {
        DB::joins_rows(&self.state)
    }

    /// Begins a transaction unless one is open.
    pub(crate) async fn begin(&mut self) -> Result<()> {
        if let Some(begin) = self.open().await? {
            self.send(Sql::new(begin)).await?;
        }
        Ok(())
    }

    /// Runs statements in the transaction. Without parameters, they share the round trip that begins it.
    pub(crate) async fn run(&mut self, mut sql: Sql) -> Result<Reply<DB>> {
        if sql.has_parameters() {
            self.begin().await?;
        } else if let Some(begin) = self.open().await? {
            sql = sql.after(&begin);
        }
        self.send(sql).await
    }

    pub(crate) async fn script(&mut self, statements: &str) -> Result<Reply<DB>> {
        self.run(Sql::new(statements)).await
    }

    /// What a guard on PostgreSQL is given to tag the transaction with.
    pub(crate) fn token(&self) -> u32 {
        self.terms.token
    }

    /// Like [`script`](Self::script), for a guard that may `wait` for its rows.
    pub(crate) async fn guard(&mut self, statements: String, wait: Duration) -> Result<Reply<DB>> {
        let (script, undo) = DB::limit_lock_wait(&self.state, statements, wait);
        let reply = self.run(Sql::new(script)).await;
        if let (Err(error), Some(undo)) = (&reply, undo)
            && error.kind() != ErrorKind::Unavailable
        {
            self.script(undo).await?;
        }
        reply
    }

    /// Runs a query on what is committed, in a transaction of its own before this one begins.
    pub(crate) async fn look(&mut self, query: Sql) -> Result<Reply<DB>> {
        assert!(!self.in_transaction, "a look comes before the transaction");
        let terms = self.terms;
        (self.terms.purpose, self.terms.is_last) = (Purpose::Upkeep, false);
        let reply = self.run(query).await?;
        self.end_with_rollback().await?;
        self.terms = terms;
        Ok(reply)
    }

    /// Counts a transaction as open, and returns the SQL that has yet to be sent for that, if any.
    async fn open(&mut self) -> Result<Option<String>> {
        // Set before anything is sent, so that a dropped future still leads to a rollback.
        if mem::replace(&mut self.in_transaction, true) {
            return Ok(None);
        }
        let begin = DB::begin_sql(&mut self.state, self.terms);
        if !mem::replace(&mut self.attached, true) {
            let (raw, state, activity) = self.parts();
            activity.watch(DB::attach(raw, state)).await?;
        }
        if !self.terms.purpose.runs_bodies() || self.depth() > 0 {
            return Ok(Some(begin));
        }
        let begin = AssertSqlSafe(self.site.schema.qualify(&begin)).into_sql_str();
        let (raw, activity) = self.raw_mut();
        let reply = activity
            .watch(DB::TransactionManager::begin(raw, Some(begin)))
            .await;
        self.noted(reply.map_err(Error::from)).map(|()| None)
    }

    async fn send(&mut self, mut sql: Sql) -> Result<Reply<DB>> {
        sql.is_kept &= self.keeps_statements();
        let raw = self.pooled.as_mut().expect("not given back");
        let reply = self
            .activity
            .watch(sql.run::<DB>(raw, Some(&self.site.schema)))
            .await;
        self.noted(reply)
    }

    /// After a failover, the pool's connections still lead to the former primary.
    fn noted<T>(&mut self, result: Result<T>) -> Result<T> {
        result.map_err(|error| {
            let is_read_only = error.is_read_only();
            self.is_spent |= is_read_only;
            if is_read_only && self.was_idle {
                error.on_stale_connection()
            } else {
                error
            }
        })
    }

    /// Fails if the transaction has failed or ended, where that could go unnoticed.
    pub(crate) async fn check_alive(&mut self) -> Result<()> {
        if let Some(check) = DB::check_sql(self.terms) {
            self.script(check).await.map_err(explain_loss)?;
        }
        Ok(())
    }

    /// Proves the transaction and commits it, if it has begun.
    pub(crate) async fn commit(&mut self) -> Result<()> {
        let durability = self.end_with_commit().await.map_err(explain_loss)?;
        self.confirm(durability).await
    }

    /// Rolls back, and makes sure that what the guard saw is as durable as a commit of idem's.
    pub(crate) async fn stand_by_verdict(&mut self) -> Result<()> {
        self.begin().await?;
        let durability = self.end_with_rollback().await?;
        self.confirm(durability).await
    }

    /// A log is made durable in order, so one more write stands for all that came before it.
    async fn confirm(&mut self, mut durability: Durability) -> Result<()> {
        while durability != Durability::Sure {
            self.terms.purpose = Purpose::Write;
            self.script(&(self.site.empty_write)()).await?;
            durability = match self.end_with_commit().await? {
                Durability::NeedsStandby => Durability::NeedsStandby,
                Durability::Sure | Durability::NeedsWrite => Durability::Sure,
            };
        }
        Ok(())
    }

    async fn end_with_commit(&mut self) -> Result<Durability> {
        if !self.in_transaction {
            return Ok(Durability::Sure);
        }
        let terms = self.terms;
        let (raw, state, activity) = self.parts();
        let committed = activity.watch(DB::commit(raw, state, terms)).await;
        self.in_transaction = committed.is_err();
        committed
    }

    async fn end_with_rollback(&mut self) -> Result<Durability> {
        let terms = self.terms;
        let (raw, state, activity) = self.parts();
        let durability = activity.watch(DB::rollback(raw, state, terms)).await?;
        self.in_transaction = false;
        Ok(durability)
    }

    pub(crate) async fn begin_savepoint(&mut self) -> Result<()> {
        let (raw, activity) = self.raw_mut();
        Ok(activity
            .watch(DB::TransactionManager::begin(raw, None))
            .await?)
    }

    pub(crate) async fn release_savepoint(&mut self) -> Result<()> {
        let (raw, activity) = self.raw_mut();
        let released = activity.watch(DB::TransactionManager::commit(raw)).await;
        released.map_err(|error| explain_loss(error.into()))
    }

    /// Queues a rollback of the last savepoint, or else of the transaction, ahead of the next statement.
    pub(crate) fn start_rollback(&mut self) {
        DB::TransactionManager::start_rollback(self.parts().0);
    }

    /// Sends a savepoint with the name that sqlx's next will have, perhaps in place of the last such.
    /// PostgreSQL's driver takes the statement at its first poll, and reads the reply before the next.
    pub(crate) fn start_twin_savepoint(&mut self, replace: bool) {
        let depth = self.depth();
        let (begin, release) = (
            begin_ansi_transaction_sql(depth),
            commit_ansi_transaction_sql(depth + 1),
        );
        let script = format!(
            "{};{}",
            if replace { release.as_str() } else { "" },
            begin.as_str()
        );
        let _ = execute::<DB>(self.parts().0, script).now_or_never();
    }

    /// Rolls back what is open. If that fails, so will [`give_back`](Self::give_back).
    pub(super) async fn clean_up(&mut self) {
        self.terms.is_last = true;
        if self.in_transaction
            && let Err(error) = self.end_with_rollback().await
        {
            tracing::debug!(%error, "closed a connection that could not be rolled back");
        }
    }

    /// Gives the connection back as it was found. If that fails, dropping it closes it.
    pub(super) async fn give_back(mut self) {
        if self.in_transaction || self.is_spent {
            return;
        }
        let (raw, state, _) = self.parts();
        if DB::detach(raw, state).await.is_ok()
            && self.counted() == 0
            && let Some(mut pooled) = self.pooled.take()
        {
            // Dropping it would spawn this, with no limit on its ping.
            pooled.return_to_pool().await;
        }
    }
}

impl<DB: Backend> Drop for Connection<DB> {
    fn drop(&mut self) {
        // Closing makes the server roll back, and no other user of the pool can inherit anything.
        drop(self.pooled.take().map(PoolConnection::detach));
    }
}

fn explain_loss(error: Error) -> Error {
    let kind = error.kind();
    if !matches!(kind, ErrorKind::TransactionLost | ErrorKind::Misuse) {
        return error;
    }
    error.explained(
        kind,
        "the handler's transaction failed or ended before its body did: the body ignored a \
         SQL error, or ran COMMIT or ROLLBACK itself. Return SQL errors with `?`, or run a statement that \
         may fail inside `tx.begin()`",
    )
}
