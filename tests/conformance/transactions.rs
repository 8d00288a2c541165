//! A body can break its transaction without the client noticing. That is never `Applied`.

use anyhow::bail;
use futures_util::FutureExt;
use idem_runtime::{ErrorKind, Outgoing, Tx};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{Dialect, TestBackend, record, record_sql, run};
use sqlx::{Acquire, Connection, MySql, Postgres, Sqlite, Transaction};

use crate::harness::{
    APPLIED, Handler, Route, applications, assert_fails, assert_redelivery_applies,
    handlers_and_routes,
};

database_tests!(
    tx_refuses_to_end_the_transaction,
    tx_refuses_a_script_that_ends_the_transaction,
    ending_it_on_the_connection_is_never_applied,
    sql_that_only_mentions_a_commit_runs,
    unpooled_nothing_is_written_after_a_rollback_on_the_connection,
    savepoints_made_by_hand_work_beside_the_connection,
    a_cancelled_savepoint_undoes_no_earlier_write,
    a_message_does_not_outlive_a_savepoint_made_by_hand,
    a_nested_commit_does_not_commit,
    a_nested_rollback_undoes_only_its_own_writes,
);
database_tests!(postgres: a_handlers_first_use_of_the_connection_is_fenced, a_script_that_the_lexer_misreads_cannot_commit, a_bodys_own_timeout_ends_the_call, an_ignored_error_aborts_the_message);
database_tests!(mysql: a_procedure_that_commits_is_an_error, an_ignored_deadlock_keeps_nothing, ddl_does_not_commit, an_ignored_error_undoes_one_statement_on_mysql);
database_tests!(sqlite: an_ignored_insert_or_rollback_keeps_nothing, an_ignored_error_undoes_one_statement_on_sqlite);

/// Each store is new, so it has yet to learn that the handler needs a fence. The role has no rights
/// in idem's schema.
async fn a_handlers_first_use_of_the_connection_is_fenced(db: &TestDb<Postgres>) {
    db.run("REVOKE ALL ON SCHEMA public FROM PUBLIC").await;
    let take_role = "SELECT set_config('role', 'pg_monitor', true)";
    for ending in ["COMMIT", "ROLLBACK", "COMMIT; BEGIN", "SELECT 1"] {
        let store = db.store_on(db.pool(1).await).await;
        let first = Handler::Dedup.run(&store, ending, async |tx| {
            record(&mut *tx, ending).await?;
            run(&mut *tx, take_role).await?;
            Connection::begin(&mut **tx).await?.commit().await?;
            Route::Connection.run(tx, ending).await?;
            Ok(())
        });
        if ending == "SELECT 1" {
            assert_eq!(first.await.unwrap(), APPLIED);
            assert_eq!(applications(db, ending).await, 1);
        } else {
            assert_fails(first.await, ErrorKind::Misuse);
            assert_redelivery_applies(db, Handler::Dedup, &store, ending).await;
        }
    }
}

async fn a_script_that_the_lexer_misreads_cannot_commit(db: &TestDb<Postgres>) {
    let store = db.store_on(db.pool(1).await).await;
    let first = Handler::Dedup.run(&store, "a", async |tx| {
        record(&mut *tx, "a").await?;
        let backslashes = "SELECT set_config('standard_conforming_strings', 'off', true)";
        run(&mut *tx, backslashes).await?;
        run(&mut *tx, r"SELECT '\''; COMMIT; SELECT ''").await?;
        Ok(())
    });
    assert_fails(first.await, ErrorKind::Misuse);
    assert_redelivery_applies(db, Handler::Dedup, &store, "a").await;
}

async fn an_ignored_error_aborts_the_message(db: &TestDb<Postgres>) {
    let store = db.store_on(db.pool(1).await).await;
    for (handler, route) in handlers_and_routes() {
        let id = handler.id(route);
        let first = handler.run(&store, &id, async |tx| {
            route.record(tx, &id).await?;
            route.run(tx, "SELECT 1 / 0").await.unwrap_err();
            Ok(())
        });
        assert_fails(first.await, ErrorKind::TransactionLost);
        assert_redelivery_applies(db, handler, &store, &id).await;
    }
}

