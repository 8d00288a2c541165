//! Walking a table in short slices. `idem_claims` has no index on time, which would cost every
//! claim bytes and a write, so whatever looks for old rows reads them all.

use super::{Dialect, Pending, Reply, Session, Sql};
use crate::Error;
use crate::key::Digest;

/// Some rows of a table that has a `handler` column.
#[derive(Clone)]
pub struct Selection {
    pub(crate) table: String,
    /// The table that holds the rows, which is a partition if `table` has any.
    pub(crate) storage: String,
    /// The digest that leads the primary key.
    pub(crate) key: &'static str,
    pub(crate) condition: String,
}

/// A stretch of a table that takes a few milliseconds to read or remove.
pub struct Slice {
    pub(crate) rows: Selection,
    /// Where the next slice begins, unless this is the last.
    pub(crate) next: Option<u128>,
    /// How much of the table ends with this slice, from 0 to 1.
    pub(crate) fraction: f64,
}

/// Numbers of rows, each with its handler's id. An id may repeat.
pub(crate) type Counts = Vec<(i64, u64)>;

/// The SQL of the partitioned layout.
pub struct Partitioning {
    /// Turns new, flat tables into partitioned ones.
    pub(crate) script: &'static str,
    /// Returns a row if it has run.
    pub(crate) detect: &'static str,
}

/// How one database is swept.
pub trait Sweep: Dialect {
    const PARTITIONING: Option<Partitioning> = None;

    /// Statements that run as a transaction of their own, out of handlers' way.
    fn aside(statements: &str) -> Sql {
        Sql::new(statements)
    }

    /// The slice that begins at `start` and spans about `length` rows. The first begins at 0.
    fn slice(
        connection: &mut Self::Connection,
        rows: &Selection,
        start: u128,
        length: u64,
    ) -> impl Pending<Slice> {
        key_range::<Self>(connection, rows, start, length)
    }

    /// Deletes a slice's rows in one transaction. It may pass over rows that others have locked.
    fn remove(session: &mut Session<Self>, rows: &Selection) -> impl Pending<Counts>;
}

impl Selection {
    pub(crate) fn narrowed(&self, condition: &str) -> Self {
        Self {
            condition: format!("{} AND {condition}", self.condition),
            ..self.clone()
        }
    }

    pub(crate) async fn count<DB: Sweep>(
        &self,
        connection: &mut DB::Connection,
    ) -> Result<Counts, Error> {
        let select = DB::aside(&format!(
            "SELECT handler, count(*) FROM {} WHERE {} GROUP BY handler",
            self.table, self.condition
        ));
        counts(&select.run::<DB>(connection).await?)
    }

    fn delete_returning(&self, columns: &str) -> String {
        let (table, condition) = (&self.table, &self.condition);
        format!("DELETE FROM {table} WHERE {condition} RETURNING {columns}")
    }
}

fn counts<DB: Dialect>(reply: &Reply<DB>) -> Result<Counts, Error> {
    reply.map(|row| Ok((row.get(0)?, row.get::<i64>(1)?.unsigned_abs())))
}

/// Slices a table that is stored in the order of its primary key.
async fn key_range<DB: Dialect>(
    connection: &mut DB::Connection,
    rows: &Selection,
    start: u128,
    length: u64,
) -> Result<Slice, Error> {
    // MariaDB turns an `IN` list of 1,000 into a join, which may lock more.
    let length = length.min(900);
    let Selection { table, key, .. } = rows;
    let from = format!("{key} >= x'{start:032x}'");
    let select =
        format!("SELECT {key} FROM {table} WHERE {from} ORDER BY {key} LIMIT 1 OFFSET {length}");
    let last = match Sql::new(select).run::<DB>(connection).await?.rows.first() {
        Some(row) => row.get::<Digest>(0)?.as_u128(),
        None => u128::MAX,
    };
    Ok(Slice {
        rows: rows.narrowed(&format!("{from} AND {key} <= x'{last:032x}'")),
        next: last.checked_add(1),
        // Digests are spread evenly.
        fraction: ratio(last, u128::MAX),
    })
}

#[allow(clippy::cast_precision_loss, reason = "it only shows progress")]
fn ratio(part: u128, whole: u128) -> f64 {
    (part as f64 / whole as f64).min(1.0)
}

#[cfg(feature = "postgres")]
impl Sweep for sqlx::Postgres {
    const PARTITIONING: Option<Partitioning> = Some(Partitioning {
        script: include_str!("schema/postgres-partitioned.sql"),
        detect: "SELECT 1 FROM pg_class WHERE relname = 'idem_partitions' AND pg_table_is_visible(oid)",
    });

    /// The statements of one message share a transaction, which ends with it whatever happens.
    fn aside(statements: &str) -> Sql {
        // Autovacuum gives way to a lock that has waited for a second.
        Sql::new(format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '2s'; {statements}"
        ))
    }

    /// Slices by page: rows that follow each other in the primary key are all over the heap.
    async fn slice(
        connection: &mut Self::Connection,
        rows: &Selection,
        start: u128,
        length: u64,
    ) -> Result<Slice, Error> {
        const CLAIMS_A_PAGE: u64 = 157;
        let size = Sql::new(format!("SELECT {}", super::partition::pages(&rows.storage)));
        let pages: i64 = size.run::<Self>(connection).await?.row()?.get(0)?;
        let pages = pages.unsigned_abs().into();
        let end = start + u128::from(length.div_ceil(CLAIMS_A_PAGE));
        Ok(Slice {
            rows: rows.narrowed(&format!("ctid >= '({start},0)' AND ctid < '({end},0)'")),
            next: (end < pages).then_some(end),
            fraction: ratio(end, pages),
        })
    }

    async fn remove(session: &mut Session<Self>, rows: &Selection) -> Result<Counts, Error> {
        // A crash can only bring expired claims back, so handlers need not queue behind a flush.
        let delete = Self::aside(&format!(
            "SET LOCAL synchronous_commit = off; \
             WITH removed AS ({}) SELECT handler, count(*) FROM removed GROUP BY handler",
            rows.delete_returning("handler")
        ));
        counts(&delete.run::<Self>(session.connection_mut()).await?)
    }
}

#[cfg(feature = "sqlite")]
impl Sweep for sqlx::Sqlite {
    async fn remove(session: &mut Session<Self>, rows: &Selection) -> Result<Counts, Error> {
        let removed = session.script(&rows.delete_returning("handler, 1")).await?;
        session.commit().await?;
        counts(&removed)
    }
}

#[cfg(feature = "mysql")]
impl Sweep for sqlx::MySql {
    /// A `DELETE` by range would wait for each handler that is running with a claim in that range.
    async fn remove(session: &mut Session<Self>, rows: &Selection) -> Result<Counts, Error> {
        let (table, key, condition) = (&rows.table, rows.key, &rows.condition);
        // Any higher level locks the gaps between rows, which new claims go into.
        Sql::new("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            .run::<Self>(session.connection_mut())
            .await?;
        let source = format!("{table} FORCE INDEX (PRIMARY) WHERE {condition}");
        let lock = format!("SELECT handler, 1, {key} FROM {source} FOR UPDATE SKIP LOCKED");
        let locked = session.script(&lock).await?;
        let keys: Vec<Digest> = locked.map(|row| row.get(2))?;
        if !keys.is_empty() {
            let keys = super::rows::list(&keys, |key| format!("x'{}'", key.simple()));
            let delete = format!("DELETE {table} FROM {source} AND {key} IN ({keys})");
            session.script(&delete).await?;
        }
        session.commit().await?;
        counts(&locked)
    }
}
