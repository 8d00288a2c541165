//! After a run of repeats, a call first looks for its reply outside any transaction. That must
//! change only the speed.

use std::time::Duration;

use idem_runtime::{ErrorKind, Reply, Store};
use idem_support::database::{Server, TestDb, pool_options};
use idem_support::database_tests;
use idem_support::proxy::{Cut, Point, Proxy};
use idem_support::sql::TestBackend;
use idem_support::wait::until;
use sqlx::Postgres;
use tokio::time::timeout;

use crate::harness::{Payment, applied, kind, pay, payment, within};

database_tests!(each_call_comes_to_what_it_would_otherwise);
database_tests!(postgres:
    a_repeat_then_takes_one_statement_unpooled,
    a_silent_connection_is_left_behind_unpooled,
    database_crash_or_not_no_replay_comes_before_the_standby_has_it,
);

async fn storm<DB: TestBackend>(store: &Store<DB>) {
    for _ in 0..6 {
        pay(store, &payment("storm")).await.unwrap();
    }
}

async fn each_call_comes_to_what_it_would_otherwise<DB: TestBackend>(db: &TestDb<DB>) {
    for store in [db.store().await, db.store().await.with_connection_reuse()] {
        let call = async |message: Payment| {
            storm(&store).await;
            pay(&store, &message).await
        };
        let first = applied(call(payment("a")).await);
        assert_eq!(call(payment("a")).await.unwrap(), Reply::Replayed(first));
        let other = Payment {
            amount: 1,
            ..payment("a")
        };
        assert_eq!(kind(call(other).await), Some(ErrorKind::KeyConflict));

        storm(&store).await;
        let other_fields = pay(store.slot().verifying("more"), &payment("a")).await;
        assert_eq!(other_fields.unwrap(), Reply::Forgotten);

        storm(&store).await;
        let on_the_store = within(&store, "outer", async |_| {
            Box::pin(pay(&store, &payment("a"))).await
        });
        assert_eq!(kind(on_the_store.await), Some(ErrorKind::Misuse));

        // Its reply is still there.
        db.run("DELETE FROM idem_claims").await;
        applied(call(payment("a")).await);
        db.run("DELETE FROM idem_claims").await;
    }
}

async fn through(db: &TestDb<Postgres>, proxy: &Proxy) -> Store<Postgres> {
    let pool = pool_options(2).test_before_acquire(false);
    db.store_on(pool.connect(proxy.url()).await.unwrap()).await
}

async fn a_repeat_then_takes_one_statement_unpooled(db: &TestDb<Postgres>) {
    let proxy = Proxy::start(db.url());
    let store = through(db, &proxy).await;
    storm(&store).await;
    let before = proxy.round_trips();
    for _ in 0..10 {
        storm(&store).await;
    }
    // The pool pings each connection that it gets back.
    let round_trips = proxy.round_trips() - before;
    assert!(round_trips < 3 * 60, "{round_trips} for 60");
}

async fn a_silent_connection_is_left_behind_unpooled(db: &TestDb<Postgres>) {
    let proxy = Proxy::start(db.url());
    let store = through(db, &proxy).await;
    let first = applied(pay(&store, &payment("a")).await);
    for _ in 0..4 {
        pay(&store, &payment("a")).await.unwrap();
    }
    proxy.cut(Cut::Silence(Point::Word("idem_replies")));
    let again = pay(&store, &payment("a")).await;
    assert_eq!(again.unwrap(), Reply::Replayed(first));
    assert!(proxy.cancel_cut().is_none(), "nothing was cut");
}

async fn database_crash_or_not_no_replay_comes_before_the_standby_has_it(db: &TestDb<Postgres>) {
    let (store, elsewhere, message) = (db.store().await, db.store().await, payment("a"));
    storm(&store).await;
    Server::await_standby("*").await;

    let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    let end_its_wait = async {
        let count = format!("SELECT count(*) {waiting}");
        until("a wait for the standby", async || db.int(&count).await > 0).await;
        db.run(&format!("SELECT pg_terminate_backend(pid) {waiting}"))
            .await;
    };
    let (first, ()) = tokio::join!(pay(&elsewhere, &message), end_its_wait);
    let mut again = Box::pin(pay(&store, &message));
    let early = timeout(Duration::from_millis(500), &mut again).await;

    Server::await_standby("").await;
    assert_eq!(kind(first), Some(ErrorKind::Unavailable));
    assert!(early.is_err(), "{early:?}");
    assert!(matches!(again.await.unwrap(), Reply::Replayed(_)));
}
