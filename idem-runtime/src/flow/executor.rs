//! `&mut Tx` as a sqlx executor that will not end its own transaction.

use std::task::{Poll, ready};

use futures_util::future::{self, BoxFuture};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use sqlx::{Acquire, Describe, Either, Execute, Executor, SqlStr, Transaction};

use super::Tx;
use super::statement::{PLAIN, all_begin_with, any_begins_with, commits, ending_keyword, is_plain};
use crate::db::QueryParts;
use crate::{Backend, Error, ErrorKind, Result};

impl<DB: Backend> Tx<DB> {
    /// The commit's proof notices an ended transaction, but only once the harm is done. This stops
    /// the plain cases before they are sent.
    fn check<'q>(&mut self, mut query: impl Execute<'q, DB>) -> Result<QueryParts<DB>> {
        self.check_not_ended()?;
        let (arguments, persistent) = (query.take_arguments(), query.persistent());
        let sql = query.sql();
        if let Some(keyword) = ending_keyword(sql.as_str(), DB::KIND, DB::IMPLICIT_COMMITS) {
            let message = format!(
                "`{}` ran {keyword}, which would end its transaction and part the claim from the effects. Return \
                 `Ok` to commit and `Err` to roll back, use `tx.begin()` for a savepoint, and keep DDL in migrations",
                self.ambient.handler()
            );
            return Err(self.refuse(message));
        }
        self.check_shareable(sql.as_str())?;
        let is_prepared = !matches!(arguments, Ok(None));
        if !is_plain(sql.as_str(), DB::KIND, is_prepared) {
            self.check_routines(sql.as_str())?;
            self.raise_fence();
            let savepoints = ["RELEASE", "ROLLBACK", "SAVEPOINT"];
            if any_begins_with(sql.as_str(), DB::KIND, &savepoints) {
                self.twins.note_own_savepoint();
                self.check_own_savepoints(sql.as_str())?;
            }
        }
        self.has_sent = true;
        self.twins.note_statement(false);
        Ok(QueryParts {
            sql,
            arguments,
            persistent,
        })
    }

    fn check_own_savepoints(&mut self, sql: &str) -> Result<()> {
        let now = self.work.mark();
        if self.own_savepoints.follow(sql, DB::KIND, self.start, now) {
            return Ok(());
        }
        let message = format!(
            "`{}` rolled back to a savepoint from before a message was published, which would be sent \
             all the same. Publish once the savepoint is released, or do that work in a nested handler",
            self.ambient.handler()
        );
        Err(self.refuse(message))
    }

    /// Where the fence cannot refuse a commit, refuses what could hide one.
    fn check_routines(&mut self, sql: &str) -> Result<()> {
        if self.work.transaction.refuses_commits() || all_begin_with(sql, DB::KIND, PLAIN) {
            return Ok(());
        }
        if self.group.is_some() {
            return Err(
                self.stop_sharing("it runs a statement that idem cannot keep from committing")
            );
        }
        if self
            .objects
            .as_ref()
            .is_none_or(|objects| !commits(sql, DB::IMPLICIT_COMMITS, &objects.committing))
        {
            return Ok(());
        }
        let message = format!(
            "`{}` ran a procedure or a statement that can commit, or whose code this user may not read. On MariaDB \
             with a binlog nothing could keep that from parting the claim from the effects. Take COMMIT, DDL and \
             EXECUTE out of it; if it has none, send it on `&mut **tx`",
            self.ambient.handler()
        );
        Err(self.refuse(message))
    }

    /// Fails the call for a statement that it may not send, whatever its body does with the error.
    fn refuse(&mut self, message: String) -> Error {
        self.spoiled
            .insert(Error::new(ErrorKind::Misuse, message))
            .clone()
    }

    fn must_flush(&mut self) -> bool {
        self.work.buffered() > 0 || self.work.unwritten.is_some()
    }

    /// Awaits a request on the connection, and notes how it went.
    fn send<'e, T: 'e>(
        &'e mut self,
        request: impl FnOnce(&'e mut DB::Connection) -> BoxFuture<'e, sqlx::Result<T>>,
    ) -> BoxFuture<'e, sqlx::Result<T>> {
        self.has_sent = true;
        let Self {
            work,
            in_doubt,
            twins,
            ..
        } = self;
        let (connection, activity) = work.transaction.raw_mut();
        let reply = activity.watch(request(connection)).inspect(|reply| {
            *in_doubt |= reply.is_err();
            twins.note_statement(reply.is_ok());
        });
        reply.boxed()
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
        let query = match self.check(query) {
            Ok(query) if self.must_flush() => {
                let flushed =
                    async move { self.flush().await.map(move |()| self.fetch_many(query)) };
                return flushed.try_flatten_stream().boxed();
            }
            Ok(query) => query,
            Err(error) => return stream::iter([Err(error.into())]).boxed(),
        };
        let Tx {
            work,
            in_doubt,
            twins,
            ..
        } = self;
        let (connection, activity) = work.transaction.raw_mut();
        let (mut parts, mut wait, mut failed) = (
            DB::executor(connection).fetch_many(query),
            activity.wait(),
            false,
        );
        let watched = stream::poll_fn(move |cx| {
            if failed {
                return Poll::Ready(None);
            }
            let part = ready!(wait.poll(cx, |cx| parts.poll_next_unpin(cx)));
            let part = part.unwrap_or_else(|silent| Some(Err(silent.into())));
            failed = matches!(part, Some(Err(_)));
            *in_doubt |= failed;
            twins.note_statement(part.is_none());
            Poll::Ready(part)
        });
        watched.boxed()
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<DB::Row>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, DB>,
    {
        match self.check(query) {
            Ok(query) if self.must_flush() => Box::pin(async move {
                self.flush().await?;
                self.fetch_optional(query).await
            }),
            Ok(query) => self.send(|connection| DB::executor(connection).fetch_optional(query)),
            Err(error) => future::err(error.into()).boxed(),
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
        self.send(|connection| DB::executor(connection).prepare_with(sql, parameters))
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<DB>>>
    where
        'c: 'e,
    {
        self.send(|connection| DB::executor(connection).describe(sql))
    }
}

impl<'c, DB: Backend> Acquire<'c> for &'c mut Tx<DB> {
    type Database = DB;
    type Connection = &'c mut DB::Connection;

    fn acquire(self) -> BoxFuture<'c, sqlx::Result<Self::Connection>> {
        Box::pin(async move { self.flush().await.map(move |()| &mut **self) })
    }

    fn begin(self) -> BoxFuture<'c, sqlx::Result<Transaction<'c, DB>>> {
        Tx::begin(self).boxed()
    }
}
