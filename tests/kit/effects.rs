//! Faults that show in the state, and the schedules that they are cut down to.

use std::time::Duration;

use anyhow::ensure;
use idem_runtime::{Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{Dialect, TestBackend, record, run};
use serde::Deserialize;
use serde_json::json;
use sqlx::{Pool, SqlitePool};

use crate::harness::{
    DEPOSITS, Deposit, assert_says, assert_shown_by, check, credit, emptied, kit,
};

database_tests!(
    a_sound_handler_passes_in_any_order,
    an_increment_hidden_in_a_helper_is_caught,
    a_write_through_the_pool_is_caught,
    a_write_that_waits_for_its_own_transaction_is_explained,
    an_ack_after_a_failed_commit_is_caught,
    a_redelivery_that_fails_is_caught,
    an_overwrite_fails_only_when_reordering,
    a_message_may_wait_for_an_earlier_one,
    a_fault_that_needs_two_messages_keeps_both,
);
database_tests!(servers: copies_of_a_natural_message_do_not_race);
database_tests!(servers: a_fault_in_a_second_handler_is_caught);

async fn a_sound_handler_passes_in_any_order<DB: TestBackend>(db: &TestDb<DB>) {
    check(db, kit(DEPOSITS).reordering(), credit).await.unwrap();
}

async fn add_to_balance<DB: TestBackend>(tx: &mut Tx<DB>, amount: i64) -> sqlx::Result<()> {
    run(tx, &format!("UPDATE balance SET cents = cents + {amount}"))
        .await
        .map(drop)
}

async fn an_increment_hidden_in_a_helper_is_caught<DB: TestBackend>(db: &TestDb<DB>) {
    #[idempotent(key = "event_id", strategy = "natural")]
    async fn increment<DB: TestBackend>(tx: &mut Tx<DB>, deposit: &Deposit) -> sqlx::Result<()> {
        add_to_balance(tx, deposit.amount).await
    }

    db.run("CREATE TABLE balance (cents INTEGER); INSERT INTO balance VALUES (0)")
        .await;
    let store = db.store().await;
    let fresh = async || {
        db.run("UPDATE balance SET cents = 0").await;
        store.clone()
    };
    let balance = async |_: &Pool<DB>| db.int("SELECT cents FROM balance").await;
    let verdict = kit(DEPOSITS).check(fresh, increment, balance).await;

    assert_says(verdict.clone(), &["expected: 5\n", "found:    10\n"]);
    assert_shown_by(
        verdict,
        &["messages[0] is delivered", "messages[0] is delivered again"],
    );
}

/// Keeps the pool out of the attribute's sight.
struct Repository<DB: TestBackend>(Pool<DB>);

impl<DB: TestBackend> Repository<DB> {
    async fn write(&self, sql: &str) -> sqlx::Result<()> {
        let mut connection = self.0.acquire().await?;
        DB::on_connection(&mut connection, sql).await.map(drop)
    }
}

#[idempotent(key = "event_id", strategy = "dedup_table")]
async fn leak<DB: TestBackend>(
    _: &mut Tx<DB>,
    deposit: &Deposit,
    repository: &Repository<DB>,
) -> sqlx::Result<()> {
    repository
        .write(&idem_support::sql::record_sql(&deposit.event_id))
        .await
}

async fn a_write_through_the_pool_is_caught<DB: TestBackend>(db: &TestDb<DB>) {
    if DB::DIALECT == Dialect::Sqlite {
        let repository = Repository(db.pool_with(1, "PRAGMA busy_timeout = 50").await);
        let verdict = check(db, kit(DEPOSITS), async |slot, deposit| {
            leak(slot, deposit, &repository).await
        });
        assert_says(
            verdict.await,
            &["database is locked", "a write through the pool"],
        );
    } else {
        let repository = Repository(db.pool(2).await);
        let verdict = check(db, kit(DEPOSITS), async |slot, deposit| {
            leak(slot, deposit, &repository).await
        });
        assert_shown_by(
            verdict.await,
            &["messages[0] fails between body and commit, and is delivered again"],
        );
    }
}

async fn a_write_that_waits_for_its_own_transaction_is_explained<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store_on(db.pool(1).await).await;
    let repository = Repository(store.pool().clone());
    let kit = kit(DEPOSITS).time_limit(Duration::from_millis(300));
    let verdict = kit.check(
        async || store.clone(),
        async |slot, deposit| leak(slot, deposit, &repository).await,
        async |_| db.effects().await,
    );
    assert_says(
        verdict.await,
        &[
            "messages[0] was still being handled",
            "a write through the pool",
        ],
    );
}

