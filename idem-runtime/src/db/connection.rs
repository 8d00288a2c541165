//! A pooled connection while idem has it, through one transaction after another.
//!
//! sqlx counts the transactions that it began, and a body's `begin()` is a savepoint only if that
//! count is above zero. So sqlx begins a connection's first transaction, and the count stays at one
//! until the connection goes back. Later ones begin in plain SQL, in the guard's round trip.

use std::mem;
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Connection as _, SqlSafeStr};
use sqlx_core::transaction::TransactionManager;

use super::{Backend, Reply, Sharing, Sql};
use crate::{Error, ErrorKind, Result};

pub(crate) struct Connection<DB: Backend> {
    /// Taken only when it is given back.
    pooled: Option<PoolConnection<DB>>,
    state: DB::State,
    attached: bool,
    in_transaction: bool,
    /// Whom the next transaction is for.
    pub(crate) sharing: Sharing,
}

impl<DB: Backend> Connection<DB> {
    pub(crate) fn new(connection: PoolConnection<DB>, settings: &DB::Settings) -> Self {
        Self {
            pooled: Some(connection),
            state: DB::state(settings),
            attached: false,
            in_transaction: false,
            sharing: Sharing::OneCall,
        }
    }

    pub(crate) fn raw(&self) -> &DB::Connection {
        self.pooled.as_ref().expect("not given back")
    }

    pub(crate) fn raw_mut(&mut self) -> &mut DB::Connection {
        self.parts().0
    }

    fn parts(&mut self) -> (&mut DB::Connection, &mut DB::State) {
        (
            self.pooled.as_mut().expect("not given back"),
            &mut self.state,
        )
    }

    /// How many transactions and savepoints sqlx believes to be open.
    pub(crate) async fn settled_depth(&mut self) -> Result<usize> {
        if DB::COUNTS_DEPTH_LATE {
            self.raw_mut().ping().await?;
        }
        Ok(self.depth())
    }

    /// The same without waiting, so that it may be too high.
    pub(crate) fn depth(&self) -> usize {
        DB::TransactionManager::get_transaction_depth(self.raw())
    }

    /// Whether the next transaction can begin.
    pub(crate) fn is_reusable(&self) -> bool {
        !self.in_transaction && self.depth() == 1
    }

    /// Begins a transaction unless one is open.
    pub(crate) async fn begin(&mut self) -> Result<()> {
        if let Some(begin) = self.open().await? {
            Sql::new(begin).run::<DB>(self.raw_mut()).await?;
        }
        Ok(())
    }

    /// Runs statements without parameters in the transaction, which begins with them if it must.
    pub(crate) async fn script(&mut self, statements: &str) -> Result<Reply<DB>> {
        let script = match self.open().await? {
            Some(begin) => format!("{begin};{statements}"),
            None => statements.to_owned(),
        };
        Sql::new(script).run(self.raw_mut()).await
    }

    /// Like [`script`](Self::script), for a guard that may `wait` for its rows.
    pub(crate) async fn guard(&mut self, statements: String, wait: Duration) -> Result<Reply<DB>> {
        let (script, undo) = DB::limit_lock_wait(&self.state, statements, wait);
        let reply = self.script(&script).await;
        if let (Err(error), Some(undo)) = (&reply, undo)
            && error.kind() != ErrorKind::Unavailable
        {
            self.script(undo).await?;
        }
        reply
    }

    /// Counts a transaction as open, and returns the SQL that has yet to be sent for that, if any.
    async fn open(&mut self) -> Result<Option<String>> {
        // Set before anything is sent, so that a dropped future still leads to a rollback.
        if mem::replace(&mut self.in_transaction, true) {
            return Ok(None);
        }
        let begin = DB::begin_sql(&self.state, self.sharing);
        if mem::replace(&mut self.attached, true) {
            return Ok(Some(begin));
        }
        let (connection, state) = self.parts();
        DB::attach(connection, state).await?;
        DB::TransactionManager::begin(connection, Some(AssertSqlSafe(begin).into_sql_str()))
            .await?;
        Ok(None)
    }

    /// Runs a query without beginning a transaction for it.
    pub(crate) async fn look(&mut self, query: String) -> Result<Reply<DB>> {
        // Keeps the connection from being reused if this future is dropped.
        let was_open = mem::replace(&mut self.in_transaction, true);
        let reply = Sql::new(query).run(self.raw_mut()).await?;
        self.in_transaction = was_open;
        Ok(reply)
    }

    /// Fails if the transaction has failed or ended, where that could go unnoticed.
    pub(crate) async fn check_alive(&mut self) -> Result<()> {
        if let Some(check) = DB::CHECK_ALIVE {
            self.script(check).await?;
        }
        Ok(())
    }

    /// Runs a statement in the transaction.
    pub(crate) async fn run(&mut self, sql: Sql) -> Result<Reply<DB>> {
        self.begin().await?;
        sql.run(self.raw_mut()).await
    }

    pub(crate) async fn commit(&mut self) -> Result<()> {
        if self.in_transaction {
            let (connection, state) = self.parts();
            DB::commit(connection, state).await.map_err(explain_loss)?;
            self.in_transaction = false;
        }
        Ok(())
    }

    pub(crate) async fn rollback(&mut self) -> Result<()> {
        if self.in_transaction {
            let (connection, state) = self.parts();
            DB::rollback(connection, state).await?;
            self.in_transaction = false;
        }
        Ok(())
    }

    pub(crate) async fn begin_savepoint(&mut self) -> Result<()> {
        Ok(DB::TransactionManager::begin(self.raw_mut(), None).await?)
    }

    pub(crate) async fn release_savepoint(&mut self) -> Result<()> {
        let released = DB::TransactionManager::commit(self.raw_mut()).await;
        released.map_err(|error| explain_loss(error.into()))
    }

    /// Queues a rollback to the last savepoint, ahead of the connection's next statement.
    pub(crate) fn abandon_savepoint(&mut self) {
        DB::TransactionManager::start_rollback(self.raw_mut());
    }

    /// Gives the connection back as it was found. If that fails, dropping it closes it.
    pub(crate) async fn end(mut self) -> Result<()> {
        self.rollback().await?;
        let (connection, state) = self.parts();
        DB::detach(connection, state).await?;
        if self.depth() == 0 {
            drop(self.pooled.take());
        }
        Ok(())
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
        "the handler returned `Ok`, but its transaction had already failed or ended: the body ignored a \
         SQL error, or ran COMMIT or ROLLBACK itself. Return SQL errors with `?`, or run a statement that \
         may fail inside `tx.begin()`",
    )
}
