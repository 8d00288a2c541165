//! Handlers with several retentions, and a transaction that a test steps through.

use std::collections::BTreeMap;
use std::task::Poll;

use anyhow::Result;
use idem_runtime::{Outcome, RunOn, Store, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::sql::{self, TestBackend, record};
use sqlx::Postgres;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

pub const DAY: i64 = 86_400;
pub const APPLIED: Outcome<()> = Outcome::Applied(());
pub const DUPLICATE: Outcome<()> = Outcome::Duplicate;

macro_rules! handlers {
    ($($function:ident: $variant:ident, $name:literal, $retention:literal;)*) => {
        $(#[idempotent(key = "id", strategy = "dedup_table", assume_stable = "ids start at 0", name = $name, retention = $retention)]
        async fn $function<DB: TestBackend>(tx: &mut Tx<DB>, id: &str) -> Result<()> {
            Ok(record(&mut *tx, id).await?)
        })*

        /// A handler, by how long it keeps its claims.
        #[derive(Clone, Copy, Debug)]
        pub enum Keeps {
            $($variant),*
        }

        impl Keeps {
            /// Delivers message `id`, whose effect is a row labelled `id`.
            pub async fn deliver<DB: TestBackend>(self, on: impl RunOn<DB>, id: &str) -> Result<Outcome<()>> {
                match self {
                    $(Self::$variant => $function(on, id).await),*
                }
            }
        }
    };
}

handlers! {
    day: Day, "day", "1d";
    week: Week, "week", "7d";
    month: Month, "month", "35d";
    forever: Forever, "forever", "forever";
}

impl Keeps {
    /// Delivers message `id`, which must come to `expected`.
    pub async fn expect<DB: TestBackend>(self, store: &Store<DB>, id: &str, expected: Outcome<()>) {
        let outcome = self.deliver(store, id).await.expect(id);
        assert_eq!(outcome, expected, "{self:?} {id}");
    }
}

/// Makes every claim and attempt older.
pub async fn age<DB: TestBackend>(db: &TestDb<DB>, seconds: i64) {
    db.run(&format!(
        "UPDATE idem_claims SET claimed_at = claimed_at - {seconds};
         UPDATE idem_attempts SET started_at = started_at - {}",
        seconds * 1000
    ))
    .await;
}

pub fn counts<const N: usize>(counts: [(&str, u64); N]) -> BTreeMap<String, u64> {
    counts.map(|(name, rows)| (name.to_owned(), rows)).into()
}

/// A partitioned database with its clock stopped at 0, out of reach of other tests' transactions.
pub async fn partitioned(isolation: &str) -> TestDb<Postgres> {
    let db = TestDb::create().await.partitioned().await;
    db.set_claim_clock(0).await;
    db.run(&format!(
        "UPDATE idem_partitions SET staged_at = 0;
         ALTER DATABASE {} SET default_transaction_isolation = '{isolation}'",
        db.name()
    ))
    .await;
    db
}

/// The partitions' stages, oldest first.
pub async fn stages(db: &TestDb<Postgres>) -> Vec<String> {
    db.column("SELECT stage FROM idem_partitions ORDER BY part")
        .await
}

/// Sets the clock and prunes to the end.
pub async fn prune_at(db: &TestDb<Postgres>, store: &Store<Postgres>, seconds: i64) {
    db.set_claim_clock(seconds).await;
    assert!(!store.prune().await.unwrap().postponed);
}

/// Drops a prune after so many polls, and says whether it had finished.
pub async fn prune_for<DB: TestBackend>(mut polls: u32, store: &Store<DB>) -> bool {
    let mut prune = store.prune().into_future();
    std::future::poll_fn(|context| {
        polls -= 1;
        match prune.as_mut().poll(context).map(Result::unwrap) {
            Poll::Pending if polls > 0 => Poll::Pending,
            poll => Poll::Ready(poll.is_ready()),
        }
    })
    .await
}

/// Runs a statement from a progress callback, between two slices.
pub fn run_now<DB: TestBackend>(db: &TestDb<DB>, statement: &str) {
    tokio::task::block_in_place(|| Handle::current().block_on(db.run(statement)));
}

type Delivery = (Keeps, String, oneshot::Sender<Result<Outcome<()>>>);

#[idempotent(key = "id", strategy = "natural", name = "stepped")]
async fn stepped(
    tx: &mut Tx<Postgres>,
    id: u32,
    begun: oneshot::Sender<()>,
    mut deliveries: mpsc::UnboundedReceiver<Delivery>,
) -> Result<()> {
    sql::run(&mut *tx, &format!("SELECT {id}")).await?;
    begun.send(()).unwrap();
    while let Some((handler, id, reply)) = deliveries.recv().await {
        reply.send(handler.deliver(&mut *tx, &id).await).unwrap();
    }
    Ok(())
}

/// A handler's transaction that stays open between the test's steps.
pub struct Transaction {
    deliveries: mpsc::UnboundedSender<Delivery>,
    task: JoinHandle<Result<Outcome<()>>>,
}

impl Transaction {
    /// Begins it and takes its snapshot.
    pub async fn begin(store: &Store<Postgres>) -> Self {
        let (deliveries, receiver) = mpsc::unbounded_channel();
        let (begun, has_begun) = oneshot::channel();
        let store = store.clone();
        let task =
            tokio::spawn(async move { stepped(&store, fastrand::u32(1..), begun, receiver).await });
        has_begun.await.unwrap();
        Self { deliveries, task }
    }

    pub async fn deliver(&self, handler: Keeps, id: &str) -> Result<Outcome<()>> {
        let (reply, outcome) = oneshot::channel();
        self.deliveries
            .send((handler, id.to_owned(), reply))
            .unwrap();
        outcome.await.unwrap()
    }

    pub async fn commit(self) {
        drop(self.deliveries);
        assert_eq!(self.task.await.unwrap().unwrap(), APPLIED);
    }
}
