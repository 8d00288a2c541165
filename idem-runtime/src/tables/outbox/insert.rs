//! Adding rows to `idem_outbox`.

use sqlx::error::BoxDynError;
use sqlx::{AssertSqlSafe, Executor, SqlSafeStr};
use uuid::Uuid;

use super::publishers;
use super::script::{BE_DURABLE, explain_missing};
use crate::db::{Kind, QueryParts, SchemaName, list};
use crate::tables::{Header, headers};
use crate::{Backend, Result};

/// A statement takes no further row once it has this many bytes.
pub(crate) const BYTES_A_STATEMENT: usize = 1 << 20;
/// With the bytes above, this keeps a statement far below any limit on parameters.
const ROW_OVERHEAD: usize = 256;

const INSERT: &str = "INSERT INTO idem_outbox (destination, id, name, message_key, headers, body)";

pub(crate) struct NewRow {
    pub(crate) destination: i64,
    pub(crate) id: Uuid,
    pub(crate) name: String,
    pub(crate) key: Option<String>,
    pub(crate) headers: Vec<Header>,
    pub(crate) body: Vec<u8>,
}

impl NewRow {
    pub(crate) fn content_size(&self) -> usize {
        headers::size(&self.headers) + self.body.len()
    }

    pub(crate) fn size(&self) -> usize {
        ROW_OVERHEAD + self.content_size()
    }
}

/// Numbers the rows in their order.
pub(crate) async fn insert<DB: Backend>(
    connection: &mut DB::Connection,
    schema: &SchemaName,
    mut rows: &[NewRow],
    keeps_statements: bool,
) -> Result<()> {
    while !rows.is_empty() {
        let mut bytes = 0;
        let fitting = rows.iter().take_while(|row| {
            let has_room = bytes < BYTES_A_STATEMENT;
            bytes += row.size();
            has_room
        });
        let (now, later) = rows.split_at(fitting.count());
        rows = later;
        let (source, arguments) = source::<DB>(now).map_err(sqlx::Error::Encode)?;
        let query = QueryParts {
            sql: AssertSqlSafe(schema.qualify(&format!("{INSERT} {source}"))).into_sql_str(),
            arguments: Ok(Some(arguments)),
            // Each length of a list would be another statement in the application's cache.
            persistent: keeps_statements && (now.len() == 1 || DB::KIND == Kind::Postgres),
        };
        let inserted = DB::executor(connection).execute(query).await;
        inserted.map_err(|error| explain_missing(error.into()))?;
    }
    Ok(())
}

fn source<DB: Backend>(rows: &[NewRow]) -> Result<(String, DB::Arguments), BoxDynError> {
    let source = match DB::KIND {
        #[cfg(feature = "postgres")]
        Kind::Postgres if rows.len() > 1 => return columns::<DB>(rows),
        // A plain transaction may not wait for the disk, and a relay must not announce what a crash can undo.
        Kind::Postgres => {
            format!("VALUES ($1, $2, $3, nullif($4, ''), $5, $6) RETURNING {BE_DURABLE}")
        }
        Kind::MySql | Kind::Sqlite => {
            let values = list(rows, |_| "(?, ?, ?, nullif(?, ''), ?, ?)");
            let first = format!("({}?", publishers::pass_gate::<DB>());
            format!("VALUES {}", values.replacen("(?", &first, 1))
        }
    };
    let mut parameters = rows.iter().flat_map(|row| {
        [
            row.destination.into(),
            row.id.into(),
            row.name.as_str().into(),
            row.key.as_deref().unwrap_or_default().into(),
            headers::encode(&row.headers).into(),
            row.body.clone().into(),
        ]
    });
    let mut arguments = DB::Arguments::default();
    parameters.try_for_each(|parameter| DB::bind(parameter, &mut arguments))?;
    Ok((source, arguments))
}

/// One array a column, so that one prepared statement takes any number of rows.
#[cfg(feature = "postgres")]
fn columns<DB: Backend>(rows: &[NewRow]) -> Result<(String, DB::Arguments), BoxDynError> {
    use std::any::Any;

    use sqlx::Arguments;
    use sqlx::postgres::PgArguments;

    fn column<'a, T>(rows: &'a [NewRow], value: impl Fn(&'a NewRow) -> T) -> Vec<T> {
        rows.iter().map(value).collect()
    }

    let mut arguments = DB::Arguments::default();
    let arrays: &mut PgArguments = (&mut arguments as &mut dyn Any)
        .downcast_mut()
        .expect("the dialect is PostgreSQL's");
    arrays.add(column(rows, |row| row.destination))?;
    arrays.add(column(rows, |row| row.id))?;
    arrays.add(column(rows, |row| row.name.as_str()))?;
    arrays.add(column(rows, |row| row.key.as_deref()))?;
    arrays.add(column(rows, |row| headers::encode(&row.headers)))?;
    arrays.add(column(rows, |row| row.body.as_slice()))?;
    let source = "SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6)";
    Ok((source.to_owned(), arguments))
}
