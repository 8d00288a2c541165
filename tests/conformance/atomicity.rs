//! A claim and its effects commit together or not at all.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use futures_util::FutureExt;
use idem_runtime::{ErrorKind, Outcome, Store, Tx, idempotent};
use idem_support::database::{TestDb, pool_options};
use idem_support::database_tests;
use idem_support::proxy::Proxy;
use idem_support::sql::{Dialect, TestBackend, record, run};
use idem_support::wait::within;
use sqlx::Sqlite;

use crate::child::{Child, Job, Stop};
use crate::harness::{
    APPLIED, DUPLICATE, Handler, applications, assert_fails, assert_redelivery_applies,
};

database_tests!(
    a_redelivery_is_a_duplicate,
    natural_runs_every_delivery,
    a_failed_body_keeps_nothing,
    a_panicking_body_keeps_nothing,
    every_way_out_commits_on_ok_only,
    a_failed_commit_keeps_nothing,
    a_killed_process_leaves_one_effect,
);
database_tests!(servers: an_outage_is_an_error_and_then_over);
database_tests!(sqlite: a_locked_file_is_an_error_and_then_over);

async fn a_redelivery_is_a_duplicate<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, restarted) = (db.store().await, db.store().await);
    for handler in Handler::GUARDED {
        let id = handler.id("");
        assert_eq!(handler.deliver(&store, &id).await.unwrap(), APPLIED);
        for store in [&store, &restarted] {
            let again = handler.run(store, &id, async |_| bail!("the body ran again"));
            assert_eq!(again.await.unwrap(), DUPLICATE);
        }
        assert_eq!(applications(db, &id).await, 1);
    }
}

async fn natural_runs_every_delivery<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    for _ in 0..2 {
        assert_eq!(
            Handler::Natural.deliver(&store, "a").await.unwrap(),
            APPLIED
        );
    }
    assert_eq!(db.effects().await, ["a", "a"]);
}

async fn a_failed_body_keeps_nothing<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    for handler in Handler::ALL {
        let id = handler.id("");
        let first = handler.run(&store, &id, async |tx| {
            record(&mut *tx, &id).await?;
            bail!("out of stock")
        });
        assert_eq!(first.await.unwrap_err().to_string(), "out of stock");
        assert_redelivery_applies(db, handler, &store, &id).await;
    }
}

async fn a_panicking_body_keeps_nothing<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store_on(db.pool(1).await).await;
    for handler in Handler::ALL {
        let id = handler.id("");
        let first = handler.run(&store, &id, async |tx| {
            record(&mut *tx, &id).await?;
            panic!("a bug");
        });
        let panic = AssertUnwindSafe(first).catch_unwind().await.unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"a bug"));
        assert_redelivery_applies(db, handler, &store, &id).await;
    }
}

#[idempotent(key = "exit", strategy = "dedup_table")]
async fn leave<DB: TestBackend>(tx: &mut Tx<DB>, exit: &str) -> anyhow::Result<u8> {
    record(&mut *tx, exit).await?;
    match exit {
        "return ok" => return Ok(1),
        "return err" => return Err(anyhow!("returned")),
        _ => {}
    }
    (exit != "question mark")
        .then_some(())
        .context("propagated")?;
    let None = exit.strip_prefix("let else ok") else {
        return Ok(2);
    };
    let None = exit.strip_prefix("let else err") else {
        bail!("diverged");
    };
    Ok(3)
}

async fn every_way_out_commits_on_ok_only<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    for (exit, value) in [("return ok", 1), ("let else ok", 2), ("the end", 3)] {
        assert_eq!(leave(&store, exit).await.unwrap(), Outcome::Applied(value));
        assert_eq!(leave(&store, exit).await.unwrap(), Outcome::Duplicate);
    }
    for exit in ["return err", "question mark", "let else err"].repeat(2) {
        leave(&store, exit).await.expect_err(exit);
    }
    assert_eq!(db.effects().await, ["let else ok", "return ok", "the end"]);
}

async fn a_failed_commit_keeps_nothing<DB: TestBackend>(db: &TestDb<DB>) {
    // MySQL defers no constraint, so there the insert itself fails.
    let deferred = match DB::DIALECT {
        Dialect::MySql => "",
        _ => "DEFERRABLE INITIALLY DEFERRED",
    };
    db.run(&format!(
        "CREATE TABLE parents (id INT PRIMARY KEY);
         CREATE TABLE children (parent INT, FOREIGN KEY (parent) REFERENCES parents (id) {deferred})"
    ))
    .await;
    let store = db.store_on(db.pool(1).await).await;
    for handler in Handler::ALL {
        let id = handler.id("");
        let first = handler.run(&store, &id, async |tx| {
            record(&mut *tx, &id).await?;
            run(&mut *tx, "INSERT INTO children VALUES (1)").await?;
            Ok(())
        });
        let error = assert_fails(first.await, ErrorKind::Database);
        assert!(error.to_lowercase().contains("foreign key"), "{error}");
        assert_redelivery_applies(db, handler, &store, &id).await;
    }
}

async fn a_killed_process_leaves_one_effect<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    for handler in Handler::GUARDED {
        for (stop, redelivery) in [
            (Stop::AfterClaim, APPLIED),
            (Stop::AfterWrite, APPLIED),
            (Stop::AfterCommit, DUPLICATE),
        ] {
            let id = handler.id(stop);
            let mut child = Child::spawn(db, &Job::deliver(handler, &id, stop));
            child.stopped().await;
            child.kill().await;

            assert_eq!(
                handler.deliver(&store, &id).await.unwrap(),
                redelivery,
                "{id}"
            );
            assert_eq!(applications(db, &id).await, 1, "{id}");
        }
    }
}

async fn an_outage_is_an_error_and_then_over<DB: TestBackend>(db: &TestDb<DB>) {
    let proxy = Proxy::start(db.url());
    let pool = pool_options::<DB>(2).connect(proxy.url()).await.unwrap();
    let store = Store::open(pool).await.unwrap();
    for handler in Handler::ALL {
        let id = handler.id("");
        proxy.refuse();
        assert_fails(handler.deliver(&store, &id).await, ErrorKind::Unavailable);
        proxy.admit();
        assert_redelivery_applies(db, handler, &store, &id).await;
    }
}

async fn a_locked_file_is_an_error_and_then_over(db: &TestDb<Sqlite>) {
    // The guard's wait is the store's, however patient the application's connections are.
    let store = db
        .store_on(db.pool_with(1, "PRAGMA busy_timeout = 70000").await)
        .await;
    let hasty = store.clone().with_guard_wait(Duration::from_millis(50));
    let other_program = db.pool(1).await;
    for handler in Handler::ALL {
        let id = handler.id("");
        let lock = other_program.begin_with("BEGIN EXCLUSIVE").await.unwrap();
        let first = within("the guard to give up", handler.deliver(&hasty, &id));
        assert_fails(first.await, ErrorKind::Busy);
        lock.rollback().await.unwrap();
        assert_redelivery_applies(db, handler, &store, &id).await;
    }
}
