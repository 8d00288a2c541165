//! SQL for test bodies that are generic over the database.
//!
//! Statements go as plain text and values come back as text, which all three databases agree on.

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use sqlx::{AssertSqlSafe, Executor, MySql, Postgres, Row, Sqlite};

/// Which database a generic test is running on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// SQLite.
    Sqlite,
    /// PostgreSQL.
    Postgres,
    /// MySQL or MariaDB.
    MySql,
}

/// A result set, with `NULL` as the text `NULL`.
pub type Rows = Vec<Vec<String>>;

/// A database that the suites run on.
pub trait TestBackend: idem_runtime::Backend {
    /// Which one this is.
    const DIALECT: Dialect;

    /// Runs `sql` straight on a connection, as `&mut **tx` does.
    fn on_connection<'c>(
        connection: &'c mut Self::Connection,
        sql: &str,
    ) -> BoxFuture<'c, sqlx::Result<Rows>>;

    /// A row's values as text.
    fn row_text(row: &Self::Row) -> Vec<String>;
}

macro_rules! test_backend {
    ($($database:ident),*) => {$(
        impl TestBackend for $database {
            const DIALECT: Dialect = Dialect::$database;

            fn on_connection<'c>(
                connection: &'c mut Self::Connection,
                sql: &str,
            ) -> BoxFuture<'c, sqlx::Result<Rows>> {
                run(connection, sql)
            }

            fn row_text(row: &Self::Row) -> Vec<String> {
                (0..row.len())
                    .map(|column| row.get_unchecked::<Option<String>, _>(column))
                    .map(|text| text.unwrap_or_else(|| "NULL".to_owned()))
                    .collect()
            }
        }
    )*};
}
test_backend!(Sqlite, Postgres, MySql);

/// Runs one or more statements, usually on `&mut *tx`, and returns their rows.
pub fn run<'e, DB: TestBackend>(
    executor: impl Executor<'e, Database = DB>,
    sql: &str,
) -> BoxFuture<'e, sqlx::Result<Rows>> {
    executor
        .fetch_all(AssertSqlSafe(sql.to_owned()))
        .map_ok(|rows| rows.iter().map(DB::row_text).collect())
        .boxed()
}

/// Adds a row to `effects`, which has no unique key, so that a second application shows.
pub fn record<'e, DB: TestBackend>(
    executor: impl Executor<'e, Database = DB>,
    label: &str,
) -> BoxFuture<'e, sqlx::Result<()>> {
    run(executor, &record_sql(label)).map_ok(drop).boxed()
}

/// The statement that [`record`] runs.
pub fn record_sql(label: &str) -> String {
    format!("INSERT INTO effects (label) VALUES ({})", quote(label))
}

/// `text` as a string literal.
pub fn quote(text: &str) -> String {
    assert!(
        !text.contains(['\\', '\0']),
        "no literal for {text:?} suits all databases"
    );
    format!("'{}'", text.replace('\'', "''"))
}
