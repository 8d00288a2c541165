//! Creating and upgrading idem's tables.

use sqlx::{Connection, Pool};

use crate::db::{Sql, retry};
use crate::tables::schema::{self, Layout};
use crate::{Backend, Error, ErrorKind, Result};

/// Runs the migrations that are missing, and gives new tables `layout`. With none missing it only
/// reads.
pub(super) async fn migrate<DB: Backend>(pool: &Pool<DB>, layout: Layout) -> Result<()> {
    let creation = schema::creation::<DB>(layout)?;
    retry(pool.options().get_acquire_timeout(), |_| {
        migrate_once(pool, &creation)
    })
    .await
}

async fn migrate_once<DB: Backend>(pool: &Pool<DB>, creation: &[&'static str]) -> Result<()> {
    let mut connection = pool.acquire().await?;
    if missing::<DB>(&mut connection).await?.is_empty() {
        return Ok(());
    }
    let mut transaction = connection
        .begin_with(schema::begin_migration::<DB>())
        .await?;
    // Another process may have run them while this one waited.
    let missing = missing::<DB>(&mut transaction).await?;
    let is_new = missing.len() == schema::migrations::<DB>().len();
    for script in if is_new { creation } else { missing } {
        Sql::new(*script)
            .run::<DB>(&mut transaction)
            .await
            .map_err(explain_refusal)?;
    }
    Ok(transaction.commit().await?)
}

/// Refuses a database that [`migrate`] would change.
pub(super) async fn require_current<DB: Backend>(pool: &Pool<DB>) -> Result<()> {
    if missing::<DB>(&mut *pool.acquire().await?).await?.is_empty() {
        return Ok(());
    }
    let message = "idem's tables are missing from this database or out of date; check the URL, or run `idem migrate`";
    Err(Error::new(ErrorKind::Schema, message))
}

async fn missing<DB: Backend>(connection: &mut DB::Connection) -> Result<&'static [&'static str]> {
    let (stored, known) = (
        schema::version::<DB>(connection).await?,
        schema::migrations::<DB>(),
    );
    usize::try_from(stored).ok().and_then(|applied| known.get(applied..)).ok_or_else(|| {
        let message = format!(
            "idem's tables are at version {stored}, newer than version {} that this program knows; \
             upgrade idem-runtime",
            known.len()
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
