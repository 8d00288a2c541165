//! Copies of a message race, and the guard must read the database's answer rightly.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::future::{join_all, try_join_all};
use idem_runtime::{ErrorKind, Store};
use idem_support::database::{TestDb, pool_options};
use idem_support::database_tests;
use idem_support::sql::{Dialect, TestBackend, record, run};
use idem_support::wait::within;
use sqlx::mysql::MySqlConnectOptions;
use sqlx::{MySql, Sqlite};

use crate::harness::{
    APPLIED, DUPLICATE, Handler, Pause, applications, assert_fails, assert_redelivery_applies,
    assert_waits,
};

database_tests!(
    of_sixteen_copies_one_runs,
    a_waiting_copy_is_a_duplicate_once_the_first_commits,
    one_waiting_copy_applies_once_the_first_fails,
    copies_of_a_natural_message_take_turns,
    a_broken_constraint_of_the_body_is_not_a_duplicate,
    copies_behind_a_hung_handler_time_out,
);
database_tests!(servers: nested_copies_of_a_natural_message_have_one_effect, a_hung_handler_holds_up_no_other_key);
database_tests!(mysql: found_rows_changes_nothing);
database_tests!(sqlite: handlers_that_read_then_write_all_apply);

/// A store for each isolation level that the database has.
pub async fn stores<DB: TestBackend>(db: &TestDb<DB>, connections: u32) -> Vec<Store<DB>> {
    let levels = [
        "READ UNCOMMITTED",
        "READ COMMITTED",
        "REPEATABLE READ",
        "SERIALIZABLE",
    ];
    let mut stores = Vec::new();
    for level in levels {
        let setting = match DB::DIALECT {
            Dialect::Sqlite => return vec![db.store_on(db.pool(connections).await).await],
            Dialect::Postgres => format!("SET default_transaction_isolation = '{level}'"),
            Dialect::MySql => format!("SET SESSION TRANSACTION ISOLATION LEVEL {level}"),
        };
        stores.push(db.store_on(db.pool_with(connections, &setting).await).await);
    }
    stores
}

async fn assert_one_of_sixteen_runs<DB: TestBackend>(
    db: &TestDb<DB>,
    store: &Store<DB>,
    case: usize,
) {
    for handler in Handler::GUARDED {
        let (id, runs) = (handler.id(case), Cell::new(0));
        let copies = (0..16).map(|_| {
            handler.run(store, &id, async |tx| {
                runs.set(runs.get() + 1);
                // Lets the other copies reach the guard.
                tokio::time::sleep(Duration::from_millis(100)).await;
                Ok(record(&mut *tx, &id).await?)
            })
        });
        let outcomes = try_join_all(copies).await.expect(&id);

        let count = |wanted| {
            outcomes
                .iter()
                .filter(|outcome| **outcome == wanted)
                .count()
        };
        assert_eq!(
            (runs.get(), count(APPLIED), count(DUPLICATE)),
            (1, 1, 15),
            "{id}"
        );
        assert_eq!(applications(db, &id).await, 1);
    }
    store.pool().close().await;
}

async fn of_sixteen_copies_one_runs<DB: TestBackend>(db: &TestDb<DB>) {
    for (level, store) in stores(db, 16).await.iter().enumerate() {
        assert_one_of_sixteen_runs(db, store, level).await;
    }
}

async fn found_rows_changes_nothing(db: &TestDb<MySql>) {
    for found_rows in [true, false] {
        let options: MySqlConnectOptions = db.url().parse().unwrap();
        let pool = pool_options(16).connect_with(options.found_rows(found_rows));
        let store = db.store_on(pool.await.unwrap()).await;
        crate::versions::assert_outcomes_follow_versions(&store.scoped(found_rows.to_string()))
            .await;
        assert_one_of_sixteen_runs(db, &store, found_rows.into()).await;
    }
}

async fn a_waiting_copy_is_a_duplicate_once_the_first_commits<DB: TestBackend>(db: &TestDb<DB>) {
    for (level, store) in stores(db, 2).await.iter().enumerate() {
        for handler in Handler::GUARDED {
            let (id, pause) = (handler.id(level), Pause::default());
            let mut first = pin!(handler.deliver_paused(store, &id, &pause, Ok(())));
            pause.reach(&mut first).await;
            let mut second = pin!(handler.deliver(store, &id));
            assert_waits(&mut second).await;

            pause.resume();
            assert_eq!(
                tokio::try_join!(first, second).expect(&id),
                (APPLIED, DUPLICATE)
            );
            assert_eq!(applications(db, &id).await, 1);
        }
    }
}