async fn an_ignored_error_undoes_one_statement_on_mysql(db: &TestDb<MySql>) {
    assert_an_ignored_error_undoes_one_statement(db).await;
}

async fn an_ignored_error_undoes_one_statement_on_sqlite(db: &TestDb<Sqlite>) {
    assert_an_ignored_error_undoes_one_statement(db).await;
}

async fn assert_an_ignored_error_undoes_one_statement<DB: TestBackend>(db: &TestDb<DB>) {
    db.run("CREATE TABLE taken (id INT PRIMARY KEY); INSERT INTO taken VALUES (1)")
        .await;
    let store = db.store().await;
    for (handler, route) in handlers_and_routes() {
        let id = handler.id(route);
        let outcome = handler.run(&store, &id, async |tx| {
            route
                .run(tx, "INSERT INTO taken VALUES (1)")
                .await
                .unwrap_err();
            Ok(route.record(tx, &id).await?)
        });
        assert_eq!(outcome.await.unwrap(), APPLIED);
        assert_eq!(applications(db, &id).await, 1);
    }
}

async fn an_ignored_deadlock_keeps_nothing(db: &TestDb<MySql>) {
    db.run(
        "CREATE TABLE locks (id INT PRIMARY KEY, n INT); INSERT INTO locks VALUES (1, 0), (2, 0);
         CREATE TABLE ballast (n INT)",
    )
    .await;
    let lock = |id| format!("UPDATE locks SET n = n + 1 WHERE id = {id}");
    // InnoDB picks the transaction that wrote less as the victim.
    let ballast = format!("INSERT INTO ballast VALUES {}", ["(0)"; 100].join(", "));
    let (store, rivals) = (db.store_on(db.pool(1).await).await, db.pool(1).await);

    for (handler, route) in handlers_and_routes() {
        let id = handler.id(route);
        let first = handler.run(&store, &id, async |tx| {
            route.record(tx, &id).await?;
            route.run(tx, &lock(1)).await?;
            let mut rival = rivals.begin().await?;
            run(&mut *rival, &format!("{ballast}; {}", lock(2))).await?;

            let (ours, theirs) = tokio::join!(route.run(tx, &lock(2)), run(&mut *rival, &lock(1)));
            assert!(ours.unwrap_err().to_string().contains("Deadlock"));
            theirs?;
            rival.rollback().await?;
            let _ = route.record(tx, &id).await;
            Ok(())
        });
        assert_fails(first.await, ErrorKind::TransactionLost);
        assert_redelivery_applies(db, handler, &store, &id).await;
    }
}

async fn an_ignored_insert_or_rollback_keeps_nothing(db: &TestDb<Sqlite>) {
    db.run("CREATE TABLE taken (id INT PRIMARY KEY); INSERT INTO taken VALUES (1)")
        .await;
    let store = db.store_on(db.pool(1).await).await;
    for (handler, route) in handlers_and_routes() {
        let id = handler.id(route);
        let first = handler.run(&store, &id, async |tx| {
            route.record(tx, &id).await?;
            let conflict = route.run(tx, "INSERT OR ROLLBACK INTO taken VALUES (1)");
            conflict.await.unwrap_err();
            let _ = route.record(tx, &id).await;
            Ok(())
        });
        assert_fails(first.await, ErrorKind::TransactionLost);
        assert_redelivery_applies(db, handler, &store, &id).await;
    }
}

async fn assert_tx_refuses<DB: TestBackend>(db: &TestDb<DB>, endings: &[(&str, &str)]) {
    let store = db.store_on(db.pool(1).await).await;
    for handler in Handler::ALL {
        for (ending, cause) in endings {
            let id = handler.id(ending);
            let first = handler.run(&store, &id, async |tx| {
                record(&mut *tx, &id).await?;
                let _ = run(&mut *tx, ending).await;
                let _ = record(&mut *tx, &id).await;
                Ok(())
            });
            let error = assert_fails(first.await, ErrorKind::Misuse);
            assert!(error.contains(cause), "{id}: {error}");
            assert_redelivery_applies(db, handler, &store, &id).await;
        }
    }
}

