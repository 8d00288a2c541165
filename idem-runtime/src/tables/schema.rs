//! `idem_schema`, and the scripts that create and upgrade all the tables.

use crate::db::{Kind, Sql};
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

/// The schema's scripts. The last one that ran is the stored version, counting from 1.
pub(crate) fn migrations<DB: Backend>() -> &'static [&'static str] {
    match DB::KIND {
        Kind::MySql => &[include_str!("migrations/mysql-1.sql")],
        Kind::Postgres => &[include_str!("migrations/postgres-1.sql")],
        Kind::Sqlite => &[include_str!("migrations/sqlite-1.sql")],
    }
}

/// The scripts that create a layout from nothing.
pub(crate) fn creation<DB: Backend>(layout: Layout) -> Result<Vec<&'static str>> {
    let mut scripts = migrations::<DB>().to_vec();
    if layout == Layout::Partitioned {
        if DB::KIND != Kind::Postgres {
            let message = format!(
                "the partitioned layout needs PostgreSQL; use the flat one on {}",
                DB::NAME
            );
            return Err(Error::new(ErrorKind::Misuse, message));
        }
        scripts.push(include_str!("migrations/postgres-partitioned.sql"));
    }
    Ok(scripts)
}

/// Begins a transaction in which this process may run migrations.
pub(crate) fn begin_migration<DB: Backend>() -> &'static str {
    match DB::KIND {
        // DDL commits at once here, so the scripts are written to be safe to repeat and to race.
        Kind::MySql => "BEGIN",
        // The lock's number is "idem" in ASCII. Each statement after it must see what its last holder did.
        Kind::Postgres => {
            "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1768187245)"
        }
        Kind::Sqlite => "BEGIN IMMEDIATE",
    }
}

/// How many migrations have run.
pub(crate) async fn version<DB: Backend>(connection: &mut DB::Connection) -> Result<i64> {
    if !has_table::<DB>(connection, "idem_schema").await? {
        return Ok(0);
    }
    let newest = Sql::new("SELECT coalesce(max(version), 0) FROM idem_schema");
    newest.run::<DB>(connection).await?.row()?.get(0)
}

pub(crate) async fn layout<DB: Backend>(connection: &mut DB::Connection) -> Result<Layout> {
    let partitioned = has_table::<DB>(connection, "idem_partitions").await?;
    Ok(if partitioned {
        Layout::Partitioned
    } else {
        Layout::Flat
    })
}

async fn has_table<DB: Backend>(connection: &mut DB::Connection, name: &str) -> Result<bool> {
    let tables = match DB::KIND {
        Kind::MySql => "information_schema.tables WHERE table_schema = database() AND table_name",
        Kind::Postgres => "pg_class WHERE pg_table_is_visible(oid) AND relname",
        Kind::Sqlite => "sqlite_master WHERE name",
    };
    let select = Sql::new(format!("SELECT 1 FROM {tables} = '{name}'"));
    Ok(!select.run::<DB>(connection).await?.rows.is_empty())
}
