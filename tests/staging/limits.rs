//! Staging keeps to each database's limits, and to bounded memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use idem_runtime::{Tx, idempotent, stage};
use idem_support::database::TestDb;
use idem_support::database_tests;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::{Connection, Database, Encode, Type};

use crate::tables::{self, Tables, Write};

database_tests!(
    wide_rows_are_split_at_the_parameter_limit,
    large_values_are_split_under_the_packet_limit,
    a_group_holds_few_large_values,
);
database_tests!(postgres: row_counts_do_not_flood_the_statement_cache);

async fn wide_rows_are_split_at_the_parameter_limit<DB: Tables>(db: &TestDb<DB>)
where
    i64: for<'q> Encode<'q, DB> + Type<DB>,
{
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn wide<DB: Tables>(tx: &mut Tx<DB>, id: i64) -> sqlx::Result<()>
    where
        i64: for<'q> Encode<'q, DB> + Type<DB>,
    {
        // 270 parameters a row: 256 rows would be over every database's limit.
        for n in 1..=300_i64 {
            stage!(
                tx,
                "INSERT INTO log (n) VALUES (coalesce(
                 coalesce($1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1),
                 coalesce($1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1),
                 coalesce($1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1),
                 coalesce($1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1),
                 coalesce($1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1),
                 coalesce($1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1),
                 coalesce($1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1),
                 coalesce($1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1),
                 coalesce($1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1,$1)))",
                n
            );
        }
        Ok(())
    }

    tables::create(db).await;
    wide(&db.store().await, 1).await.unwrap();
    let expected: Vec<_> = (1..=300).map(|n| n.to_string()).collect();
    assert_eq!(
        db.column("SELECT n FROM log ORDER BY place").await,
        expected
    );
}

async fn large_values_are_split_under_the_packet_limit<DB: Tables>(db: &TestDb<DB>) {
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn large<DB: Tables>(tx: &mut Tx<DB>, id: i64) -> sqlx::Result<()> {
        // MariaDB takes 16 MiB.
        (0..40).for_each(|_| DB::stage_bytes(tx, vec![7; 500_000]));
        Ok(())
    }

    tables::create(db).await;
    large(&db.store().await, 1).await.unwrap();
    assert_eq!(
        db.int("SELECT sum(length(bytes)) FROM blobs").await,
        20_000_000
    );
}

/// Bytes that can be counted while they are alive.
struct Counted(
    Vec<u8>,
    #[expect(dead_code, reason = "its count is read")] Arc<()>,
);

impl<DB: Database> Type<DB> for Counted
where
    Vec<u8>: Type<DB>,
{
    fn type_info() -> DB::TypeInfo {
        Vec::<u8>::type_info()
    }
}

impl<'q, DB: Database> Encode<'q, DB> for Counted
where
    Vec<u8>: Encode<'q, DB>,
{
    fn encode_by_ref(&self, buffer: &mut DB::ArgumentBuffer) -> Result<IsNull, BoxDynError> {
        self.0.encode_by_ref(buffer)
    }
}

async fn a_group_holds_few_large_values<DB: Tables>(db: &TestDb<DB>)
where
    Counted: for<'q> Encode<'q, DB> + Type<DB>,
{
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn counted<DB: Tables>(
        tx: &mut Tx<DB>,
        id: i64,
        alive: &Arc<()>,
        most: &AtomicUsize,
    ) -> sqlx::Result<()>
    where
        Counted: for<'q> Encode<'q, DB> + Type<DB>,
    {
        stage!(
            tx,
            "INSERT INTO blobs VALUES ($1)",
            Counted(vec![7; 300_000], Arc::clone(alive))
        );
        most.fetch_max(Arc::strong_count(alive) - 1, SeqCst);
        Ok(())
    }

    tables::create(db).await;
    let (alive, most) = (Arc::default(), AtomicUsize::new(0));
    db.store()
        .await
        .batch(1..=30, |slot, id| counted(slot, id, &alive, &most))
        .await;
    assert_eq!(db.int("SELECT count(*) FROM blobs").await, 30);
    assert!(most.load(SeqCst) <= 4, "{most:?}");
}

async fn row_counts_do_not_flood_the_statement_cache(db: &TestDb<sqlx::Postgres>) {
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn rows(tx: &mut Tx<sqlx::Postgres>, id: i64) -> sqlx::Result<()> {
        (0..=id / 20).for_each(|n| Tables::stage(tx, Write::Log(n)));
        Ok(())
    }

    tables::create(db).await;
    let store = db.store_on(db.pool(1).await).await;
    // Each of 15 counts, 20 times.
    for id in 1..300 {
        rows(&store, id).await.unwrap();
    }
    assert_eq!(
        db.int("SELECT count(*) FROM log").await,
        20 * 15 * 16 / 2 - 1
    );
    assert!(
        store
            .pool()
            .acquire()
            .await
            .unwrap()
            .cached_statements_size()
            <= 6
    );
}
