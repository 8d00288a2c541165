//! A worker process: this test binary run again, with a posting, and a socket as its input.

use std::os::fd::AsFd;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use futures_util::{FutureExt, TryFutureExt};
use idem_runtime::{ErrorKind, Store};
use idem_support::on_database_at;
use idem_support::sql::{Dialect, TestBackend};
use idem_support::wait::within;
use serde::{Deserialize, Serialize};
use sqlx::Pool;
use sqlx::pool::PoolOptions;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::handlers::{Declined, Service};
use crate::protocol::{Delivery, Design, Line, Order, Refusal, Report};

pub const POSTING: &str = "CAMPAIGN_WORKER";
pub const ENTRY_POINT: &str = "worker::errors_are_told_apart";

const CONNECTIONS: u32 = 4;
const ACQUIRE_TIMEOUT: Duration = Duration::from_millis(500);
const BACKOFF: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
pub struct Posting {
    pub url: String,
    pub stripe: String,
    pub design: Design,
}

/// Also the entry point of every worker, which takes its posting here and never reaches the test.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn errors_are_told_apart() {
    if let Ok(posting) = env::var(POSTING) {
        let posting: Posting = serde_json::from_str(&posting).unwrap();
        return on_database_at!(posting.url, serve(&posting));
    }
    assert_eq!(
        classify(&sqlx::Error::PoolTimedOut.into()),
        Refusal::PoolTimedOut
    );
    assert_eq!(
        classify(&sqlx::Error::PoolClosed.into()),
        Refusal::Unavailable
    );
    assert!(matches!(
        classify(&sqlx::Error::RowNotFound.into()),
        Refusal::Unexpected(_)
    ));
}

async fn serve<DB: TestBackend>(posting: &Posting) {
    let mut line = Line::new(io::stdin().as_fd().try_clone_to_owned().unwrap().into());
    let store = within("the database", open::<DB>(&posting.url)).await;
    let pool = store.pool().clone();
    let service = Arc::new(Service::new(store, posting));
    let cancel = Arc::new(Notify::new());
    let mut jobs = JoinSet::new();
    loop {
        tokio::select! {
            Some(report) = jobs.join_next() => line.send(&report.unwrap()).await,
            order = line.receive() => match order {
                Some(Order::Handle(deliveries)) => drop(jobs.spawn(handle(service.clone(), deliveries, cancel.clone()))),
                Some(Order::Cancel) => cancel.notify_waiters(),
                Some(Order::ExhaustPool) => drop(tokio::spawn(exhaust(pool.clone()))),
                None => return,
            },
        }
    }
}

async fn open<DB: TestBackend>(url: &str) -> Store<DB> {
    // A lax default, which idem has to override for its commits to outlive a crash.
    let setup = if DB::DIALECT == Dialect::Postgres {
        "SET synchronous_commit = off"
    } else {
        "SELECT 1"
    };
    let pool = PoolOptions::<DB>::new()
        .max_connections(CONNECTIONS)
        .acquire_timeout(ACQUIRE_TIMEOUT)
        .after_connect(move |connection, _| {
            DB::on_connection(connection, setup).map_ok(drop).boxed()
        })
        .connect_lazy(url)
        .unwrap();
    loop {
        match Store::open(pool.clone()).await {
            Ok(store) => return store,
            Err(error) => assert!(error.is_retryable(), "{error}"),
        }
        sleep(BACKOFF).await;
    }
}

async fn handle<DB: TestBackend>(
    service: Arc<Service<DB>>,
    deliveries: Vec<Delivery>,
    cancel: Arc<Notify>,
) -> Report {
    let all = |refusal| vec![Err(refusal); deliveries.len()];
    let answers = tokio::select! {
        handled = AssertUnwindSafe(service.handle(&deliveries)).catch_unwind() => match handled {
            Ok(results) => results.into_iter().map(|result| result.map_err(|error| classify(&error))).collect(),
            Err(_) => all(Refusal::Unexpected("a panic".to_owned())),
        },
        () = cancel.notified() => all(Refusal::Cancelled),
    };
    // Otherwise an outage would use up the deliveries.
    if answers.contains(&Err(Refusal::Unavailable)) {
        sleep(BACKOFF * u32::try_from(answers.len()).unwrap()).await;
    }
    deliveries
        .iter()
        .map(|delivery| delivery.number)
        .zip(answers)
        .collect()
}

fn classify(error: &anyhow::Error) -> Refusal {
    let is_pool_timeout = error
        .chain()
        .any(|cause| matches!(cause.downcast_ref(), Some(sqlx::Error::PoolTimedOut)));
    match ErrorKind::of(error.as_ref()) {
        _ if is_pool_timeout => Refusal::PoolTimedOut,
        Some(ErrorKind::Unavailable) => Refusal::Unavailable,
        Some(ErrorKind::Busy) => Refusal::Busy,
        None if error.is::<Declined>() => Refusal::Body,
        kind => Refusal::Unexpected(format!("{kind:?}: {error:#}")),
    }
}

async fn exhaust<DB: TestBackend>(pool: Pool<DB>) {
    let mut held = Vec::new();
    while held.len() < CONNECTIONS as usize {
        held.extend(pool.acquire().await);
    }
    sleep(ACQUIRE_TIMEOUT + BACKOFF * 5).await;
}
