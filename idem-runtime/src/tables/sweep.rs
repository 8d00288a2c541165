//! Walking a table in short slices. `idem_claims` has no index on time, which would cost every
//! claim bytes and a write, so whatever looks for old rows reads them all.

use crate::db::{Connection, Db, Kind, Purpose, Reply, Sql, list, retry};
use crate::identity::Digest;
use crate::{Backend, Result};

/// Some rows of a table.
#[derive(Clone)]
pub(crate) struct Selection {
    pub(super) table: String,
    /// The table that holds the rows, which is a partition if `table` has any.
    pub(crate) storage: String,
    /// The digest that leads the primary key.
    pub(super) key: &'static str,
    pub(super) condition: String,
}

/// A stretch of a table that takes a few milliseconds to read or remove.
pub(crate) struct Slice {
    pub(crate) rows: Selection,
    /// Where the next slice begins, unless this is the last.
    pub(crate) next: Option<u128>,
    /// How much of the table ends with this slice, from 0 to 1.
    pub(crate) fraction: f64,
}

/// Numbers of rows, each with its handler's id. An id may repeat.
pub(crate) type Counts = Vec<(i64, u64)>;

impl Selection {
    pub(super) fn all(table: &str, key: &'static str) -> Self {
        Self {
            table: table.to_owned(),
            storage: table.to_owned(),
            key,
            condition: "1 = 1".to_owned(),
        }
    }

    pub(super) fn narrowed(&self, condition: &str) -> Self {
        Self {
            condition: format!("{} AND {condition}", self.condition),
            ..self.clone()
        }
    }

    pub(crate) async fn count<DB: Backend>(&self, db: &Db<DB>) -> Result<u64> {
        let count = format!(
            "SELECT count(*) FROM {} WHERE {}",
            self.table, self.condition
        );
        let reply = db.read(Sql::new(count)).await?;
        Ok(reply.row()?.get::<i64>(0)?.unsigned_abs())
    }

    pub(crate) async fn count_by_handler<DB: Backend>(&self, db: &Db<DB>) -> Result<Counts> {
        let (table, condition) = (&self.table, &self.condition);
        let select =
            format!("SELECT handler, count(*) FROM {table} WHERE {condition} GROUP BY handler");
        counts(&db.read(aside::<DB>(&select)).await?)
    }

    /// The slice that begins at `start` and spans about `length` rows. The first begins at 0.
    pub(crate) async fn slice<DB: Backend>(
        &self,
        db: &Db<DB>,
        start: u128,
        length: u64,
    ) -> Result<Slice> {
        const CLAIMS_A_PAGE: u64 = 157;
        if DB::KIND == Kind::Postgres {
            // By page: rows that follow each other in the primary key are all over the heap.
            let size = db
                .read(Sql::new(format!("SELECT {}", pages(&self.storage))))
                .await?;
            let pages = size.row()?.get::<i64>(0)?.unsigned_abs().into();
            let end = start + u128::from(length.div_ceil(CLAIMS_A_PAGE));
            return Ok(Slice {
                rows: self.narrowed(&format!("ctid >= '({start},0)' AND ctid < '({end},0)'")),
                next: (end < pages).then_some(end),
                fraction: ratio(end, pages),
            });
        }
        // MariaDB turns an `IN` list of 1,000 into a join, which may lock more.
        let (table, key, length) = (&self.table, self.key, length.min(900));
        let from = format!("{key} >= x'{start:032x}'");
        let select = format!(
            "SELECT {key} FROM {table} WHERE {from} ORDER BY {key} LIMIT 1 OFFSET {length}"
        );
        let last = match db.read(Sql::new(select)).await?.rows.first() {
            Some(row) => row.get::<Digest>(0)?.as_u128(),
            None => u128::MAX,
        };
        Ok(Slice {
            rows: self.narrowed(&format!("{from} AND {key} <= x'{last:032x}'")),
            next: last.checked_add(1),
            // Digests are spread evenly.
            fraction: ratio(last, u128::MAX),
        })
    }

    /// Deletes a slice's rows in one transaction. It may pass over rows that others have locked.
    pub(crate) async fn remove<DB: Backend>(&self, db: &Db<DB>) -> Result<Counts> {
        let delete = &format!(
            "DELETE FROM {} WHERE {} RETURNING handler",
            self.table, self.condition
        );
        // A crash can only bring expired claims back, so handlers need not queue behind a flush.
        let purpose = Purpose::Upkeep;
        let remove = |wait| async move {
            let mut transaction = db.transaction(purpose, None, wait).await?;
            let removed = match DB::KIND {
                Kind::MySql => self.remove_unlocked(&mut transaction).await?,
                Kind::Postgres => {
                    let delete = aside::<DB>(&format!(
                        "SET LOCAL synchronous_commit = off; \
                         WITH removed AS ({delete}) SELECT handler, count(*) FROM removed GROUP BY handler"
                    ));
                    transaction.run(delete).await?
                }
                Kind::Sqlite => transaction.script(&format!("{delete}, 1")).await?,
            };
            transaction.commit().await?;
            counts(&removed)
        };
        retry(db.patience(), remove).await
    }

    /// On MySQL, a `DELETE` by range would wait for each handler that runs with a claim in that range.
    async fn remove_unlocked<DB: Backend>(
        &self,
        connection: &mut Connection<DB>,
    ) -> Result<Reply<DB>> {
        let (table, key, condition) = (&self.table, self.key, &self.condition);
        let source = format!("{table} FORCE INDEX (PRIMARY) WHERE {condition}");
        let lock = format!("SELECT handler, 1, {key} FROM {source} FOR UPDATE SKIP LOCKED");
        let locked = connection.script(&lock).await?;
        let keys: Vec<Digest> = locked.map(|row| row.get(2))?;
        if !keys.is_empty() {
            let keys = list(&keys, |key| format!("x'{}'", key.simple()));
            let delete = format!("DELETE {table} FROM {source} AND {key} IN ({keys})");
            connection.script(&delete).await?;
        }
        Ok(locked)
    }
}

/// Statements that keep out of handlers' way.
pub(super) fn aside<DB: Backend>(statements: &str) -> Sql {
    if DB::KIND != Kind::Postgres {
        return Sql::new(statements);
    }
    // Autovacuum gives way to a lock that has waited for a second.
    Sql::new(format!("SET LOCAL lock_timeout = '2s'; {statements}"))
}

/// The size of a PostgreSQL table in pages; 0 if another node has dropped it.
pub(super) fn pages(table: &str) -> String {
    format!(
        "coalesce(pg_relation_size(to_regclass('{table}')) / current_setting('block_size')::integer, 0)"
    )
}

fn counts<DB: Backend>(reply: &Reply<DB>) -> Result<Counts> {
    reply.map(|row| Ok((row.get(0)?, row.get::<i64>(1)?.unsigned_abs())))
}

#[allow(clippy::cast_precision_loss, reason = "it only shows progress")]
fn ratio(part: u128, whole: u128) -> f64 {
    (part as f64 / whole as f64).min(1.0)
}
