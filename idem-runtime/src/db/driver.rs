//! Binding and reading values on any sqlx database, without repeating sqlx's trait bounds.

use sqlx::error::BoxDynError;
use sqlx::{
    Arguments, ColumnIndex, Database, Decode, Encode, Execute, Executor, Row as _, SqlStr, Type,
};
use uuid::Uuid;

use crate::Result;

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

pub struct Row<DB: Database>(pub(super) DB::Row);

impl<DB: Driver> Row<DB> {
    pub(crate) fn get<T: Column>(&self, index: usize) -> Result<T> {
        let value = self.optional(index)?;
        Ok(value.ok_or_else(|| sqlx::Error::Decode(sqlx::error::UnexpectedNullError.into()))?)
    }

    pub(crate) fn optional<T: Column>(&self, index: usize) -> Result<Option<T>> {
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
            fn bind(parameter: Parameter, arguments: &mut Self::Arguments) -> Result<(), BoxDynError>;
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

            fn bind(parameter: Parameter, arguments: &mut Self::Arguments) -> Result<(), BoxDynError> {
                match parameter {
                    Parameter::Integer(value) => arguments.add(value),
                    Parameter::Text(value) => arguments.add(Some(value)),
                    Parameter::Bytes(value) => arguments.add(value),
                    Parameter::Id(value) => arguments.add(Some(value)),
                }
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
