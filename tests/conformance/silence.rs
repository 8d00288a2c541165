//! A connection that goes silent, or a client that vanishes, frees its locks. A slow body keeps them.
//!
//! The limits are about a minute, so the scenarios run side by side.

use std::time::Duration;

use futures_util::FutureExt;
use idem_runtime::dead_letters::Letter;
use idem_runtime::{ErrorKind, Store};
use idem_support::database::{TestDb, pool_options};
use idem_support::database_tests;
use idem_support::proxy::{Cut, Point, Proxy};
use idem_support::sql::{TestBackend, record, run};
use tokio::time::{sleep, timeout};

use crate::child::{Child, Job, Stop};
use crate::harness::{APPLIED, DUPLICATE, Handler, Route, assert_fails};

database_tests!(servers: only_the_living_keep_their_locks);

/// Generous beside the two minutes that are promised, for a loaded machine.
const LIMIT: Duration = Duration::from_mins(3);

async fn only_the_living_keep_their_locks<DB: TestBackend>(db: &TestDb<DB>) {
    let peer = db.store().await.with_guard_wait(Duration::from_secs(2));
    let scenarios = async {
        tokio::join!(
            Box::pin(a_statement_gets_no_reply(db, &peer)),
            Box::pin(a_commit_gets_no_reply(db, &peer)),
            Box::pin(parking_gets_no_reply(db)),
            Box::pin(a_process_stops(db, &peer)),
            Box::pin(a_body_is_slow(db, &peer, Route::Tx)),
            Box::pin(a_body_is_slow(db, &peer, Route::Connection)),
        )
    };
    timeout(LIMIT, scenarios).await.expect("every wait to end");
    assert_eq!(
        db.effects().await,
        [
            "commit",
            "slow Connection",
            "slow Tx",
            "statement",
            "stopped"
        ]
    );
}

async fn behind_a_proxy<DB: TestBackend>(
    db: &TestDb<DB>,
    silent_from: &'static str,
) -> (Proxy, Store<DB>) {
    let proxy = Proxy::start(db.url());
    let store = db
        .store_on(pool_options(1).connect(proxy.url()).await.unwrap())
        .await;
    proxy.cut(Cut::Silence(Point::Word(silent_from)));
    (proxy, store)
}

async fn a_statement_gets_no_reply<DB: TestBackend>(db: &TestDb<DB>, peer: &Store<DB>) {
    let (_proxy, store) = behind_a_proxy(db, "unheard").await;
    let call = Handler::Dedup.run(&store, "statement", async |tx| {
        record(&mut *tx, "statement").await?;
        Ok(run(&mut *tx, "SELECT 'unheard'").await.map(drop)?)
    });
    assert_fails(call.await, ErrorKind::Unavailable);
    assert_eq!(
        Handler::Dedup.deliver(peer, "statement").await.unwrap(),
        APPLIED
    );
    // Its one connection has been replaced.
    assert_eq!(
        Handler::Dedup.deliver(&store, "statement").await.unwrap(),
        DUPLICATE
    );
}

async fn a_commit_gets_no_reply<DB: TestBackend>(db: &TestDb<DB>, peer: &Store<DB>) {
    let (_proxy, store) = behind_a_proxy(db, "COMMIT").await;
    assert_fails(
        Handler::Versioned.deliver(&store, "commit").await,
        ErrorKind::Unavailable,
    );
    assert_eq!(
        Handler::Versioned.deliver(peer, "commit").await.unwrap(),
        APPLIED
    );
}

async fn parking_gets_no_reply<DB: TestBackend>(db: &TestDb<DB>) {
    let (_proxy, store) = behind_a_proxy(db, "INSERT").await;
    let table = store.dead_letters();
    let park = || table.park("consumer", Letter::default(), "failed", 1);
    assert_eq!(park().await.unwrap_err().kind(), ErrorKind::Unavailable);
    park().await.unwrap();
    assert_eq!(db.int("SELECT count(*) FROM idem_dead_letters").await, 1);
}

/// Its kernel still answers, so no keepalive finds it.
async fn a_process_stops<DB: TestBackend>(db: &TestDb<DB>, peer: &Store<DB>) {
    let mut child = Child::spawn(
        db,
        &Job::deliver(Handler::Dedup, "stopped", Stop::AfterWrite),
    );
    child.stopped().await;
    child.freeze().await;
    loop {
        match Handler::Dedup.deliver(peer, "stopped").await {
            Ok(outcome) => break assert_eq!(outcome, APPLIED),
            busy => assert_fails(busy, ErrorKind::Busy),
        };
    }
    child.kill().await;
}

async fn a_body_is_slow<DB: TestBackend>(db: &TestDb<DB>, peer: &Store<DB>, route: Route) {
    let (store, id) = (
        db.store_on(db.pool(1).await).await,
        format!("slow {route:?}"),
    );
    let call = Handler::Dedup.run(&store, &id, async |tx| {
        route.record(tx, &id).await?;
        // Its reply has long come when the body turns to it.
        let mut left = route.run(tx, "SELECT 1");
        let early = (&mut left).now_or_never();
        sleep(Duration::from_secs(70)).await;
        if early.is_none() {
            left.await?;
        }
        Ok(())
    });
    assert_eq!(call.await.unwrap(), APPLIED);
    assert_eq!(Handler::Dedup.deliver(peer, &id).await.unwrap(), DUPLICATE);
}
