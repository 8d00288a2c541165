//! A handler's transaction as a SeaORM connection. Each statement goes through `Tx`, as any other does.

mod savepoints;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sea_orm::{ConnectionTrait, DbBackend, DbErr, ExecResult, QueryResult, RuntimeErr, Statement};
use sea_query_sqlx::SqlxValues;
use sqlx::{AssertSqlSafe, Executor, IntoArguments, SqlSafeStr};
use tokio::sync::{Mutex, MutexGuard};

use crate::db::{Kind, QueryParts};
use crate::{Backend, Error, ErrorKind, Tx};

/// A handler's transaction, for SeaORM's entities and queries. [`Tx::orm`] makes one.
///
/// A SeaORM transaction begun on it is a savepoint. End that with `commit` or `rollback`: once one has
/// been dropped, the handler can only fail.
pub struct Orm<'a, DB: Backend> {
    shared: Arc<Shared<'a, DB>>,
    /// The name of the savepoint that it stands for, until that has ended.
    savepoint: Option<String>,
}

struct Shared<'a, DB: Backend> {
    /// SeaORM's methods take `&self`.
    tx: Mutex<&'a mut Tx<DB>>,
    /// Whether a savepoint was dropped, where there was no waiting for its rollback.
    has_dropped_savepoint: AtomicBool,
}

impl<DB: Backend> Tx<DB> {
    /// This transaction as a SeaORM connection: `order.insert(&tx.orm()).await?`.
    pub fn orm(&mut self) -> Orm<'_, DB> {
        let shared = Arc::new(Shared {
            tx: Mutex::new(self),
            has_dropped_savepoint: false.into(),
        });
        Orm {
            shared,
            savepoint: None,
        }
    }
}

impl<'a, DB: Backend> Orm<'a, DB> {
    async fn tx(&self) -> MutexGuard<'_, &'a mut Tx<DB>> {
        let mut tx = self.shared.tx.lock().await;
        if self.shared.has_dropped_savepoint.load(Relaxed) {
            refuse_commit(&mut tx);
        }
        tx
    }

    async fn script(&self, sql: &str) -> Result<DB::QueryResult, DbErr> {
        let done = (&mut **self.tx().await)
            .execute(sqlx::raw_sql(AssertSqlSafe(sql)))
            .await;
        done.map_err(|error| DbErr::Exec(runtime(error)))
    }
}

impl<DB: Backend> Drop for Orm<'_, DB> {
    fn drop(&mut self) {
        if self.savepoint.is_some() {
            self.shared.has_dropped_savepoint.store(true, Relaxed);
        }
    }
}

impl<DB: Backend> Drop for Shared<'_, DB> {
    fn drop(&mut self) {
        if *self.has_dropped_savepoint.get_mut() {
            refuse_commit(self.tx.get_mut());
        }
    }
}

fn refuse_commit<DB: Backend>(tx: &mut Tx<DB>) {
    let message = "a SeaORM transaction inside the handler was dropped, so its writes may be half done; return \
                   its error with `?`, or end it with `commit()` or `rollback()`";
    tx.work
        .fail_body(Error::new(ErrorKind::TransactionLost, message));
}

fn query<DB: Backend>(statement: Statement, tx: &Tx<DB>) -> QueryParts<DB>
where
    SqlxValues: IntoArguments<DB>,
{
    let values = statement.values.unwrap_or(sea_orm::Values(Vec::new()));
    QueryParts {
        sql: AssertSqlSafe(statement.sql).into_sql_str(),
        arguments: Ok(Some(SqlxValues(values).into_arguments())),
        persistent: tx.work.transaction.keeps_statements(),
    }
}

fn runtime(error: sqlx::Error) -> RuntimeErr {
    RuntimeErr::SqlxError(error.into())
}

#[async_trait]
impl<DB: Backend> ConnectionTrait for Orm<'_, DB>
where
    SqlxValues: IntoArguments<DB>,
    ExecResult: From<DB::QueryResult>,
    QueryResult: From<DB::Row>,
{
    fn get_database_backend(&self) -> DbBackend {
        match DB::KIND {
            Kind::MySql => DbBackend::MySql,
            Kind::Postgres => DbBackend::Postgres,
            Kind::Sqlite => DbBackend::Sqlite,
        }
    }

    async fn execute_raw(&self, statement: Statement) -> Result<ExecResult, DbErr> {
        let tx = &mut **self.tx().await;
        let query = query(statement, tx);
        let done = tx.execute(query).await;
        done.map(Into::into)
            .map_err(|error| DbErr::Exec(runtime(error)))
    }

    async fn execute_unprepared(&self, sql: &str) -> Result<ExecResult, DbErr> {
        self.script(sql).await.map(Into::into)
    }

    async fn query_one_raw(&self, statement: Statement) -> Result<Option<QueryResult>, DbErr> {
        let tx = &mut **self.tx().await;
        let query = query(statement, tx);
        let row = tx.fetch_optional(query).await;
        Ok(row
            .map_err(|error| DbErr::Query(runtime(error)))?
            .map(Into::into))
    }

    async fn query_all_raw(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
        let tx = &mut **self.tx().await;
        let query = query(statement, tx);
        let rows = tx.fetch(query).map_ok(Into::into).try_collect();
        rows.await.map_err(|error| DbErr::Query(runtime(error)))
    }
}

impl<DB: Backend> fmt::Debug for Orm<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Orm").finish_non_exhaustive()
    }
}
