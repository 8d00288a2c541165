//! A call is cut short: its future is dropped, or its connection is lost.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use idem_runtime::{ErrorKind, Store};
use idem_support::database::{TestDb, pool_options};
use idem_support::database_tests;
use idem_support::proxy::{Cut, Point, Proxy};
use idem_support::sql::{TestBackend, record_sql};

use crate::harness::{
    APPLIED, DUPLICATE, Handler, Pause, applications, assert_fails, assert_redelivery_applies,
    assert_waits, handlers_and_routes,
};

database_tests!(
    a_future_dropped_at_any_poll_leaves_the_pool_clean,
    a_future_dropped_behind_a_copy_leaves_the_pool_clean,
);
database_tests!(
    servers: a_lost_commit_reply_is_an_error_then_a_duplicate,
    a_lost_commit_is_an_error_then_applies,
    a_cut_at_any_round_trip_leaves_one_effect,
    a_cut_mid_body_is_not_resumed_on_another_connection,
);

/// Polls `call` at most `polls` times, and drops it.
async fn poll_then_drop<T>(polls: u32, call: impl Future<Output = T>) -> Option<T> {
    let (mut call, mut polled) = (pin!(call), 0);
    poll_fn(|context| {
        polled += 1;
        match call.as_mut().poll(context) {
            Poll::Pending if polled == polls => Poll::Ready(None),
            other => other.map(Some),
        }
    })
    .await
}

/// A connection that went back inside a transaction would swallow this write.
async fn assert_pool_autocommits<DB: TestBackend>(db: &TestDb<DB>, store: &Store<DB>, id: &str) {
    let label = format!("plain write after {id}");
    let mut connection = store.pool().acquire().await.unwrap();
    let write = DB::on_connection(&mut connection, &record_sql(&label));
    write.await.expect(id);
    assert_eq!(applications(db, &label).await, 1, "{label}");
}

async fn a_future_dropped_at_any_poll_leaves_the_pool_clean<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store_on(db.pool(1).await).await;
    // The number of polls varies from run to run, so one early finish does not end the search.
    for (handler, round) in Handler::ALL.into_iter().cycle().zip(0..9) {
        for polls in 1.. {
            let id = handler.id((round, polls));
            let result = poll_then_drop(polls, handler.deliver(&store, &id)).await;
            assert_pool_autocommits(db, &store, &id).await;

            if handler != Handler::Natural {
                handler.deliver(&store, &id).await.expect(&id);
                assert_eq!(applications(db, &id).await, 1, "{id}");
            }
            if let Some(result) = result {
                assert_eq!(result.expect(&id), APPLIED);
                break;
            }
        }
    }
}

async fn a_future_dropped_behind_a_copy_leaves_the_pool_clean<DB: TestBackend>(db: &TestDb<DB>) {
    let (holders, store) = (db.store().await, db.store_on(db.pool(1).await).await);
    for handler in Handler::GUARDED {
        let (id, pause) = (handler.id(""), Pause::default());
        let failure = Err(anyhow::anyhow!("failed"));
        let mut holder = pin!(handler.deliver_paused(&holders, &id, &pause, failure));
        pause.reach(&mut holder).await;
        assert_waits(handler.deliver(&store, &id)).await;
        // The abandoned guard now wins the key, with nobody left to run the body.
        pause.resume();
        holder.await.unwrap_err();

        assert_pool_autocommits(db, &store, &id).await;
        assert_redelivery_applies(db, handler, &store, &id).await;
    }
}

async fn proxied_store<DB: TestBackend>(db: &TestDb<DB>) -> (Proxy, Store<DB>) {
    let proxy = Proxy::start(db.url());
    let pool = pool_options(1).connect(proxy.url()).await.unwrap();
    (proxy, db.store_on(pool).await)
}

async fn a_lost_commit_reply_is_an_error_then_a_duplicate<DB: TestBackend>(db: &TestDb<DB>) {
    let (proxy, store) = proxied_store(db).await;
    for handler in Handler::GUARDED {
        let id = handler.id("");
        proxy.cut(Cut::Reply(Point::Word("COMMIT")));
        assert_fails(handler.deliver(&store, &id).await, ErrorKind::Unavailable);
        assert_eq!(handler.deliver(&store, &id).await.unwrap(), DUPLICATE);
        assert_eq!(applications(db, &id).await, 1);
    }
}

async fn a_lost_commit_is_an_error_then_applies<DB: TestBackend>(db: &TestDb<DB>) {
    let (proxy, store) = proxied_store(db).await;
    for handler in Handler::ALL {
        let id = handler.id("");
        proxy.cut(Cut::Request(Point::Word("COMMIT")));
        assert_fails(handler.deliver(&store, &id).await, ErrorKind::Unavailable);
        assert_redelivery_applies(db, handler, &store, &id).await;
    }
}

async fn a_cut_at_any_round_trip_leaves_one_effect<DB: TestBackend>(db: &TestDb<DB>) {
    let (proxy, store) = proxied_store(db).await;
    for handler in Handler::GUARDED {
        let mut failures = 0;
        let points = (0..8).map(Point::After);
        for cut in points.flat_map(|point| [Cut::Request(point), Cut::Reply(point)]) {
            let id = handler.id(cut);
            proxy.cut(cut);
            let first = handler.deliver(&store, &id).await;
            proxy.cancel_cut();
            if let Ok(outcome) = first {
                assert_eq!((outcome, applications(db, &id).await), (APPLIED, 1), "{id}");
            } else {
                assert_fails(first, ErrorKind::Unavailable);
                failures += 1;
            }
            handler.deliver(&store, &id).await.expect(&id);
            assert_eq!(applications(db, &id).await, 1, "{id}");
        }
        assert!(failures >= 2, "the cuts missed the call");
    }
}

async fn a_cut_mid_body_is_not_resumed_on_another_connection<DB: TestBackend>(db: &TestDb<DB>) {
    let (proxy, store) = proxied_store(db).await;
    for (handler, route) in handlers_and_routes() {
        let id = handler.id(route);
        let first = handler.run(&store, &id, async |tx| {
            route.record(tx, &id).await?;
            proxy.cut_all();
            route.record(tx, &id).await.unwrap_err();
            Ok(())
        });
        let error = first.await.unwrap_err();
        assert!(
            ErrorKind::of(error.as_ref()).unwrap().is_retryable(),
            "{error:#}"
        );
        assert_redelivery_applies(db, handler, &store, &id).await;
    }
}
