//! `idem_schema`, and the scripts that create and upgrade all the tables.

use std::time::Duration;

use sqlx::Pool;

use super::additions::{self, Addition};
use crate::db::{Connection, Db, Kind, Reply, SchemaName, Sql, list, milliseconds};
use crate::{Backend, Error, ErrorKind, Result};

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

/// The number in `idem_schema`, which later formats leave as it is.
pub(crate) const VERSION: i64 = 1;

/// What a schema holds of idem's.
#[derive(Default)]
pub(crate) struct Contents {
    /// 0 if it has no tables yet.
    pub(crate) version: i64,
    pub(crate) layout: Layout,
    additions: Vec<String>,
}

impl Contents {
    pub(crate) async fn read<DB: Backend>(
        reader: &mut Reader<'_, DB>,
        schema: &SchemaName,
    ) -> Result<Self> {
        let tables = tables_among(
            reader,
            schema,
            &["idem_schema", "idem_partitions", "idem_additions"],
        )
        .await?;
        let mut contents = Self::default();
        for table in tables {
            match &*table {
                "idem_partitions" => contents.layout = Layout::Partitioned,
                "idem_schema" => {
                    let newest = Sql::new("SELECT coalesce(max(version), 0) FROM idem_schema");
                    contents.version = reader.run(newest).await?.row()?.get(0)?;
                }
                _ => {
                    contents.additions = reader
                        .run(Sql::new(additions::SELECT))
                        .await?
                        .map(|row| row.get(0))?;
                }
            }
        }
        Ok(contents)
    }

    pub(crate) fn missing_additions(&self) -> impl Iterator<Item = &'static Addition> {
        additions::ALL
            .iter()
            .filter(|addition| !self.additions.iter().any(|name| name == addition.name))
    }

    /// The scripts that it lacks. `layout` applies if it has no tables yet.
    pub(crate) fn missing_scripts<DB: Backend>(&self, layout: Layout) -> Result<Vec<String>> {
        if layout == Layout::Partitioned && DB::KIND != Kind::Postgres {
            let message = format!(
                "the partitioned layout needs PostgreSQL; use the flat one on {}",
                DB::NAME
            );
            return Err(Error::new(ErrorKind::Misuse, message));
        }
        let first = match DB::KIND {
            Kind::MySql => include_str!("migrations/mysql-1.sql"),
            Kind::Postgres => include_str!("migrations/postgres-1.sql"),
            Kind::Sqlite => include_str!("migrations/sqlite-1.sql"),
        };
        let (is_new, additions) = (
            self.version == 0,
            self.missing_additions()
                .map(Addition::script::<DB>)
                .collect::<Vec<_>>(),
        );
        let wanted = [
            (is_new, first),
            (
                is_new && layout == Layout::Partitioned,
                include_str!("migrations/postgres-partitioned.sql"),
            ),
            (self.additions.is_empty(), additions::CREATE),
        ];
        let wanted = wanted.into_iter().filter(|(wanted, _)| *wanted);
        Ok(wanted
            .map(|(_, script)| script.to_owned())
            .chain(additions)
            .collect())
    }
}

/// Those of idem's tables `names` that the schema has.
async fn tables_among<DB: Backend>(
    reader: &mut Reader<'_, DB>,
    schema: &SchemaName,
    names: &[&str],
) -> Result<Vec<String>> {
    let select = match DB::KIND {
        Kind::MySql => {
            "SELECT table_name FROM information_schema.tables WHERE table_schema = ? AND table_name"
        }
        Kind::Postgres => {
            "SELECT relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = ? AND relname"
        }
        Kind::Sqlite => "SELECT name FROM sqlite_master WHERE ? = 'main' AND name",
    };
    let select = Sql::new(format!(
        "{select} IN ({})",
        list(names, |name| format!("'{name}'"))
    ));
    reader
        .run(select.bind(&*schema.name))
        .await?
        .map(|row| row.get(0))
}

