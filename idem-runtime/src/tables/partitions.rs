//! The partitions of `idem_claims` on PostgreSQL, and the SQL of each change to one.
//!
//! Each change is atomic, and does nothing or fails if another node made it first.

use super::sweep::{Selection, aside, pages};
use super::{claims, retentions};
use crate::db::{Db, Reply, Row, Sql, retry};
use crate::{Backend, Result};

/// Lists the transactions that run in this database. Any role may see that much.
const RUNNING: &str = "ARRAY(SELECT virtualxid FROM pg_locks JOIN pg_stat_activity USING (pid) \
     WHERE locktype = 'virtualxid' AND granted AND datname = current_database() AND usesysid IS NOT NULL)";

/// The advisory lock that is shared while claims are carried. Its first half is "idem" in ASCII.
const CARRYING: &str = "1768187245, 1";

/// A partition's life, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// It exists, and claims pass it over.
    Attached,
    /// New claims go into it.
    Open,
    /// New claims go into it and into the next one.
    Closing,
    /// Claims only look in it.
    Sealed,
    /// Whatever has not expired is in partition 0 too.
    Carried,
    /// A detach is running, or was cut short.
    Detaching,
    /// Only the table is left.
    Detached,
}

impl Stage {
    const ALL: [Self; 7] = [
        Self::Attached,
        Self::Open,
        Self::Closing,
        Self::Sealed,
        Self::Carried,
        Self::Detaching,
        Self::Detached,
    ];

    fn sql(self) -> String {
        format!("'{self:?}'").to_lowercase()
    }
}

/// A row of `idem_partitions`, as it was when read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Partition {
    pub(crate) number: i64,
    pub(crate) stage: Stage,
    /// When it reached its stage, by the claims' clock.
    pub(crate) staged_at: i64,
}

/// Runs statements from this module as a transaction of their own.
pub(crate) async fn run<DB: Backend>(db: &Db<DB>, statements: &str) -> Result<Reply<DB>> {
    retry(db.patience(), |_| db.read(aside::<DB>(statements))).await
}

/// All of them, oldest first. A detach commits by itself, so the catalog has its stages.
pub(crate) async fn load<DB: Backend>(db: &Db<DB>) -> Result<Vec<Partition>> {
    const SELECT: &str = "SELECT part, array_position(enum_range(NULL::idem_stage), CASE \
         WHEN stage < 'carried' OR NOT inhdetachpending THEN stage \
         WHEN inhdetachpending THEN 'detaching' ELSE 'detached' END) - 1, staged_at \
         FROM idem_partitions LEFT JOIN pg_inherits ON inhrelid = to_regclass('idem_claims_' || part) \
         ORDER BY part";
    run(db, SELECT).await?.map(Partition::read)
}

/// The time, as `staged_at` counts it.
pub(crate) async fn now<DB: Backend>(db: &Db<DB>) -> Result<i64> {
    run(db, &format!("SELECT {}", claims::clock::<DB>()))
        .await?
        .row()?
        .get(0)
}

/// Waits for the slice of claims that is being carried, and holds back the next until the transaction ends.
pub(crate) fn pause_carrying<DB: Backend>() -> Sql {
    aside::<DB>(&format!("SELECT pg_advisory_xact_lock({CARRYING})"))
}

/// Narrows rows of `idem_claims` to one partition. They are reached through the parent, whose
/// grants are the only ones that users keep up.
pub(crate) fn within(number: i64, claims: &Selection) -> Selection {
    Selection {
        storage: table(number),
        ..claims.narrowed(&format!("part = {number}"))
    }
}

fn table(number: i64) -> String {
    format!("idem_claims_{number}")
}

impl Partition {
    fn read<DB: Backend>(row: &Row<DB>) -> Result<Self> {
        let stage = usize::try_from(row.get::<i64>(1)?).ok();
        let stage = stage.and_then(|index| Stage::ALL.get(index));
        Ok(Self {
            number: row.get(0)?,
            stage: *stage.ok_or_else(|| sqlx::Error::Decode("unknown partition stage".into()))?,
            staged_at: row.get(2)?,
        })
    }

    fn table(self) -> String {
        table(self.number)
    }