/// Connections to one in-memory database wait for each other's locks with no limit.
#[tokio::test]
async fn a_write_through_an_in_memory_pool_does_not_hang() {
    let pool = SqlitePool::connect("sqlite::memory:").await.unwrap();
    run(&pool, "CREATE TABLE effects (label TEXT)")
        .await
        .unwrap();
    let store = idem_runtime::Store::open(pool.clone()).await.unwrap();
    let repository = Repository(pool);
    let kit = kit(DEPOSITS).time_limit(Duration::from_millis(300));
    let verdict = kit.check(
        async || store.clone(),
        async |slot, deposit| leak(slot, deposit, &repository).await,
        async |pool| run(pool, "SELECT label FROM effects").await.unwrap(),
    );
    assert_says(verdict.await, &["a write through the pool"]);
}

async fn a_fault_in_a_second_handler_is_caught<DB: TestBackend>(db: &TestDb<DB>) {
    let repository = Repository(db.pool(2).await);
    let verdict = check(db, kit(DEPOSITS), async |slot, deposit| {
        credit(&slot, deposit).await?;
        leak(&slot, deposit, &repository).await
    });
    assert_says(
        verdict.await,
        &[
            r#"found:    ["a", "a", "a"]"#,
            "fails between body and commit",
        ],
    );
}

async fn an_ack_after_a_failed_commit_is_caught<DB: TestBackend>(db: &TestDb<DB>) {
    let verdict = check(db, kit(DEPOSITS), async |slot, deposit| {
        anyhow::Ok(credit(slot, deposit).await.ok())
    });
    assert_says(
        verdict.await,
        &["found:    []", "fails between body and commit"],
    );
}

async fn is_recorded<DB: TestBackend>(tx: &mut Tx<DB>, label: &str) -> sqlx::Result<bool> {
    let rows = run(
        tx,
        &format!("SELECT label FROM effects WHERE label = '{label}'"),
    )
    .await?;
    Ok(!rows.is_empty())
}

async fn a_redelivery_that_fails_is_caught<DB: TestBackend>(db: &TestDb<DB>) {
    #[idempotent(key = "event_id", strategy = "natural")]
    async fn insist<DB: TestBackend>(tx: &mut Tx<DB>, deposit: &Deposit) -> sqlx::Result<()> {
        assert!(!is_recorded(tx, &deposit.event_id).await?, "seen before");
        record(&mut *tx, &deposit.event_id).await
    }

    let verdict = check(db, kit(DEPOSITS), insist).await;
    assert_says(
        verdict,
        &[
            "messages[0] is never acked",
            "it panicked: seen before",
            "2. messages[0] is delivered again",
        ],
    );
}

async fn copies_of_a_natural_message_do_not_race<DB: TestBackend>(db: &TestDb<DB>) {
    #[idempotent(key = "event_id", strategy = "natural")]
    async fn look_then_insert<DB: TestBackend>(
        tx: &mut Tx<DB>,
        deposit: &Deposit,
    ) -> sqlx::Result<()> {
        if !is_recorded(tx, &deposit.event_id).await? {
            record(&mut *tx, &deposit.event_id).await?;
        }
        Ok(())
    }

    check(db, kit(DEPOSITS), look_then_insert).await.unwrap();
}

#[derive(Deserialize)]
struct Status {
    order: u32,
    version: u32,
    text: String,
}

