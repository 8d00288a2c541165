//! Creating and upgrading idem's tables.

use sqlx::{Connection, Pool};

use crate::backend::Sql;
use crate::lease::Patience;
use crate::{Backend, Error, ErrorKind};

/// How claims are stored. It is chosen when idem's tables are created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Layout {
    /// One table, from which pruning deletes rows. Claims are fastest this way.
    #[default]
    Flat,
    /// PostgreSQL only: about eight partitions of a day or more each, which pruning drops whole.
    /// That leaves nothing to vacuum, but a claim has to look in each of them.
    Partitioned,
}

impl Layout {
    pub(crate) async fn of<DB: Backend>(pool: &Pool<DB>) -> Result<Self, Error> {
        let Some(partitioning) = DB::PARTITIONING else {
            return Ok(Self::Flat);
        };
        let mut connection = pool.acquire().await?;
        let detect = Sql::new(partitioning.detect);
        if detect.run::<DB>(&mut connection).await?.rows.is_empty() {
            return Ok(Self::Flat);
        }
        Ok(Self::Partitioned)
    }

    /// The scripts that create it from nothing.
    pub(crate) fn scripts<DB: Backend>(self) -> Result<Vec<&'static str>, Error> {
        match (self, DB::PARTITIONING) {
            (Self::Flat, _) => Ok(DB::MIGRATIONS.to_vec()),
            (Self::Partitioned, Some(sql)) => Ok([DB::MIGRATIONS, &[sql.script]].concat()),
            (Self::Partitioned, None) => {
                let message = format!(
                    "the partitioned layout needs PostgreSQL; use the flat one on {}",
                    DB::NAME
                );
                Err(Error::new(ErrorKind::Misuse, message))
            }
        }
    }
}

/// Runs the migrations that are missing, and gives new tables `layout`. With none missing it only
/// reads.
pub(crate) async fn migrate<DB: Backend>(pool: &Pool<DB>, layout: Layout) -> Result<(), Error> {
    let creation = layout.scripts::<DB>()?;
    let mut patience = Patience::new(pool.options().get_acquire_timeout());
    while let Err(error) = migrate_once(pool, &creation).await {
        patience.outlast(error).await?;
    }
    Ok(())
}

async fn migrate_once<DB: Backend>(pool: &Pool<DB>, creation: &[&str]) -> Result<(), Error> {
    let mut connection = pool.acquire().await?;
    if missing::<DB>(&mut connection).await?.is_empty() {
        return Ok(());
    }
    let mut transaction = connection.begin_with(DB::BEGIN_MIGRATION).await?;
    // Another process may have run them while this one waited.
    let missing = missing::<DB>(&mut transaction).await?;
    let is_new = missing.len() == DB::MIGRATIONS.len();
    for script in if is_new { creation } else { missing } {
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

/// Refuses tables of another layout.
pub(crate) async fn require_layout<DB: Backend>(
    pool: &Pool<DB>,
    wanted: Layout,
) -> Result<(), Error> {
    let found = match Layout::of(pool).await? {
        found if found == wanted => return Ok(()),
        Layout::Flat => "flat",
        Layout::Partitioned => "partitioned",
    };
    let message = format!(
        "idem's tables in this database are {found}, and a layout is chosen only when they are created; \
         open them without naming a layout"
    );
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
