//! A handler that calls another handler.

use anyhow::bail;
use idem_runtime::ErrorKind;
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, record, run};
use idem_support::wait::within;

use crate::harness::{
    APPLIED, DUPLICATE, Handler, Pause, Route, applications, assert_fails,
    assert_redelivery_applies,
};

database_tests!(
    the_inner_handler_commits_with_the_outer,
    the_inner_handler_rolls_back_with_the_outer,
    an_inner_failure_undoes_only_the_inner_handler,
    an_inner_call_that_is_dropped_keeps_nothing,
    the_inner_handler_inherits_the_scope,
    calling_on_the_outer_store_is_an_error,
);

const OUTER: Handler = Handler::Dedup;

async fn the_inner_handler_commits_with_the_outer<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store_on(db.pool(1).await).await;
    for inner in Handler::GUARDED {
        let (id, earlier) = (inner.id("new"), inner.id("earlier"));
        inner.deliver(&store, &earlier).await.unwrap();

        let outer_id = inner.id("outer");
        let outer = OUTER.run(&store, &outer_id, async |tx| {
            assert_eq!(inner.deliver(&mut *tx, &id).await?, APPLIED);
            assert_eq!(inner.deliver(&mut *tx, &id).await?, DUPLICATE);
            assert_eq!(inner.deliver(&mut *tx, &earlier).await?, DUPLICATE);
            assert_eq!(applications(db, &id).await, 0);
            Ok(record(&mut *tx, &outer_id).await?)
        });
        assert_eq!(outer.await.unwrap(), APPLIED);
        assert_eq!(inner.deliver(&store, &id).await.unwrap(), DUPLICATE);
        for label in [&id, &earlier, &outer_id] {
            assert_eq!(applications(db, label).await, 1, "{label}");
        }
    }
}

async fn the_inner_handler_rolls_back_with_the_outer<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    for inner in Handler::ALL {
        let id = inner.id("");
        let outer = OUTER.run(&store, "outer", async |tx| {
            inner.deliver(&mut *tx, &id).await?;
            bail!("afterwards")
        });
        assert_eq!(outer.await.unwrap_err().to_string(), "afterwards");
        assert_redelivery_applies(db, inner, &store, &id).await;
    }
}

async fn an_inner_failure_undoes_only_the_inner_handler<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    for inner in Handler::ALL {
        for writes_on in [false, true] {
            let (id, outer_id) = (inner.id(writes_on), inner.id(("outer", writes_on)));
            let outer = OUTER.run(&store, &outer_id, async |tx| {
                record(&mut *tx, &outer_id).await?;
                let failed = inner.run(&mut *tx, &id, async |tx| {
                    record(&mut *tx, &id).await?;
                    run(&mut *tx, "SELECT * FROM missing").await?;
                    Ok(())
                });
                assert_fails(failed.await, ErrorKind::Database);
                if writes_on {
                    Route::Connection.record(tx, &outer_id).await?;
                }
                Ok(())
            });
            assert_eq!(outer.await.expect(&id), APPLIED);
            assert_eq!(applications(db, &outer_id).await, 1 + i64::from(writes_on));
            assert_redelivery_applies(db, inner, &store, &id).await;
        }
    }
}

/// As a timeout around the inner call would. The outer handler may fail or go on, but the inner
/// claim must not commit with half its effects.
async fn an_inner_call_that_is_dropped_keeps_nothing<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    for inner in Handler::ALL {
        let (id, outer_id) = (inner.id(""), inner.id("outer"));
        let outer = OUTER.run(&store, &outer_id, async |tx| {
            let pause = Pause::default();
            pause
                .reach(inner.deliver_paused(&mut *tx, &id, &pause, Ok(())))
                .await;
            Ok(record(&mut *tx, &outer_id).await?)
        });
        let applied = outer.await.is_ok();
        assert_eq!(applications(db, &outer_id).await, i64::from(applied));
        assert_redelivery_applies(db, inner, &store, &id).await;
    }
}

async fn the_inner_handler_inherits_the_scope<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, inner) = (db.store().await, Handler::Versioned);
    let tenant = store.scoped("tenant");
    let outer = OUTER.run(&tenant, "outer", async |tx| {
        inner.deliver(tx, "a").await.map(drop)
    });
    assert_eq!(outer.await.unwrap(), APPLIED);
    assert_eq!(inner.deliver(&tenant, "a").await.unwrap(), DUPLICATE);
    assert_eq!(inner.deliver(&store, "a").await.unwrap(), APPLIED);
}

async fn calling_on_the_outer_store_is_an_error<DB: TestBackend>(db: &TestDb<DB>) {
    // On a pool of one, the mistake would otherwise hang.
    let store = db.store_on(db.pool(1).await).await;
    for same_store in [store.clone(), store.scoped("tenant")] {
        let outer = OUTER.run(&store, "outer", async |_| {
            Handler::Versioned
                .deliver(&same_store, "inner")
                .await
                .map(drop)
        });
        let error = assert_fails(within("the refusal", outer).await, ErrorKind::Misuse);
        assert!(error.contains("tx"), "{error}");
    }
    assert_eq!(db.effects().await, [""; 0]);
}
