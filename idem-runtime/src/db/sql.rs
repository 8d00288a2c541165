//! idem's own statements, and their replies.

use std::fmt::{Display, Write as _};

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Database, Either, Execute, Executor, SqlSafeStr};

use super::dialect::{Dialect, Kind};
use super::driver::{Parameter, QueryParts, Row};
use super::schema_name::SchemaName;
use crate::Result;

/// A statement with `?` for each parameter. Users' text goes into parameters, never into the SQL.
#[derive(Clone)]
#[must_use]
pub struct Sql {
    text: String,
    parameters: Vec<Parameter>,
    pub(super) is_kept: bool,
}

impl Sql {
    /// Without parameters, the text may hold several statements, which share one round trip.
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            parameters: Vec::new(),
            is_kept: false,
        }
    }

    pub(crate) fn bind(mut self, value: impl Into<Parameter>) -> Self {
        self.parameters.push(value.into());
        self
    }

    /// Has it stay prepared, except behind a pooler. That takes a place in the application's
    /// statement cache, so it is for the few texts that every call sends.
    pub(crate) fn kept(self) -> Self {
        Self {
            is_kept: true,
            ..self
        }
    }

    /// Ends an `INSERT` so that it skips a row whose primary key, which holds `column`, is taken.
    pub(crate) fn skip_existing<DB: Dialect>(column: &str) -> String {
        match DB::KIND {
            Kind::MySql => format!("ON DUPLICATE KEY UPDATE {column} = {column}"),
            Kind::Postgres | Kind::Sqlite => "ON CONFLICT DO NOTHING".to_owned(),
        }
    }

    pub(super) fn has_parameters(&self) -> bool {
        !self.parameters.is_empty()
    }

    /// Puts other statements first. Neither may have parameters.
    pub(super) fn after(self, statements: &str) -> Self {
        Self::new(format!("{statements};{}", self.text))
    }

    /// Sends it as it is, or with the names of idem's tables and functions qualified by `schema`.
    pub(crate) async fn run<DB: Dialect>(
        self,
        connection: &mut DB::Connection,
        schema: Option<&SchemaName>,
    ) -> Result<Reply<DB>> {
        let mut text = self.text;
        if DB::KIND == Kind::Postgres && !self.parameters.is_empty() {
            text = numbered(&text);
        }
        if let Some(schema) = schema {
            text = schema.qualify(&text);
        }
        if self.parameters.is_empty() {
            return Reply::to(sqlx::raw_sql(AssertSqlSafe(text)), connection).await;
        }
        let (mut arguments, mut parameters) =
            (DB::Arguments::default(), self.parameters.into_iter());
        let bound = parameters.try_for_each(|parameter| DB::bind(parameter, &mut arguments));
        let query = QueryParts {
            sql: AssertSqlSafe(text).into_sql_str(),
            arguments: bound.map(|()| Some(arguments)),
            persistent: self.is_kept,
        };
        Reply::to(query, connection).await
    }
}

/// Runs statements that have no parameters, and whose reply is of no interest.
pub(super) async fn execute<DB: Dialect>(
    connection: &mut DB::Connection,
    statements: impl Into<String>,
) -> Result<()> {
    Sql::new(statements)
        .run::<DB>(connection, None)
        .await
        .map(drop)
}

fn numbered(text: &str) -> String {
    let mut numbered = String::with_capacity(text.len());
    for (index, piece) in text.split('?').enumerate() {
        if index > 0 {
            let _ = write!(numbered, "${index}");
        }
        numbered.push_str(piece);
    }
    numbered
}

/// The rows and row counts of every statement that was sent.
pub struct Reply<DB: Database> {
    pub(crate) rows: Vec<Row<DB>>,
    pub(crate) affected: u64,
}

impl<DB: Database> Default for Reply<DB> {
    fn default() -> Self {
        Self {
            rows: Vec::new(),
            affected: 0,
        }
    }
}

impl<DB: Dialect> Reply<DB> {
    async fn to(
        query: impl Execute<'static, DB> + 'static,
        connection: &mut DB::Connection,
    ) -> Result<Self> {
        let mut reply = Self::default();
        let mut steps = DB::executor(connection).fetch_many(query);
        while let Some(step) = steps.try_next().await? {
            match step {
                Either::Left(result) => reply.affected += DB::rows_affected(&result),
                Either::Right(row) => reply.rows.push(Row(row)),
            }
        }
        Ok(reply)
    }

    /// The first row, which the statement always returns.
    pub(crate) fn row(&self) -> Result<&Row<DB>> {
        Ok(self.rows.first().ok_or(sqlx::Error::RowNotFound)?)
    }

    pub(crate) fn map<T>(&self, read: impl FnMut(&Row<DB>) -> Result<T>) -> Result<Vec<T>> {
        self.rows.iter().map(read).collect()
    }
}

/// Spells out items with commas between.
pub(crate) fn list<'a, T, S: Display>(items: &'a [T], spell: impl Fn(&'a T) -> S) -> String {
    let mut list = String::new();
    for (index, item) in items.iter().enumerate() {
        let _ = write!(list, "{}{}", if index == 0 { "" } else { "," }, spell(item));
    }
    list
}
