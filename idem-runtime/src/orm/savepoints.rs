//! SeaORM's transactions, which it also begins by itself to save a model with its relations.

use std::fmt::{Debug, Display};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use sea_orm::{
    AccessMode, DbErr, ExecResult, IsolationLevel, QueryResult, TransactionError,
    TransactionOptions, TransactionSession, TransactionTrait,
};
use sea_query_sqlx::SqlxValues;
use sqlx::IntoArguments;

use super::Orm;
use crate::{Backend, Error, ErrorKind};

fn misuse(message: &str) -> DbErr {
    Error::new(ErrorKind::Misuse, message).into()
}

#[async_trait]
impl<DB: Backend> TransactionTrait for Orm<'_, DB>
where
    SqlxValues: IntoArguments<DB>,
    ExecResult: From<DB::QueryResult>,
    QueryResult: From<DB::Row>,
{
    type Transaction = Self;

    async fn begin(&self) -> Result<Self, DbErr> {
        let name = format!("orm_{}", fastrand::u64(..));
        self.script(&format!("SAVEPOINT {name}")).await?;
        Ok(Self {
            shared: Arc::clone(&self.shared),
            savepoint: Some(name),
        })
    }

    async fn begin_with_config(
        &self,
        isolation: Option<IsolationLevel>,
        access: Option<AccessMode>,
    ) -> Result<Self, DbErr> {
        if isolation.is_some() || access == Some(AccessMode::ReadOnly) {
            return Err(misuse(
                "a SeaORM transaction inside a handler is a savepoint, which has no isolation level or access mode \
                 of its own; use `Store::with_isolation`",
            ));
        }
        self.begin().await
    }

    async fn begin_with_options(&self, options: TransactionOptions) -> Result<Self, DbErr> {
        self.begin_with_config(options.isolation_level, options.access_mode)
            .await
    }

    async fn transaction<F, T, E>(&self, callback: F) -> Result<T, TransactionError<E>>
    where
        F: for<'c> FnOnce(&'c Self) -> BoxFuture<'c, Result<T, E>> + Send,
        T: Send,
        E: Display + Debug + Send,
    {
        self.transaction_with_config(callback, None, None).await
    }

    async fn transaction_with_config<F, T, E>(
        &self,
        callback: F,
        isolation: Option<IsolationLevel>,
        access: Option<AccessMode>,
    ) -> Result<T, TransactionError<E>>
    where
        F: for<'c> FnOnce(&'c Self) -> BoxFuture<'c, Result<T, E>> + Send,
        T: Send,
        E: Display + Debug + Send,
    {
        let savepoint = self.begin_with_config(isolation, access).await?;
        let result = callback(&savepoint).await;
        savepoint.end(result.is_ok()).await?;
        result.map_err(TransactionError::Transaction)
    }
}

#[async_trait]
impl<DB: Backend> TransactionSession for Orm<'_, DB> {
    async fn commit(self) -> Result<(), DbErr> {
        self.end(true).await
    }

    async fn rollback(self) -> Result<(), DbErr> {
        self.end(false).await
    }
}

impl<DB: Backend> Orm<'_, DB> {
    async fn end(mut self, keeps: bool) -> Result<(), DbErr> {
        let Some(name) = &self.savepoint else {
            return Err(misuse(
                "the handler's transaction is idem's to end; return `Ok` to commit and `Err` to roll back",
            ));
        };
        let undo = if keeps {
            String::new()
        } else {
            format!("ROLLBACK TO SAVEPOINT {name};")
        };
        self.script(&format!("{undo} RELEASE SAVEPOINT {name}"))
            .await?;
        self.savepoint = None;
        Ok(())
    }
}
