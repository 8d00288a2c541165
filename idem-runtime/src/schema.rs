//! Creating and upgrading idem's tables.

use sqlx::{Connection, Pool};

use crate::backend::Sql;
use crate::{Backend, Error, ErrorKind};

/// Runs the migrations that are missing. With none missing it only reads.
pub(crate) async fn migrate<DB: Backend>(pool: &Pool<DB>) -> Result<(), Error> {
    let mut connection = pool.acquire().await?;
    if missing::<DB>(&mut connection).await?.is_empty() {
        return Ok(());
    }
    let mut transaction = connection.begin_with(DB::BEGIN_MIGRATION).await?;
    // Another process may have run them while this one waited.
    for script in missing::<DB>(&mut transaction).await? {
        Sql::new(*script)
            .run::<DB>(&mut transaction)
            .await
            .map_err(explain_refusal)?;
    }
    Ok(transaction.commit().await?)
}

/// Refuses a database that [`migrate`] would change.
pub(crate) async fn require_current<DB: Backend>(pool: &Pool<DB>) -> Result<(), Error> {
    if missing::<DB>(&mut *pool.acquire().await?).await?.is_empty() {
        return Ok(());
    }
    let message = "idem's tables are missing from this database or out of date; check the URL, or run `idem migrate`";
    Err(Error::new(ErrorKind::Schema, message))
}

async fn missing<DB: Backend>(
    connection: &mut DB::Connection,
) -> Result<&'static [&'static str], Error> {
    let tables: i64 = Sql::new(DB::COUNT_SCHEMA_TABLES)
        .run::<DB>(connection)
        .await?
        .row()?
        .get(0)?;
    if tables == 0 {
        return Ok(DB::MIGRATIONS);
    }
    let newest = Sql::new("SELECT coalesce(max(version), 0) FROM idem_schema")
        .run::<DB>(connection)
        .await?;
    let stored: i64 = newest.row()?.get(0)?;
    usize::try_from(stored).ok().and_then(|applied| DB::MIGRATIONS.get(applied..)).ok_or_else(|| {
        let known = DB::MIGRATIONS.len();
        let message = format!(
            "idem's tables are at version {stored}, newer than version {known} that this program knows; \
             upgrade idem-runtime"
        );
        Error::new(ErrorKind::Schema, message)
    })
}

fn explain_refusal(error: Error) -> Error {
    if error.kind() != ErrorKind::Database {
        return error;
    }
    let message = format!(
        "could not create idem's tables ({error}); run `idem migrate`, or the SQL of `Store::schema_sql`, \
         as a role that may"
    );
    error.explained(ErrorKind::Schema, message)
}
