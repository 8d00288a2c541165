//! Handlers whose body the test supplies, and ways to steer and judge them.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use idem_runtime::{ErrorKind, Outcome, RunOn, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::sql::{self, Rows, TestBackend, quote, record};
use idem_support::wait::within;
use tokio::sync::Notify;

pub const APPLIED: Outcome<()> = Outcome::Applied(());
pub const DUPLICATE: Outcome<()> = Outcome::Duplicate;
pub const STALE: Outcome<()> = Outcome::Stale;

pub type Handled = Result<Outcome<()>>;

struct Event<'a> {
    id: &'a str,
    version: u8,
}

#[idempotent(key = "id", strategy = "dedup_table", name = "conformance.dedup")]
async fn dedup<DB: TestBackend>(
    tx: &mut Tx<DB>,
    event: &Event<'_>,
    body: impl AsyncFnOnce(&mut Tx<DB>) -> Result<()>,
) -> Result<()> {
    body(tx).await
}

#[idempotent(
    key = "id",
    strategy = "versioned",
    assume_stable = "one change a version",
    entity = "id",
    name = "conformance.versioned"
)]
async fn versioned<DB: TestBackend>(
    tx: &mut Tx<DB>,
    event: &Event<'_>,
    body: impl AsyncFnOnce(&mut Tx<DB>) -> Result<()>,
) -> Result<()> {
    body(tx).await
}

#[idempotent(key = "id", strategy = "natural", name = "conformance.natural")]
async fn natural<DB: TestBackend>(
    tx: &mut Tx<DB>,
    event: &Event<'_>,
    body: impl AsyncFnOnce(&mut Tx<DB>) -> Result<()>,
) -> Result<()> {
    body(tx).await
}

/// A handler of each strategy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Handler {
    Dedup,
    Versioned,
    Natural,
}

impl Handler {
    pub const ALL: [Self; 3] = [Self::Dedup, Self::Versioned, Self::Natural];
    /// Those that recognise a redelivery.
    pub const GUARDED: [Self; 2] = [Self::Dedup, Self::Versioned];

    /// An id for a message that no other handler or `case` in the test uses.
    pub fn id(self, case: impl Debug) -> String {
        format!("{self:?} {case:?}").replace('\\', "/")
    }

    /// Delivers message `id` and runs `body` for it.
    pub async fn run<DB: TestBackend>(
        self,
        on: impl RunOn<DB>,
        id: &str,
        body: impl AsyncFnOnce(&mut Tx<DB>) -> Result<()>,
    ) -> Handled {
        let event = Event { id, version: 1 };
        match self {
            Self::Dedup => Box::pin(dedup(on, &event, body)).await,
            Self::Versioned => Box::pin(versioned(on, &event, body)).await,
            Self::Natural => Box::pin(natural(on, &event, body)).await,
        }
    }

    /// Delivers message `id`, whose effect is a row labelled `id`.
    pub async fn deliver<DB: TestBackend>(self, on: impl RunOn<DB>, id: &str) -> Handled {
        self.run(on, id, async |tx| Ok(record(&mut *tx, id).await?))
            .await
    }

    /// Like `deliver`, but stops at `pause` after the write and then ends with `ending`.
    pub async fn deliver_paused<DB: TestBackend>(
        self,
        on: impl RunOn<DB>,
        id: &str,
        pause: &Pause,
        ending: Result<()>,
    ) -> Handled {
        self.run(on, id, async |tx| {
            record(&mut *tx, id).await?;
            pause.here().await;
            ending
        })
        .await
    }
}

/// How many committed effects are labelled `id`.
pub async fn applications<DB: TestBackend>(db: &TestDb<DB>, id: &str) -> i64 {
    let label = quote(id);
    db.int(&format!(
        "SELECT count(*) FROM effects WHERE label = {label}"
    ))
    .await
}

/// Checks that message `id` left nothing behind, and that it applies once when it comes again.
pub async fn assert_redelivery_applies<DB: TestBackend>(
    db: &TestDb<DB>,
    handler: Handler,
    on: impl RunOn<DB>,
    id: &str,
) {
    assert_eq!(applications(db, id).await, 0, "{id}");
    assert_eq!(handler.deliver(on, id).await.expect(id), APPLIED, "{id}");
    assert_eq!(applications(db, id).await, 1, "{id}");
}

/// Checks that `result` is an error of `kind`, and returns its text with all its causes.
#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind) -> String {
    let error = result.expect_err("an error");
    assert_eq!(ErrorKind::of(error.as_ref()), Some(kind), "{error:#}");
    format!("{error:#}")
}

/// The two ways in which a body reaches the database.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// `&mut *tx`, where idem sees each statement and its result.
    Tx,
    /// `&mut **tx`, where it sees neither.
    Connection,
}

impl Route {
    pub const BOTH: [Self; 2] = [Self::Tx, Self::Connection];

    pub fn run<'t, DB: TestBackend>(
        self,
        tx: &'t mut Tx<DB>,
        statement: &str,
    ) -> BoxFuture<'t, sqlx::Result<Rows>> {
        match self {
            Self::Tx => sql::run(tx, statement),
            Self::Connection => DB::on_connection(tx, statement),
        }
    }

    pub async fn record<DB: TestBackend>(self, tx: &mut Tx<DB>, label: &str) -> sqlx::Result<()> {
        self.run(tx, &sql::record_sql(label)).await.map(drop)
    }
}

/// Every pair of a handler and a route.
pub fn handlers_and_routes() -> impl Iterator<Item = (Handler, Route)> {
    let pairs = Handler::ALL.map(|handler| Route::BOTH.map(|route| (handler, route)));
    pairs.into_iter().flatten()
}

/// A place in a body where it waits for the test.
#[derive(Default)]
pub struct Pause {
    reached: Notify,
    resumed: Notify,
}

impl Pause {
    pub async fn here(&self) {
        self.reached.notify_one();
        self.resumed.notified().await;
    }

    /// Drives `call` until its body is here.
    pub async fn reach<T: Debug>(&self, call: impl Future<Output = T>) {
        tokio::select! {
            result = call => panic!("the call ended before its pause: {result:?}"),
            () = within("the body to pause", self.reached.notified()) => {}
        }
    }

    pub fn resume(&self) {
        self.resumed.notify_one();
    }
}

/// Drives `call` for a moment, and checks that it does not end. A slow machine cannot fail this.
pub async fn assert_waits<T: Debug>(call: impl Future<Output = T>) {
    if let Ok(result) = tokio::time::timeout(Duration::from_millis(300), call).await {
        panic!("the call did not wait: {result:?}");
    }
}