/// With two waiters MySQL deadlocks by design: each holds a shared lock and wants to insert.
async fn one_waiting_copy_applies_once_the_first_fails<DB: TestBackend>(db: &TestDb<DB>) {
    for (level, store) in stores(db, 3).await.iter().enumerate() {
        for (handler, waiters) in Handler::GUARDED.repeat(2).into_iter().zip([1, 1, 2, 2]) {
            let (id, pause) = (handler.id((level, waiters)), Pause::default());
            let mut first =
                pin!(handler.deliver_paused(store, &id, &pause, Err(anyhow!("failed"))));
            pause.reach(&mut first).await;
            let mut copies = pin!(try_join_all(
                (0..waiters).map(|_| handler.deliver(store, &id))
            ));
            assert_waits(&mut copies).await;

            pause.resume();
            first.await.unwrap_err();
            let mut outcomes = copies.await.expect(&id);
            outcomes.sort_by_key(|outcome| *outcome != APPLIED);
            assert_eq!(outcomes, [APPLIED, DUPLICATE][..waiters], "{id}");
            assert_eq!(applications(db, &id).await, 1);
        }
    }
}

async fn a_broken_constraint_of_the_body_is_not_a_duplicate<DB: TestBackend>(db: &TestDb<DB>) {
    db.run(
        "CREATE TABLE accounts (id INT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES accounts (id));
         INSERT INTO accounts VALUES (1, NULL)",
    )
    .await;
    let store = db.store().await;
    for handler in Handler::ALL {
        for (row, violation) in [
            ("1, NULL", sqlx::error::ErrorKind::UniqueViolation),
            ("2, 404", sqlx::error::ErrorKind::ForeignKeyViolation),
        ] {
            let id = handler.id(row);
            let first = handler.run(&store, &id, async |tx| {
                run(&mut *tx, &format!("INSERT INTO accounts VALUES ({row})")).await?;
                Ok(())
            });
            let error: sqlx::Error = first.await.unwrap_err().downcast().unwrap();
            assert_eq!(error.as_database_error().unwrap().kind(), violation);
            assert_redelivery_applies(db, handler, &store, &id).await;
        }
    }
}

async fn handlers_that_read_then_write_all_apply(db: &TestDb<Sqlite>) {
    db.run("CREATE TABLE counter (n INT); INSERT INTO counter VALUES (0)")
        .await;
    let mut expected = 0;
    for journal in ["DELETE", "WAL"] {
        let pool = db.pool(8).await;
        run(&pool, &format!("PRAGMA journal_mode = {journal}"))
            .await
            .unwrap();
        let store = db.store_on(pool).await;
        for handler in Handler::ALL {
            let ids = (0..8).map(|n| handler.id((journal, n)));
            let calls = ids.map(async |id| {
                let increment = handler.run(&store, &id, async |tx| {
                    let n: i64 = run(&mut *tx, "SELECT n FROM counter").await?[0][0].parse()?;
                    tokio::time::sleep(Duration::from_millis(5)).await;
                    run(&mut *tx, &format!("UPDATE counter SET n = {}", n + 1)).await?;
                    Ok(())
                });
                increment.await
            });
            assert_eq!(try_join_all(calls).await.unwrap(), [APPLIED; 8]);
            expected += 8;
            assert_eq!(db.int("SELECT n FROM counter").await, expected);
        }
    }
}

async fn copies_behind_a_hung_handler_time_out<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let hasty = store.clone().with_guard_wait(Duration::from_millis(200));
    for handler in Handler::GUARDED {
        let (id, pause) = (handler.id(""), Pause::default());
        let mut hung = pin!(handler.deliver_paused(&store, &id, &pause, Ok(())));
        pause.reach(&mut hung).await;

        let copies = join_all((0..4).map(|_| handler.deliver(&hasty, &id)));
        for copy in within("the copies to give up", copies).await {
            let error: idem_runtime::Error = copy.unwrap_err().downcast().unwrap();
            assert_eq!(
                (error.kind(), error.is_retryable()),
                (ErrorKind::Busy, true),
                "{error}"
            );
        }

        pause.resume();
        assert_eq!(hung.await.unwrap(), APPLIED);
        assert_eq!(handler.deliver(&store, &id).await.unwrap(), DUPLICATE);
    }
}

