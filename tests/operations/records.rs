//! A key is given only once its attempt is on record, and the record goes with the commit.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures_util::future::{join_all, try_join_all};
use idem_runtime::{Ambient, ErrorKind, Outcome, Tx, idempotent};
use idem_support::database::{TestDb, pool_options};
use idem_support::database_tests;
use idem_support::proxy::{Cut, Point, Proxy};
use idem_support::sql::{Dialect, TestBackend, record, run};
use idem_support::wait::until;
use sqlx::Postgres;

use crate::shop::{APPLIED, Plan, Shop, Strategy};

database_tests!(
    a_helper_gets_no_key_before_the_record,
    a_handler_that_cannot_run_again_is_refused_once,
    each_of_many_calls_returns_at_its_commit,
);
database_tests!(servers: a_taker_that_can_wait_is_not_refused, the_record_goes_with_the_commit, copies_in_many_processes_leave_no_record);
database_tests!(postgres: a_body_may_take_a_role_without_rights_to_the_record);

const RECORDS: &str = "SELECT count(*) FROM idem_attempts";

/// Takes a key out of the attribute's sight, and returns how many records a crash would now leave.
async fn pay<DB: TestBackend>(tx: Option<&Tx<DB>>, db: &TestDb<DB>) -> sqlx::Result<i64> {
    match tx {
        Some(tx) => tx.outbound_key("pay")?,
        None => Ambient::current().unwrap().outbound_key("pay").await?,
    };
    Ok(db.int(RECORDS).await)
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn through_tx<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: &str,
    db: &TestDb<DB>,
) -> sqlx::Result<i64> {
    pay(Some(tx), db).await
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn through_ambient<DB: TestBackend>(
    _tx: &mut Tx<DB>,
    id: &str,
    db: &TestDb<DB>,
) -> sqlx::Result<i64> {
    pay(None, db).await
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn through_nesting<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: &str,
    db: &TestDb<DB>,
) -> sqlx::Result<i64> {
    Ok(through_tx(tx, id, db).await?.applied().unwrap())
}

async fn a_helper_gets_no_key_before_the_record<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store_on(db.pool(1).await).await;
    assert_eq!(
        through_nesting(&store, "a", db).await.unwrap(),
        Outcome::Applied(1)
    );
    assert_eq!(
        through_tx(&store, "b", db).await.unwrap(),
        Outcome::Applied(1)
    );
    assert_eq!(
        through_ambient(&store, "c", db).await.unwrap(),
        Outcome::Applied(1)
    );
    assert_eq!(db.int(RECORDS).await, 0);
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn owning<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: String,
    db: &TestDb<DB>,
) -> sqlx::Result<i64> {
    record(&mut *tx, &id).await?;
    // Even a body that ignores the refusal must not commit without its call.
    Ok(pay(Some(tx), db).await.unwrap_or(-1))
}

#[idempotent(key = "id", strategy = "dedup_table", calls_out = true)]
async fn declared<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: String,
    db: &TestDb<DB>,
) -> sqlx::Result<i64> {
    pay(Some(tx), db).await
}

async fn a_handler_that_cannot_run_again_is_refused_once<DB: TestBackend>(db: &TestDb<DB>) {
    let refusal = owning(&db.store().await, "a".into(), db).await.unwrap_err();
    assert!(ErrorKind::of(&refusal).unwrap().is_retryable());
    assert!(
        refusal.to_string().contains("calls_out = true"),
        "{refusal}"
    );

    let another_process = db.store().await;
    assert_eq!(
        owning(&another_process, "a".into(), db).await.unwrap(),
        Outcome::Applied(1)
    );
    assert_eq!(
        declared(&another_process, "b".into(), db).await.unwrap(),
        Outcome::Applied(1)
    );
    assert_eq!(db.effects().await, ["a"]);
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn count_run<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: u32,
    runs: &AtomicU32,
) -> sqlx::Result<()> {
    tx.outbound_key("pay")?;
    runs.fetch_add(1, SeqCst);
    Ok(())
}

