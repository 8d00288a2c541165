//! Finding, creating and upgrading idem's tables.

use std::time::Duration;

use sqlx::Pool;

use crate::db::{Db, Kind, Purpose, SchemaName, retry};
use crate::tables::schema::{self, Contents, Layout, Reader};
use crate::{Backend, Error, ErrorKind, Result};

/// The schema that was `named`, or else the one that the pool's connections use.
pub(super) async fn locate<DB: Backend>(
    pool: &Pool<DB>,
    named: Option<&str>,
) -> Result<SchemaName> {
    const LONGEST: usize = 63;
    let refusal = match named {
        None => match schema::default_name(pool).await? {
            Some(name) => return Ok(SchemaName::new::<DB>(name)),
            None => "the pool's connections have no current schema; put a database in the URL, or give `StoreOptions::schema` a name".to_owned(),
        },
        Some(name) if DB::KIND == Kind::Sqlite && name != "main" => format!(
            "SQLite cannot commit to two files at once in every journal mode, so idem's tables cannot be in {name:?}; \
             name no schema, and use `Store::scoped` for tenants"
        ),
        Some(name) if name.trim().is_empty() || name.len() > LONGEST || name.contains(['\0', '$']) => {
            format!("{name:?} cannot name a schema; give 1 to {LONGEST} bytes, with no `$` or NUL")
        }
        Some(name) => return Ok(SchemaName::new::<DB>(name.to_owned())),
    };
    Err(Error::new(ErrorKind::Schema, refusal))
}

/// What the schema holds, unless that is newer than this program knows.
pub(super) async fn contents<DB: Backend>(db: &Db<DB>) -> Result<Contents> {
    let contents = Contents::read(&mut Reader::Database(db), db.schema()).await?;
    if contents.version > schema::VERSION {
        let message = format!(
            "idem's tables are at version {}, newer than version {} that this program knows; upgrade idem-runtime",
            contents.version,
            schema::VERSION
        );
        return Err(Error::new(ErrorKind::Schema, message));
    }
    Ok(contents)
}

pub(super) fn suffice(contents: &Contents) -> bool {
    contents.version > 0
        && contents
            .missing_additions()
            .all(|addition| !addition.required)
}

/// Runs the scripts that are missing, and gives new tables `layout`. With none missing it only reads.
pub(super) async fn migrate<DB: Backend>(
    db: &Db<DB>,
    layout: Layout,
    is_named: bool,
) -> Result<()> {
    let before = retry(db.patience(), |_| contents(db)).await?;
    if before.missing_scripts::<DB>(layout)?.is_empty() {
        return Ok(());
    }
    match retry(db.patience(), |wait| {
        migrate_once(db, layout, is_named, wait)
    })
    .await
    {
        // A role that may not create tables can do without those of features that it does not use.
        Err(error) if error.kind() == ErrorKind::Database && suffice(&before) => Ok(()),
        Err(error) if error.kind() == ErrorKind::Database => {
            let message = format!(
                "could not create idem's tables ({error}); run `idem migrate`, or the SQL of `Store::schema_sql`, \
                 as a role that may"
            );
            Err(error.explained(ErrorKind::Schema, message))
        }
        migrated => migrated,
    }
}

async fn migrate_once<DB: Backend>(
    db: &Db<DB>,
    layout: Layout,
    is_named: bool,
    wait: Duration,
) -> Result<()> {
    let mut transaction = db.transaction(Purpose::Upkeep, None, wait).await?;
    let in_use = schema::prepare(&mut transaction, db.schema(), wait).await?;
    // Another process may have run the scripts while this one waited.
    let found = Contents::read(&mut Reader::Migration(&mut transaction), db.schema()).await?;
    if let Some(other) = in_use.first().filter(|_| found.version == 0 && !is_named) {
        let own = &db.schema().name;
        let message = format!(
            "idem's tables are in the schema {other:?}, which this pool's `search_path` does not reach. With a second \
             set in {own:?}, messages that were already handled would apply again. To use the first, open the store \
             with `StoreOptions::new().schema({other:?})`; for a set of its own, with `.schema({own:?})`. The `idem` \
             command takes `--schema`"
        );
        return Err(Error::new(ErrorKind::Schema, message));
    }
    for script in found.missing_scripts::<DB>(layout)? {
        schema::run_script(&mut transaction, script, Some(db.schema())).await?;
    }
    transaction.commit().await
}
