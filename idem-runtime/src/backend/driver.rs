//! Running SQL on any sqlx database, without repeating sqlx's trait bounds at every use.

use std::fmt::Write as _;

use futures_util::TryStreamExt;
use sqlx::error::BoxDynError;
use sqlx::{
    Arguments, AssertSqlSafe, ColumnIndex, Connection, Database, Decode, Either, Encode, Execute,
    Executor, Row as _, SqlSafeStr, SqlStr, Type,
};
use uuid::Uuid;

use super::Dialect;
use crate::Error;

/// A statement with `?` for each parameter. Users' text goes into parameters, never into the SQL.
#[derive(Clone)]
#[must_use]
pub struct Sql {
    text: String,
    parameters: Vec<Parameter>,
}

#[derive(Clone)]
pub enum Parameter {
    Integer(Option<i64>),
    Text(String),
    Bytes(Option<Vec<u8>>),
    Id(Uuid),
}

macro_rules! parameter_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Parameter {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

parameter_from!(
    i64 => Integer, Option<i64> => Integer, &str => Text, String => Text,
    Vec<u8> => Bytes, Option<Vec<u8>> => Bytes, Uuid => Id
);

impl Sql {
    /// Without parameters, the text may hold several statements, which share one round trip.
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            parameters: Vec::new(),
        }
    }

    pub(crate) fn bind(mut self, value: impl Into<Parameter>) -> Self {
        self.parameters.push(value.into());
        self
    }

    pub(crate) async fn run<DB: Dialect>(
        self,
        connection: &mut DB::Connection,
    ) -> Result<Reply<DB>, Error> {
        if self.parameters.is_empty() {
            return Reply::to(sqlx::raw_sql(AssertSqlSafe(self.text)), connection).await;
        }
        let text = if DB::NUMBERED_PARAMETERS {
            numbered(&self.text)
        } else {
            self.text
        };
        let query = QueryParts {
            sql: AssertSqlSafe(text).into_sql_str(),
            arguments: DB::arguments(self.parameters).map(Some),
            // A kept statement would crowd the application's cache, and be lost behind a pooler.
            persistent: false,
        };
        Reply::to(query, connection).await
    }

    /// Like [`run`](Self::run), on a connection that is in no transaction.
    pub(crate) async fn run_alone<DB: Dialect>(
        self,
        connection: &mut DB::Connection,
    ) -> Result<Reply<DB>, Error> {
        if self.parameters.is_empty() || !DB::POOLED_BY_TRANSACTION {
            return self.run(connection).await;
        }
        // Keeps both round trips of the statement on one server connection.
        let mut transaction = connection.begin().await?;
        let reply = self.run(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(reply)
    }
}

/// A query taken apart, since sqlx shows a query's text only by consuming it.
pub(crate) struct QueryParts<DB: Database> {
    pub(crate) sql: SqlStr,
    pub(crate) arguments: Result<Option<DB::Arguments>, BoxDynError>,
    pub(crate) persistent: bool,
}

impl<DB: Database> Execute<'_, DB> for QueryParts<DB> {
    fn sql(self) -> SqlStr {
        self.sql
    }

    fn statement(&self) -> Option<&DB::Statement> {
        None
    }

    fn take_arguments(&mut self) -> Result<Option<DB::Arguments>, BoxDynError> {
        std::mem::replace(&mut self.arguments, Ok(None))
    }

    fn persistent(&self) -> bool {
        self.persistent
    }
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
    ) -> Result<Self, Error> {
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
    pub(crate) fn row(&self) -> Result<&Row<DB>, Error> {
        Ok(self.rows.first().ok_or(sqlx::Error::RowNotFound)?)
    }

    pub(crate) fn map<T>(
        &self,
        read: impl FnMut(&Row<DB>) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        self.rows.iter().map(read).collect()
    }
}

pub struct Row<DB: Database>(pub(super) DB::Row);

impl<DB: Driver> Row<DB> {
    pub(crate) fn get<T: Column>(&self, index: usize) -> Result<T, Error> {
        let value = self.optional(index)?;
        Ok(value.ok_or_else(|| sqlx::Error::Decode(sqlx::error::UnexpectedNullError.into()))?)
    }

    pub(crate) fn optional<T: Column>(&self, index: usize) -> Result<Option<T>, Error> {
        Ok(T::read::<DB>(&self.0, index)?)
    }
}

/// A type that every database can return.
pub trait Column: Sized {
    fn read<DB: Driver>(row: &DB::Row, index: usize) -> sqlx::Result<Option<Self>>;
}

macro_rules! drive_columns {
    ($($read:ident: $column:ty),*) => {
        /// The parts of sqlx that every database has but `sqlx::Database` does not promise.
        pub trait Driver: Database {
            fn executor(connection: &mut Self::Connection) -> impl Executor<'_, Database = Self>;
            fn arguments(parameters: Vec<Parameter>) -> Result<Self::Arguments, BoxDynError>;
            $(fn $read(row: &Self::Row, index: usize) -> sqlx::Result<Option<$column>>;)*
        }

        impl<DB: Database> Driver for DB
        where
            for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
            usize: ColumnIndex<DB::Row>,
            $(
                $column: Type<DB> + for<'r> Decode<'r, DB>,
                Option<$column>: for<'q> Encode<'q, DB>,
            )*
        {
            fn executor(connection: &mut Self::Connection) -> impl Executor<'_, Database = Self> {
                connection
            }

            fn arguments(parameters: Vec<Parameter>) -> Result<Self::Arguments, BoxDynError> {
                let mut arguments = Self::Arguments::default();
                for parameter in parameters {
                    match parameter {
                        Parameter::Integer(value) => arguments.add(value)?,
                        Parameter::Text(value) => arguments.add(Some(value))?,
                        Parameter::Bytes(value) => arguments.add(value)?,
                        Parameter::Id(value) => arguments.add(Some(value))?,
                    }
                }
                Ok(arguments)
            }

            // Unchecked, because one Rust type stands for each width and collation of a column.
            $(fn $read(row: &Self::Row, index: usize) -> sqlx::Result<Option<$column>> {
                row.try_get_unchecked(index)
            })*
        }

        $(impl Column for $column {
            fn read<DB: Driver>(row: &DB::Row, index: usize) -> sqlx::Result<Option<Self>> {
                DB::$read(row, index)
            }
        })*
    };
}

drive_columns!(read_integer: i64, read_text: String, read_bytes: Vec<u8>, read_id: Uuid);