async fn each_of_many_calls_returns_at_its_commit<DB: TestBackend>(db: &TestDb<DB>) {
    let setting = match DB::DIALECT {
        Dialect::Postgres => "SET default_transaction_isolation = serializable",
        _ => "SELECT 1",
    };
    let store = db.store_on(db.pool_with(4, setting).await).await;
    let (runs, returned, most_behind) = (AtomicU32::new(0), Cell::new(0), Cell::new(0));
    let calls = (1..=200).map(async |id| {
        assert_eq!(count_run(&store, id, &runs).await.unwrap(), APPLIED);
        returned.set(returned.get() + 1);
        most_behind.set(most_behind.get().max(runs.load(SeqCst) - returned.get()));
    });
    join_all(calls).await;
    assert!(most_behind.get() <= 4, "{most_behind:?}");
    assert_eq!(db.int(RECORDS).await, 0);
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn then_lose_the_reply<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: &str,
    proxy: &Proxy,
) -> sqlx::Result<()> {
    tx.outbound_key("pay")?;
    proxy.cut(Cut::Reply(Point::Word("COMMIT")));
    record(&mut *tx, id).await
}

async fn the_record_goes_with_the_commit<DB: TestBackend>(db: &TestDb<DB>) {
    let proxy = Proxy::start(db.url());
    let store = db
        .store_on(pool_options(1).connect(proxy.url()).await.unwrap())
        .await;
    then_lose_the_reply(&store, "a", &proxy).await.unwrap_err();
    until("the commit", async || db.effects().await == ["a"]).await;
    assert_eq!(db.int(RECORDS).await, 0);
}

async fn copies_in_many_processes_leave_no_record<DB: TestBackend>(db: &TestDb<DB>) {
    let level = match DB::DIALECT {
        Dialect::Postgres => "SET default_transaction_isolation = 'repeatable read'",
        _ => "SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE",
    };
    let mut shops = Vec::new();
    for _ in 0..6 {
        let store = db.store_on(db.pool_with(2, level).await).await;
        shops.push(Shop {
            store,
            ..Shop::open(db).await
        });
    }
    for id in ["a", "b", "c"] {
        let copies = try_join_all(
            shops
                .iter()
                .map(|shop| shop.deliver(Strategy::Dedup, id, Plan::Succeed)),
        );
        assert_eq!(
            copies
                .await
                .unwrap()
                .iter()
                .filter(|outcome| **outcome == APPLIED)
                .count(),
            1
        );
        assert_eq!(db.int(RECORDS).await, 0);
    }
    assert_eq!(shops.iter().map(Shop::charges).sum::<usize>(), 3);
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn as_a_tenant(tx: &mut Tx<Postgres>, id: &str) -> sqlx::Result<()> {
    tx.outbound_key("pay")?;
    record(&mut *tx, id).await?;
    run(&mut *tx, "SET LOCAL ROLE pg_monitor").await.map(drop)
}

async fn a_body_may_take_a_role_without_rights_to_the_record(db: &TestDb<Postgres>) {
    assert_eq!(as_a_tenant(&db.store().await, "a").await.unwrap(), APPLIED);
    assert_eq!((db.effects().await.len(), db.int(RECORDS).await), (1, 0));
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn waiting<DB: TestBackend>(
    _tx: &mut Tx<DB>,
    id: String,
    db: &TestDb<DB>,
) -> sqlx::Result<i64> {
    pay(None, db).await
}

async fn a_taker_that_can_wait_is_not_refused<DB: TestBackend>(db: &TestDb<DB>) {
    let outcome = waiting(&db.store().await, "a".into(), db).await;
    assert_eq!(outcome.unwrap(), Outcome::Applied(1));
    assert_eq!(db.int(RECORDS).await, 0);
}
