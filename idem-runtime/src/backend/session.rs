//! A pooled connection while idem has it, through one transaction after another.
//!
//! sqlx counts the transactions that it began, and a body's `begin()` is a savepoint only if that
//! count is above zero. So sqlx begins a session's first transaction, and the count stays at one
//! until the connection goes back. Later ones begin in plain SQL, in the guard's round trip.

use std::mem;

use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Connection, SqlSafeStr};
use sqlx_core::transaction::TransactionManager;

use super::{Dialect, Reply, Sharing, Sql};
use crate::{Error, ErrorKind};

pub struct Session<DB: Dialect> {
    /// Taken only when the session ends.
    connection: Option<PoolConnection<DB>>,
    state: DB::State,
    attached: bool,
    in_transaction: bool,
    /// Whom the next transaction is for.
    pub(crate) sharing: Sharing,
}

impl<DB: Dialect> Session<DB> {
    pub(crate) fn new(connection: PoolConnection<DB>, settings: &DB::Settings) -> Self {
        Self {
            connection: Some(connection),
            state: DB::state(settings),
            attached: false,
            in_transaction: false,
            sharing: Sharing::OneCall,
        }
    }

    pub(crate) fn connection(&self) -> &DB::Connection {
        self.connection.as_ref().expect("the session has not ended")
    }

    pub(crate) fn connection_mut(&mut self) -> &mut DB::Connection {
        self.parts().0
    }

    pub(super) fn state(&self) -> &DB::State {
        &self.state
    }

    fn parts(&mut self) -> (&mut DB::Connection, &mut DB::State) {
        (
            self.connection.as_mut().expect("the session has not ended"),
            &mut self.state,
        )
    }

    /// How many transactions and savepoints sqlx believes to be open.
    pub(crate) async fn settled_depth(&mut self) -> Result<usize, Error> {
        if DB::COUNTS_DEPTH_LATE {
            self.connection_mut().ping().await?;
        }
        Ok(self.depth())
    }

    /// The same without waiting, so that it may be too high.
    pub(crate) fn depth(&self) -> usize {
        DB::TransactionManager::get_transaction_depth(self.connection())
    }

    /// Whether the next transaction can begin.
    pub(crate) fn is_reusable(&self) -> bool {
        !self.in_transaction && self.depth() == 1
    }

    /// Begins a transaction unless one is open.
    pub(crate) async fn begin(&mut self) -> Result<(), Error> {
        if let Some(begin) = self.open().await? {
            Sql::new(begin).run::<DB>(self.connection_mut()).await?;
        }
        Ok(())
    }

    /// Runs statements without parameters in the transaction, which begins with them if it must.
    pub(crate) async fn script(&mut self, statements: &str) -> Result<Reply<DB>, Error> {
        let script = match self.open().await? {
            Some(begin) => format!("{begin};{statements}"),
            None => statements.to_owned(),
        };
        Sql::new(script).run(self.connection_mut()).await
    }

    /// Counts a transaction as open, and returns the SQL that has yet to be sent for that, if any.
    async fn open(&mut self) -> Result<Option<String>, Error> {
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
    pub(super) async fn look(&mut self, query: String) -> Result<Reply<DB>, Error> {
        // Keeps the connection from being reused if this future is dropped.
        let was_open = mem::replace(&mut self.in_transaction, true);
        let reply = Sql::new(query).run(self.connection_mut()).await?;
        self.in_transaction = was_open;
        Ok(reply)
    }

    /// Fails if the transaction has failed or ended, where that could go unnoticed.
    pub(crate) async fn check_alive(&mut self) -> Result<(), Error> {
        if let Some(check) = DB::CHECK_ALIVE {
            self.script(check).await?;
        }
        Ok(())
    }

    /// Runs a statement in the transaction.
    pub(crate) async fn run(&mut self, sql: Sql) -> Result<Reply<DB>, Error> {
        self.begin().await?;
        sql.run(self.connection_mut()).await
    }

    pub(crate) async fn commit(&mut self) -> Result<(), Error> {
        let (connection, state) = self.parts();
        DB::commit(connection, state).await.map_err(explain_loss)?;
        self.in_transaction = false;
        Ok(())
    }

    pub(crate) async fn rollback(&mut self) -> Result<(), Error> {
        if self.in_transaction {
            let (connection, state) = self.parts();
            DB::rollback(connection, state).await?;
            self.in_transaction = false;
        }
        Ok(())
    }

    pub(crate) async fn begin_savepoint(&mut self) -> Result<(), Error> {
        Ok(DB::TransactionManager::begin(self.connection_mut(), None).await?)
    }

    pub(crate) async fn release_savepoint(&mut self) -> Result<(), Error> {
        let released = DB::TransactionManager::commit(self.connection_mut()).await;
        released.map_err(|error| explain_loss(error.into()))
    }

    /// Queues a rollback to the last savepoint, ahead of the connection's next statement.
    pub(crate) fn abandon_savepoint(&mut self) {
        DB::TransactionManager::start_rollback(self.connection_mut());
    }

    /// Gives the connection back as it was found. If that fails, dropping the session closes it.
    pub(crate) async fn end(mut self) -> Result<(), Error> {
        self.rollback().await?;
        let (connection, state) = self.parts();
        DB::detach(connection, state).await?;
        if self.depth() == 0 {
            drop(self.connection.take());
        }
        Ok(())
    }
}

impl<DB: Dialect> Drop for Session<DB> {
    fn drop(&mut self) {
        // Closing makes the server roll back, and no other user of the pool can inherit anything.
        drop(self.connection.take().map(PoolConnection::detach));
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
