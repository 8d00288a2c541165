//! One handler, and a database to fill with its claims.

use anyhow::Result;
use idem_runtime::{Layout, Store, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::sql::{Dialect, TestBackend, record};
use uuid::Uuid;

pub const DAY: i64 = 86_400;
pub const RETENTION_DAYS: i64 = 35;

#[idempotent(key = "id", strategy = "dedup_table", name = "bench")]
pub async fn handle<DB: TestBackend>(tx: &mut Tx<DB>, id: Uuid) -> Result<()> {
    Ok(record(&mut *tx, "handled").await?)
}

pub struct Fixture<DB: TestBackend> {
    pub db: TestDb<DB>,
    pub store: Store<DB>,
}

impl<DB: TestBackend> Fixture<DB> {
    pub async fn new(layout: Layout) -> Self {
        let mut db = TestDb::create().await;
        if layout == Layout::Partitioned {
            db = db.partitioned().await;
            db.run("UPDATE idem_partitions SET staged_at = 0").await;
        }
        if DB::DIALECT == Dialect::Sqlite {
            db.run("PRAGMA journal_mode = WAL").await;
        }
        let store = db.store().await;
        Self { db, store }
    }

    /// Stores claims with random digests. `claimed_at` is SQL in which `seq` counts from 1.
    pub async fn fill(&self, claims: u32, claimed_at: &str) {
        let (mut columns, mut values) = ("digest, handler, claimed_at".to_owned(), String::new());
        if self.db.layout() == Layout::Partitioned {
            columns += ", part";
            values += ", (SELECT max(part) FROM idem_partitions)";
        }
        let (digest, numbers) = random_rows::<DB>(claims);
        self.db
            .run(&format!(
                "INSERT INTO idem_claims ({columns}) \
                 SELECT {digest}, (SELECT id FROM idem_handlers), {claimed_at}{values} FROM {numbers}"
            ))
            .await;
    }

    /// Leaves PostgreSQL no work to catch up on.
    pub async fn settle(&self) {
        if DB::DIALECT == Dialect::Postgres {
            self.db.run("VACUUM ANALYZE").await;
            self.db.run("CHECKPOINT").await;
        }
    }

    pub async fn remove(self) {
        self.store.pool().close().await;
        self.db.remove().await;
    }
}

/// SQL for a random digest, and for a table in which `seq` counts to `rows`.
pub fn random_rows<DB: TestBackend>(rows: u32) -> (&'static str, String) {
    match DB::DIALECT {
        Dialect::Postgres => (
            "md5(random()::text)::uuid",
            format!("generate_series(1, {rows}) seq"),
        ),
        Dialect::MySql => ("unhex(md5(uuid()))", format!("seq_1_to_{rows}")),
        Dialect::Sqlite => (
            "randomblob(16)",
            format!(
                "(WITH RECURSIVE n(seq) AS (SELECT 1 UNION ALL SELECT seq + 1 FROM n LIMIT {rows}) SELECT seq FROM n)"
            ),
        ),
    }
}