async fn tx_refuses_to_end_the_transaction<DB: TestBackend>(db: &TestDb<DB>) {
    let endings = [
        ("COMMIT", "COMMIT"),
        (" commit ;", "COMMIT"),
        ("ROLLBACK", "ROLLBACK"),
        ("ROLLBACK; BEGIN", "ROLLBACK"),
        ("ROLLBACK -- nothing to do", "ROLLBACK"),
        ("COMMIT/**/", "COMMIT"),
    ];
    assert_tx_refuses(db, &endings).await;
}

async fn tx_refuses_a_script_that_ends_the_transaction<DB: TestBackend>(db: &TestDb<DB>) {
    let endings = [
        ("-- Done.\nCOMMIT", "COMMIT"),
        ("/* Undo. */ ROLLBACK", "ROLLBACK"),
        ("SELECT 1; COMMIT", "COMMIT"),
        ("SELECT ';'; ROLLBACK", "ROLLBACK"),
    ];
    assert_tx_refuses(db, &endings).await;
}

async fn uses_xa<DB: TestBackend>(db: &TestDb<DB>) -> bool {
    DB::DIALECT == Dialect::MySql
        && db
            .int("SELECT @@log_bin AND version() LIKE '%MariaDB%'")
            .await
            == 0
}

/// MariaDB with a binlog obeys such a `COMMIT`. It commits the claim too, so there is still one effect.
async fn ending_it_on_the_connection_is_never_applied<DB: TestBackend>(db: &TestDb<DB>) {
    let uses_xa = uses_xa(db).await;
    let store = db.store_on(db.pool(1).await).await;
    for handler in Handler::ALL {
        for ending in ["COMMIT", "ROLLBACK", "COMMIT; BEGIN", "ROLLBACK; BEGIN"] {
            let id = handler.id(ending);
            let first = handler.run(&store, &id, async |tx| {
                record(&mut *tx, &id).await?;
                let result = Route::Connection.run(tx, ending).await;
                // MySQL refuses the statement and leaves the transaction whole.
                if uses_xa {
                    result?;
                }
                Ok(())
            });
            let error = format!("{:#}", first.await.expect_err(&id));
            let cause = if uses_xa { "XAER_RMFAIL" } else { "COMMIT" };
            assert!(error.contains(cause), "{id}: {error}");

            if handler != Handler::Natural {
                handler.deliver(&store, &id).await.expect(&id);
                assert_eq!(applications(db, &id).await, 1, "{id}");
            }
        }
    }
}

async fn sql_that_only_mentions_a_commit_runs<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let outcome = Handler::Dedup.run(&store, "a", async |tx| {
        record(&mut *tx, "it's; COMMIT").await?;
        run(
            &mut *tx,
            "SELECT 1 AS committed -- ; COMMIT\n /* ; ROLLBACK */",
        )
        .await?;
        run(&mut *tx, "SELECT CASE WHEN 1 = 1 THEN 1 END").await?;
        let undone = record_sql("undone");
        run(
            &mut *tx,
            &format!("SAVEPOINT own; {undone}; ROLLBACK TO SAVEPOINT own"),
        )
        .await?;
        Ok(())
    });
    assert_eq!(outcome.await.unwrap(), APPLIED);
    assert_eq!(db.effects().await, ["it's; COMMIT"]);
}

async fn ddl_does_not_commit(db: &TestDb<MySql>) {
    let store = db.store_on(db.pool(1).await).await;
    let uses_xa = uses_xa(db).await;
    for (handler, route) in
        handlers_and_routes().filter(|(_, route)| uses_xa || *route == Route::Tx)
    {
        for ddl in ["CREATE TABLE made (n INT)", "TRUNCATE TABLE effects"] {
            let id = handler.id((route, ddl));
            let first = handler.run(&store, &id, async |tx| {
                route.record(tx, &id).await?;
                route.run(tx, ddl).await?;
                Ok(())
            });
            let error = format!("{:#}", first.await.expect_err(&id));
            let cause = match route {
                Route::Tx => ddl.split(' ').next().unwrap(),
                Route::Connection => "XAER_RMFAIL",
            };
            assert!(error.contains(cause), "{id}: {error}");
            assert_redelivery_applies(db, handler, &store, &id).await;
        }
    }
    db.try_run("SELECT * FROM made").await.unwrap_err();
}