    /// Some of its claims, once it is detached.
    pub(crate) fn detached(self, claims: Selection) -> Selection {
        Selection {
            table: self.table(),
            storage: self.table(),
            ..claims
        }
    }

    /// Selects the median retention of a sample of its claims, and the shortest of any handler
    /// that makes claims. Forever counts as the largest integer.
    pub(crate) fn retentions(self) -> String {
        const SAMPLE_PAGES: u32 = 100;
        let handlers = retentions::of_handlers();
        let retention = format!("coalesce(retention_secs, {})", i64::MAX);
        format!(
            "SELECT coalesce(percentile_disc(0.5) WITHIN GROUP (ORDER BY {retention}), 0), \
             (SELECT min({retention}) FROM {handlers} h WHERE strategy = 'dedup_table') \
             FROM idem_claims TABLESAMPLE SYSTEM (100.0 * {SAMPLE_PAGES} / greatest({}, {SAMPLE_PAGES})) \
             REPEATABLE (0) LEFT JOIN {handlers} h ON id = handler WHERE part = {}",
            pages(&self.table()),
            self.number
        )
    }

    /// Lists the transactions that may not know of its stage, unless that was done.
    pub(crate) fn list_stragglers(self) -> String {
        let (number, stage) = (self.number, self.stage.sql());
        format!(
            "UPDATE idem_partitions SET awaited = {RUNNING}, awaited_stage = {stage} \
             WHERE part = {number} AND (awaited_stage IS NULL OR awaited_stage < {stage})"
        )
    }

    /// Returns a row while one of them runs.
    pub(crate) fn find_stragglers(self) -> String {
        let number = self.number;
        format!("SELECT 1 FROM idem_partitions WHERE part = {number} AND awaited && {RUNNING}")
    }

    /// Returns a row if it attached one.
    pub(crate) fn attach_next(self) -> String {
        format!(
            "WITH added AS (INSERT INTO idem_partitions SELECT part + 1 FROM idem_partitions WHERE {} \
             ON CONFLICT DO NOTHING RETURNING part) SELECT idem_attach(part) FROM added",
            self.unchanged()
        )
    }

    /// Opens it, and starts to close the one before.
    pub(crate) fn open(self) -> String {
        format!(
            "WITH opened AS ({} RETURNING part) UPDATE idem_partitions SET stage = 'closing' \
             WHERE part = (SELECT part - 1 FROM opened)",
            self.enter(Stage::Open)
        )
    }

    pub(crate) fn enter(self, stage: Stage) -> String {
        format!(
            "UPDATE idem_partitions SET stage = {}, staged_at = idem_clock() WHERE {}",
            stage.sql(),
            self.unchanged()
        )
    }

    /// Selects a number that changes when the table is rewritten, which moves its rows.
    pub(crate) fn file(self) -> String {
        format!("SELECT pg_relation_filenode('{}')", self.table())
    }

    /// After a `VACUUM FULL` a walk may have missed rows, so it then stays sealed for another.
    pub(crate) fn finish_carrying(self, file: i64) -> String {
        format!(
            "{} AND ({}) = {file}",
            self.enter(Stage::Carried),
            self.file()
        )
    }

    /// Copies claims to partition 0.
    pub(crate) fn carry(claims: &Selection) -> String {
        format!(
            "SELECT pg_advisory_xact_lock_shared({CARRYING}); \
             INSERT INTO idem_claims SELECT digest, handler, claimed_at, fingerprint, 0 FROM idem_claims \
             WHERE {} ON CONFLICT DO NOTHING",
            claims.condition
        )
    }

    /// Dropping it while attached would stall every claim. This must run outside a transaction.
    pub(crate) fn detach(self) -> Sql {
        let how = match self.stage {
            Stage::Detaching => "FINALIZE",
            _ => "CONCURRENTLY",
        };
        Sql::new(format!(
            "ALTER TABLE idem_claims DETACH PARTITION {} {how}",
            self.table()
        ))
    }

    pub(crate) fn drop_table(self) -> String {
        let (table, number) = (self.table(), self.number);
        format!("DROP TABLE {table}; DELETE FROM idem_partitions WHERE part = {number}")
    }

    fn unchanged(self) -> String {
        format!("part = {} AND stage = {}", self.number, self.stage.sql())
    }
}
