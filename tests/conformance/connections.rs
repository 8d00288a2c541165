//! The pool is the application's: a connection goes back to it as it was found.

use anyhow::bail;
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{Dialect, Rows, TestBackend, record_sql, run};
use idem_support::wait::within;
use sqlx::{Connection, Pool};

use crate::harness::{APPLIED, Handler, Pause, Route, applications};

database_tests!(
    a_connection_goes_back_as_it_was_found,
    an_idle_store_holds_no_connection,
    the_guard_wait_does_not_bind_the_body,
);

/// Settings that idem has reason to change, at values that are nobody's default.
fn unusual_settings<DB: TestBackend>() -> &'static str {
    match DB::DIALECT {
        Dialect::Sqlite => "PRAGMA synchronous = NORMAL; PRAGMA busy_timeout = 54321",
        Dialect::Postgres => "SET synchronous_commit = off; SET lock_timeout = 54321",
        Dialect::MySql => "SET innodb_lock_wait_timeout = 54, lock_wait_timeout = 55",
    }
}

async fn session<DB: TestBackend>(pool: &Pool<DB>) -> Rows {
    let query = match DB::DIALECT {
        Dialect::Sqlite => {
            "PRAGMA synchronous; PRAGMA busy_timeout; PRAGMA foreign_keys; PRAGMA query_only;
             PRAGMA journal_mode; PRAGMA locking_mode"
        }
        Dialect::Postgres => {
            "SELECT name, setting FROM pg_settings WHERE source = 'session' ORDER BY name;
             SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
        }
        Dialect::MySql => {
            "SHOW SESSION VARIABLES WHERE variable_name REGEXP 'timeout|isolation|autocommit|sql_mode|read_only'"
        }
    };
    let mut connection = pool.acquire().await.unwrap();
    assert!(!connection.is_in_transaction());
    DB::on_connection(&mut connection, query).await.unwrap()
}

async fn a_connection_goes_back_as_it_was_found<DB: TestBackend>(db: &TestDb<DB>) {
    let pool = db.pool_with(1, unusual_settings::<DB>()).await;
    let found = session(&pool).await;
    let check = async |after: &str| {
        assert_eq!(session(&pool).await, found, "after {after}");
        let mut own = pool.begin().await.expect(after);
        DB::on_connection(&mut own, &record_sql(after))
            .await
            .expect(after);
        own.commit().await.expect(after);
        assert_eq!(applications(db, after).await, 1, "after {after}");
    };

    let store = db.store_on(pool.clone()).await;
    check("open").await;
    for handler in Handler::ALL {
        for delivery in ["first", "second"] {
            handler.deliver(&store, "a").await.unwrap();
            check(&handler.id(delivery)).await;
        }

        handler
            .run(&store, "b", async |_| bail!("failed"))
            .await
            .unwrap_err();
        check(&handler.id("failure")).await;

        let pause = Pause::default();
        pause
            .reach(handler.deliver_paused(&store, "c", &pause, Ok(())))
            .await;
        check(&handler.id("cancellation")).await;

        let ended = handler.run(&store, "d", async |tx| {
            Route::Connection.run(tx, "ROLLBACK").await?;
            Ok(())
        });
        ended.await.unwrap_err();
        check(&handler.id("rollback")).await;

        let leaked = handler.run(&store, "e", async |tx| {
            std::mem::forget(Connection::begin(&mut **tx).await?);
            bail!("failed")
        });
        leaked.await.unwrap_err();
        check(&handler.id("leaked savepoint")).await;
    }
}

async fn an_idle_store_holds_no_connection<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store_on(db.pool(1).await).await;
    assert_eq!(Handler::Dedup.deliver(&store, "a").await.unwrap(), APPLIED);
    within("the pool to close", store.pool().close()).await;
    assert_eq!(store.pool().size(), 0);
}

async fn the_guard_wait_does_not_bind_the_body<DB: TestBackend>(db: &TestDb<DB>) {
    let (query, own) = match DB::DIALECT {
        Dialect::Sqlite => ("PRAGMA busy_timeout", "54321"),
        Dialect::Postgres => ("SHOW lock_timeout", "54321ms"),
        Dialect::MySql => ("SELECT @@innodb_lock_wait_timeout", "54"),
    };
    let store = db
        .store_on(db.pool_with(1, unusual_settings::<DB>()).await)
        .await;
    for handler in Handler::ALL {
        let call = handler.run(&store, "a", async |tx| {
            assert_eq!(run(&mut *tx, query).await?, [[own]], "{handler:?}");
            Ok(())
        });
        assert_eq!(call.await.unwrap(), APPLIED);
    }
}