async fn nested_write<'t, DB: TestBackend>(
    tx: &'t mut Tx<DB>,
    route: Route,
    label: &str,
) -> sqlx::Result<Transaction<'t, DB>> {
    let mut nested = match route {
        Route::Tx => Acquire::begin(tx).await?,
        Route::Connection => Connection::begin(&mut **tx).await?,
    };
    DB::on_connection(&mut nested, &record_sql(label)).await?;
    Ok(nested)
}

async fn a_nested_commit_does_not_commit<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store_on(db.pool(1).await).await;
    for (handler, route) in handlers_and_routes() {
        let id = handler.id(route);
        let first = handler.run(&store, &id, async |tx| {
            nested_write(tx, route, &id).await?.commit().await?;
            bail!("afterwards")
        });
        assert_eq!(first.await.unwrap_err().to_string(), "afterwards");
        assert_redelivery_applies(db, handler, &store, &id).await;
    }
}

async fn a_nested_rollback_undoes_only_its_own_writes<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store_on(db.pool(1).await).await;
    for (handler, route) in handlers_and_routes() {
        let id = handler.id(route);
        let outcome = handler.run(&store, &id, async |tx| {
            nested_write(tx, route, &id).await?.commit().await?;
            let mut failed = nested_write(tx, route, "undone").await?;
            DB::on_connection(&mut failed, "SELECT * FROM missing")
                .await
                .unwrap_err();
            failed.rollback().await?;
            drop(nested_write(tx, route, "undone").await?);
            Ok(())
        });
        assert_eq!(outcome.await.expect(&id), APPLIED);
        assert_eq!(applications(db, &id).await, 1);
    }
    assert_eq!(applications(db, "undone").await, 0);
}

async fn unpooled_nothing_is_written_after_a_rollback_on_the_connection<DB: TestBackend>(
    db: &TestDb<DB>,
) {
    let store = db.store_on(db.pool(1).await).await;
    for (handler, route) in handlers_and_routes() {
        for ignores_errors in [false, true] {
            let id = handler.id((route, ignores_errors));
            let first = handler.run(&store, &id, async |tx| {
                Route::Connection.run(tx, "ROLLBACK").await?;
                let written = route.record(tx, &id).await;
                Ok(written.or_else(|error| ignores_errors.then_some(()).ok_or(error))?)
            });
            let error = first.await.expect_err(&id);
            if DB::DIALECT == Dialect::Postgres {
                assert_fails(Err::<(), _>(error), ErrorKind::Misuse);
            }
            assert_redelivery_applies(db, handler, &store, &id).await;
        }
    }
}

/// sqlx leaves a savepoint in place after rolling back to it, and gives the next the same name.
async fn a_cancelled_savepoint_undoes_no_earlier_write<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    // With the write and both savepoints on the bare connection, idem has no part in it.
    for (savepoints, write) in [
        (Route::Tx, Route::Tx),
        (Route::Tx, Route::Connection),
        (Route::Connection, Route::Tx),
    ] {
        // Only `tx.begin()` on a connection that was never bare is protected for any number.
        let most = if (savepoints, write) == (Route::Tx, Route::Tx) {
            40
        } else {
            7
        };
        for earlier_savepoints in [0, 1, most] {
            let id = format!("{savepoints:?} {write:?} {earlier_savepoints}");
            let call = Handler::Dedup.run(&store, &id, async |tx| {
                for _ in 0..earlier_savepoints {
                    drop(nested_write(tx, savepoints, "undone").await?);
                    run(&mut *tx, "SELECT 1").await?;
                }
                // A nested handler that fails leaves its savepoint too.
                Handler::Versioned
                    .run(&mut *tx, &id, async |_| bail!("failed"))
                    .await
                    .unwrap_err();
                write.record(tx, &id).await?;
                let _ = nested_write(tx, savepoints, "either")
                    .await?
                    .commit()
                    .now_or_never();
                Ok(())
            });
            let applied = call.await.is_ok();
            assert_eq!(applications(db, &id).await, i64::from(applied), "{id}");
        }
    }
    assert_eq!(applications(db, "undone").await, 0);
}