/// SQLite has one writer, so there a hung handler does hold up every key.
async fn a_hung_handler_holds_up_no_other_key<DB: TestBackend>(db: &TestDb<DB>) {
    // More copies come than the pool has connections.
    let store = db.store_on(db.pool(3).await).await;
    let hasty = store.clone().with_guard_wait(Duration::from_millis(200));
    for handler in Handler::GUARDED {
        let (id, pause) = (handler.id("hung"), Pause::default());
        let mut hung = pin!(handler.deliver_paused(&store, &id, &pause, Ok(())));
        pause.reach(&mut hung).await;

        let copies = join_all((0..4).map(|_| handler.deliver(&hasty, &id)));
        let others = (0..20).map(async |n| handler.deliver(&store, &handler.id(n)).await);
        let all = async { tokio::join!(copies, try_join_all(others)) };
        let (copies, others) = within("the other keys", all).await;
        assert_eq!(others.unwrap(), [APPLIED; 20]);
        for copy in copies {
            assert_fails(copy, ErrorKind::Busy);
        }
    }
}

/// Each copy has a store of its own, as in another process.
async fn copies_of_a_natural_message_take_turns<DB: TestBackend>(db: &TestDb<DB>) {
    let (firsts, seconds) = (stores(db, 2).await, stores(db, 2).await);
    for (level, pair) in firsts.iter().zip(&seconds).enumerate() {
        for n in 0..5 {
            let id = format!("m{level}.{n}");
            let copies = [pair.0, pair.1].map(|store| {
                Handler::Natural.run(store, &id, async |tx| {
                    if run(
                        &mut *tx,
                        &format!("SELECT 1 FROM effects WHERE label = '{id}'"),
                    )
                    .await?
                    .is_empty()
                    {
                        tokio::time::sleep(Duration::from_millis(20)).await;
                        record(&mut *tx, &id).await?;
                    }
                    Ok(())
                })
            });
            assert_eq!(try_join_all(copies).await.expect(&id), [APPLIED; 2]);
            assert_eq!(applications(db, &id).await, 1, "{id}");
        }
    }
}

/// The second caller has read, and so has its snapshot, before the first commits.
async fn nested_copies_of_a_natural_message_have_one_effect<DB: TestBackend>(db: &TestDb<DB>) {
    db.run("CREATE TABLE other (n INT)").await;
    for (level, store) in stores(db, 2).await.iter().enumerate() {
        // Twice, since the key's row is new only the first time.
        for round in 0..2 {
            let (id, label, pause) = (
                format!("m{level}"),
                format!("{level}.{round}"),
                Pause::default(),
            );
            let deliver = async |outer: &str, pause: Option<&Pause>| {
                let outer = format!("{outer} {label}");
                let call = Handler::Dedup.run(store, &outer, async |tx| {
                    run(&mut *tx, "SELECT * FROM other").await?;
                    if let Some(pause) = pause {
                        pause.here().await;
                    }
                    let inner = Handler::Natural.run(tx, &id, async |tx| {
                        if run(
                            &mut *tx,
                            &format!("SELECT 1 FROM effects WHERE label = '{label}'"),
                        )
                        .await?
                        .is_empty()
                        {
                            record(&mut *tx, &label).await?;
                        }
                        Ok(())
                    });
                    inner.await.map(drop)
                });
                call.await
            };
            let mut second = pin!(deliver("second", Some(&pause)));
            pause.reach(&mut second).await;
            assert_eq!(deliver("first", None).await.unwrap(), APPLIED);
            pause.resume();
            if let Err(error) = second.await {
                assert_fails(Err::<(), _>(error), ErrorKind::Busy);
                assert_eq!(deliver("second", None).await.unwrap(), APPLIED);
            }
            assert_eq!(applications(db, &label).await, 1, "{label}");
        }
    }
}
