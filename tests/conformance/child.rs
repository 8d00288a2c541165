//! Real processes, to start together or to kill. A child is this test binary, run again with orders.

use std::process::{self, Stdio};
use std::{env, io};

use idem_runtime::Store;
use idem_support::database::{TestDb, pool_options};
use idem_support::on_database_at;
use idem_support::sql::{TestBackend, record};
use idem_support::wait::{PATIENCE, within};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{ChildStdout, Command};

use crate::harness::{DUPLICATE, Handled, Handler};
use crate::outbound;

const ORDERS: &str = "IDEM_CONFORMANCE_CHILD";
const MARK: &str = "child says: ";

/// A point at which a child stops until it is resumed or killed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stop {
    BeforeOpen,
    AfterClaim,
    AfterWrite,
    AfterCommit,
}

#[derive(Serialize, Deserialize)]
pub enum Job {
    /// Delivers `id` to the `dedup_table` handler, or to the `versioned` one.
    Deliver {
        id: String,
        versioned: bool,
        stop: Stop,
    },
    /// Charges for `id` at the fake Stripe, and then fails.
    ChargeAndFail { id: String, stripe: String },
}

impl Job {
    pub fn deliver(handler: Handler, id: &str, stop: Stop) -> Self {
        Self::Deliver {
            id: id.to_owned(),
            versioned: handler == Handler::Versioned,
            stop,
        }
    }
}

pub struct Child {
    process: tokio::process::Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Child {
    pub fn spawn<DB: TestBackend>(db: &TestDb<DB>, job: &Job) -> Self {
        let mut process = Command::new(env::current_exe().unwrap())
            .args(["--exact", "child::processes_share_claims", "--nocapture"])
            .env(ORDERS, serde_json::to_string(&(db.url(), job)).unwrap())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, lines }
    }

    /// What the child says next: `stopped`, an outcome, or an error.
    pub async fn report(&mut self) -> String {
        loop {
            let line = within("the child", self.lines.next_line()).await.unwrap();
            if let Some((_, report)) = line.expect("a report").split_once(MARK) {
                return report.to_owned();
            }
        }
    }

    pub async fn stopped(&mut self) {
        assert_eq!(self.report().await, "stopped");
    }

    pub fn resume(&mut self) {
        drop(self.process.stdin.take());
    }

    /// Sends SIGSTOP.
    pub async fn freeze(&self) {
        let stop = format!("kill -STOP {}", self.process.id().unwrap());
        assert!(
            Command::new("sh")
                .args(["-c", &stop])
                .status()
                .await
                .unwrap()
                .success()
        );
    }

    /// Sends SIGKILL.
    pub async fn kill(mut self) {
        self.process.kill().await.unwrap();
    }
}

/// Also the entry point of every child, which takes its orders here and never reaches the test.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn processes_share_claims() {
    if let Ok(orders) = env::var(ORDERS) {
        let (url, job): (String, Job) = serde_json::from_str(&orders).unwrap();
        match on_database_at!(&url, work(&url, job)) {
            Ok(outcome) => println!("{MARK}{outcome:?}"),
            Err(error) => println!("{MARK}{error:#}"),
        }
        process::exit(0);
    }

    let db = TestDb::<sqlx::Sqlite>::create().await;
    let mut child = Child::spawn(&db, &Job::deliver(Handler::Dedup, "a", Stop::AfterWrite));
    child.stopped().await;
    child.resume();
    assert_eq!(child.report().await, "Applied(())");

    let redelivery = Handler::Dedup.deliver(&db.store().await, "a").await;
    assert_eq!(redelivery.unwrap(), DUPLICATE);
    assert_eq!(db.effects().await, ["a"]);
}

async fn work<DB: TestBackend>(url: &str, job: Job) -> Handled {
    let pool = pool_options::<DB>(2).connect(url).await?;
    let (id, versioned, stop) = match job {
        Job::Deliver {
            id,
            versioned,
            stop,
        } => (id, versioned, stop),
        Job::ChargeAndFail { id, stripe } => {
            return outbound::charge_and_fail(&Store::open(pool).await?, &id, &stripe).await;
        }
    };
    let pass = |point| {
        if point == stop {
            println!("{MARK}stopped");
            io::read_to_string(io::stdin()).unwrap();
        }
    };
    let handler = Handler::GUARDED[usize::from(versioned)];

    pass(Stop::BeforeOpen);
    let store = Store::open(pool).await?;
    let store = store.with_guard_wait(PATIENCE);
    let outcome = handler.run(&store, &id, async |tx| {
        pass(Stop::AfterClaim);
        record(&mut *tx, &id).await?;
        pass(Stop::AfterWrite);
        Ok(())
    });
    let outcome = outcome.await?;
    pass(Stop::AfterCommit);
    Ok(outcome)
}