async fn savepoints_made_by_hand_work_beside_the_connection<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    for (own, helper) in [
        (Route::Tx, Route::Connection),
        (Route::Connection, Route::Tx),
    ] {
        let id = format!("{own:?}");
        let call = Handler::Dedup.run(&store, &id, async |tx| {
            for _ in 0..40 {
                own.run(tx, "SAVEPOINT own").await?;
                helper.record(tx, &id).await?;
                nested_write(tx, Route::Tx, &id).await?.commit().await?;
                own.run(tx, "RELEASE SAVEPOINT own").await?;
            }
            Ok(())
        });
        assert_eq!(call.await.expect(&id), APPLIED);
        assert_eq!(applications(db, &id).await, 80);
    }
}

async fn a_message_does_not_outlive_a_savepoint_made_by_hand<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let publish_between = async |before: &str, after: &str| {
        let call = Handler::Dedup.run(&store, after, async |tx| {
            run(&mut *tx, before).await?;
            tx.publish(Outgoing::new("orders", "paid"))?;
            run(&mut *tx, after).await?;
            Ok(())
        });
        call.await
    };
    for after in ["ROLLBACK TO a", "SAVEPOINT b; ROLLBACK TO SAVEPOINT A"] {
        assert_fails(
            publish_between("SAVEPOINT a", after).await,
            ErrorKind::Misuse,
        );
    }
    assert_eq!(db.int("SELECT count(*) FROM idem_outbox").await, 0);
    for after in ["RELEASE SAVEPOINT a", "SAVEPOINT b; ROLLBACK TO b"] {
        assert_eq!(
            publish_between("SAVEPOINT a", after).await.unwrap(),
            APPLIED
        );
    }
    assert_eq!(db.int("SELECT count(*) FROM idem_outbox").await, 2);
}

async fn a_bodys_own_timeout_ends_the_call(db: &TestDb<Postgres>) {
    let store = db.store().await;
    for route in Route::BOTH {
        let call = Handler::Dedup.run(&store, "a", async |tx| {
            drop(tx.begin().await?);
            let limit = std::time::Duration::from_millis(100);
            Ok(
                tokio::time::timeout(limit, route.run(tx, "SELECT pg_sleep(600)"))
                    .await?
                    .map(drop)?,
            )
        });
        let error = idem_support::wait::within("the call", call)
            .await
            .unwrap_err();
        assert!(error.is::<tokio::time::error::Elapsed>(), "{error:#}");
    }
    assert_redelivery_applies(db, Handler::Dedup, &store, "a").await;
}

async fn a_procedure_that_commits_is_an_error(db: &TestDb<MySql>) {
    db.run(
        "CREATE PROCEDURE book() BEGIN INSERT INTO effects VALUES ('booked'); IF true THEN COMMIT; END IF; END;
         CREATE PROCEDURE outer_book() BEGIN CALL book(); END;
         CREATE PROCEDURE sound() BEGIN INSERT INTO effects VALUES ('sound'); END",
    )
    .await;
    let store = db.store().await;
    for statement in [
        "CALL book()",
        "CALL `outer_book`()",
        "ANALYZE TABLE effects",
    ] {
        let first = Handler::Dedup.run(&store, statement, async |tx| {
            record(&mut *tx, statement).await?;
            Ok(run(&mut *tx, statement).await.map(drop)?)
        });
        assert_fails(first.await, ErrorKind::Misuse);
        assert_redelivery_applies(db, Handler::Dedup, &store, statement).await;
    }
    let sound = Handler::Dedup.run(&store, "sound", async |tx| {
        Ok(run(&mut *tx, "CALL sound()").await.map(drop)?)
    });
    assert_eq!(sound.await.unwrap(), APPLIED);
    assert_eq!(
        (
            applications(db, "sound").await,
            applications(db, "booked").await
        ),
        (1, 0)
    );
}
