//! `&mut Tx` as a sqlx executor that will not end its own transaction.

use futures_util::future::{self, BoxFuture};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use sqlx::{Acquire, Describe, Either, Execute, Executor, SqlStr, Transaction};

use super::Tx;
use super::statement::ending_keyword;
use crate::db::QueryParts;
use crate::{Backend, Error, ErrorKind};

impl<DB: Backend> Tx<DB> {
    /// The commit's proof notices an ended transaction, but only once the harm is done. This stops
    /// the plain cases before they are sent.
    fn check<'q>(&mut self, mut query: impl Execute<'q, DB>) -> sqlx::Result<QueryParts<DB>> {
        self.check_not_ended()?;
        let (arguments, persistent) = (query.take_arguments(), query.persistent());
        let sql = query.sql();
        if let Some(keyword) = ending_keyword(sql.as_str(), DB::IMPLICIT_COMMITS) {
            let message = format!(
                "`{}` ran {keyword}, which would end its transaction and part the claim from the effects. Return \
                 `Ok` to commit and `Err` to roll back, use `tx.begin()` for a savepoint, and keep DDL in migrations",
                self.ambient.handler()
            );
            return Err(self
                .spoiled
                .insert(Error::new(ErrorKind::Misuse, message))
                .clone()
                .into());
        }
        Ok(QueryParts {
            sql,
            arguments,
            persistent,
        })
    }
}

impl<'c, DB: Backend> Executor<'c> for &'c mut Tx<DB> {
    type Database = DB;

    fn fetch_many<'e, 'q: 'e, E>(
        self,
        query: E,
    ) -> BoxStream<'e, sqlx::Result<Either<DB::QueryResult, DB::Row>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, DB>,
    {
        match self.check(query) {
            Ok(query) => DB::executor(self.work.transaction.raw_mut().0)
                .fetch_many(query)
                .inspect_err(|_| self.in_doubt = true)
                .boxed(),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<DB::Row>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, DB>,
    {
        match self.check(query) {
            Ok(query) => DB::executor(self.work.transaction.raw_mut().0)
                .fetch_optional(query)
                .inspect_err(|_| self.in_doubt = true)
                .boxed(),
            Err(error) => future::err(error).boxed(),
        }
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [DB::TypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<DB::Statement>>
    where
        'c: 'e,
    {
        DB::executor(self).prepare_with(sql, parameters)
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<DB>>>
    where
        'c: 'e,
    {
        DB::executor(self).describe(sql)
    }
}

impl<'c, DB: Backend> Acquire<'c> for &'c mut Tx<DB> {
    type Database = DB;
    type Connection = &'c mut DB::Connection;

    fn acquire(self) -> BoxFuture<'c, sqlx::Result<Self::Connection>> {
        future::ok(&mut **self).boxed()
    }

    fn begin(self) -> BoxFuture<'c, sqlx::Result<Transaction<'c, DB>>> {
        Tx::begin(self).boxed()
    }
}