async fn set_status<DB: TestBackend>(tx: &mut Tx<DB>, status: &Status) -> sqlx::Result<()> {
    let Status { order, text, .. } = status;
    run(
        tx,
        &format!("UPDATE orders SET status = '{text}' WHERE id = {order}"),
    )
    .await
    .map(drop)
}

async fn an_overwrite_fails_only_when_reordering<DB: TestBackend>(db: &TestDb<DB>) {
    #[idempotent(key = "order, version", strategy = "natural")]
    async fn overwrite<DB: TestBackend>(tx: &mut Tx<DB>, status: &Status) -> sqlx::Result<()> {
        set_status(tx, status).await
    }
    #[idempotent(
        key = "order",
        strategy = "versioned",
        assume_stable = "one change a version",
        entity = "order"
    )]
    async fn advance<DB: TestBackend>(tx: &mut Tx<DB>, status: &Status) -> sqlx::Result<()> {
        set_status(tx, status).await
    }

    db.run("CREATE TABLE orders (id INTEGER PRIMARY KEY, status TEXT)")
        .await;
    let store = db.store().await;
    let fresh = async || {
        let store = emptied(db, &store, "orders").await;
        db.run("INSERT INTO orders VALUES (7, 'new')").await;
        store
    };
    let status = async |_: &Pool<DB>| db.column("SELECT status FROM orders").await;
    let history = (1..).zip(["placed", "paid", "shipped"]);
    let in_order =
        kit(history.map(|(version, text)| json!({"order": 7, "version": version, "text": text})));

    in_order.check(&fresh, overwrite, &status).await.unwrap();
    let in_any_order = in_order.reordering();
    assert_shown_by(
        in_any_order.check(&fresh, overwrite, &status).await,
        &["messages[1] is delivered", "messages[0] is delivered"],
    );
    // Its messages share a key, and are told apart by their versions.
    in_any_order.check(&fresh, advance, &status).await.unwrap();
}

async fn a_message_may_wait_for_an_earlier_one<DB: TestBackend>(db: &TestDb<DB>) {
    #[idempotent(key = "event_id", strategy = "dedup_table")]
    async fn after_the_first<DB: TestBackend>(
        tx: &mut Tx<DB>,
        deposit: &Deposit,
    ) -> anyhow::Result<()> {
        ensure!(
            deposit.event_id == "a" || is_recorded(tx, "a").await?,
            "too early"
        );
        Ok(record(&mut *tx, &deposit.event_id).await?)
    }

    check(db, kit(DEPOSITS).reordering(), after_the_first)
        .await
        .unwrap();
}

async fn a_fault_that_needs_two_messages_keeps_both<DB: TestBackend>(db: &TestDb<DB>) {
    /// Repeatable, until the account's next deposit is in between.
    #[idempotent(key = "event_id", strategy = "natural")]
    async fn skip_the_last<DB: TestBackend>(
        tx: &mut Tx<DB>,
        deposit: &Deposit,
    ) -> sqlx::Result<()> {
        let Deposit {
            event_id, account, ..
        } = deposit;
        let last = format!(
            "UPDATE accounts SET events = events + 1, last_event = '{event_id}' WHERE name = '{account}' AND last_event <> '{event_id}'"
        );
        run(&mut *tx, &last).await.map(drop)
    }

    db.run("CREATE TABLE accounts (name VARCHAR(9) PRIMARY KEY, events INTEGER, last_event TEXT)")
        .await;
    let store = db.store().await;
    let fresh = async || {
        let store = emptied(db, &store, "accounts").await;
        db.run("INSERT INTO accounts VALUES ('ann', 0, ''), ('bob', 0, '')")
            .await;
        store
    };
    let events = async |_: &Pool<DB>| db.column("SELECT events FROM accounts ORDER BY name").await;
    assert_shown_by(
        kit(DEPOSITS).check(fresh, skip_the_last, events).await,
        &[
            "messages[0] is delivered",
            "messages[2] is delivered",
            "messages[0] is delivered again, because its ack was lost",
            "messages[2] is delivered again",
        ],
    );
}