/// Where [`Contents`] are read: outside a migration, that takes no write lock on SQLite.
pub(crate) enum Reader<'a, DB: Backend> {
    Database(&'a Db<DB>),
    Migration(&'a mut Connection<DB>),
}

impl<DB: Backend> Reader<'_, DB> {
    async fn run(&mut self, sql: Sql) -> Result<Reply<DB>> {
        match self {
            Self::Database(db) => db.read(sql).await,
            Self::Migration(connection) => connection.run(sql).await,
        }
    }
}

/// The schema in which the pool's connections find idem's tables, or would create them.
pub(crate) async fn default_name<DB: Backend>(pool: &Pool<DB>) -> Result<Option<String>> {
    let select = Sql::new(match DB::KIND {
        Kind::MySql => "SELECT database()",
        Kind::Postgres => {
            "SELECT coalesce((SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace \
                           WHERE pg_class.oid = to_regclass('idem_schema')), current_schema())"
        }
        Kind::Sqlite => "SELECT 'main'",
    });
    select
        .run::<DB>(&mut *pool.acquire().await?, None)
        .await?
        .row()?
        .optional(0)
}

/// Keeps other processes from migrating until the transaction ends, and creates a schema that is
/// not there. Returns the schemas of a PostgreSQL database that have idem's tables.
pub(crate) async fn prepare<DB: Backend>(
    connection: &mut Connection<DB>,
    schema: &SchemaName,
    wait: Duration,
) -> Result<Vec<String>> {
    let (exists, in_use) = match DB::KIND {
        Kind::MySql => (
            "SELECT 1 FROM information_schema.schemata WHERE schema_name = ?",
            None,
        ),
        Kind::Postgres => {
            // The lock's number is "idem" in ASCII.
            let lock = format!(
                "SET LOCAL lock_timeout = {}; SELECT pg_advisory_xact_lock(1768187245)",
                milliseconds(wait)
            );
            connection.script(&lock).await?;
            let in_use = "SELECT nspname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace \
                          WHERE relname = 'idem_schema' AND relkind = 'r' ORDER BY 1";
            (
                "SELECT 1 FROM pg_namespace WHERE nspname = ?",
                Some(connection.script(in_use).await?),
            )
        }
        Kind::Sqlite => return Ok(Vec::new()),
    };
    // Even with IF NOT EXISTS, this needs a right that few roles have.
    if connection
        .run(Sql::new(exists).bind(&*schema.name))
        .await?
        .rows
        .is_empty()
    {
        run_script(
            connection,
            format!("CREATE SCHEMA IF NOT EXISTS {}", schema.identifier),
            None,
        )
        .await?;
    }
    in_use.unwrap_or_default().map(|row| row.get(0))
}

/// Runs a migration. Functions and indexes must not have the schema's name written into them, so
/// only MySQL, which has no `search_path`, gets its names qualified.
pub(crate) async fn run_script<DB: Backend>(
    connection: &mut Connection<DB>,
    script: String,
    schema: Option<&SchemaName>,
) -> Result<()> {
    let (raw, activity) = connection.raw_mut();
    let schema = schema.filter(|_| DB::KIND == Kind::MySql);
    activity
        .watch(Sql::new(script).run::<DB>(raw, schema))
        .await
        .map(drop)
}

/// The first of the tables that every store has which is not there.
pub(crate) async fn missing_table<DB: Backend>(db: &Db<DB>) -> Result<Option<&'static str>> {
    const TABLES: [&str; 5] = [
        "idem_claims",
        "idem_versions",
        "idem_attempts",
        "idem_handlers",
        "idem_dead_letters",
    ];
    let found = tables_among(&mut Reader::Database(db), db.schema(), &TABLES).await?;
    Ok(TABLES
        .into_iter()
        .find(|table| !found.iter().any(|name| name == table)))
}
