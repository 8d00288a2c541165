//! Keeps a worker process running and fed, and replaces it when it is killed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use idem_support::database::TestDb;
use idem_support::proxy::Proxy;
use idem_support::sql::{Dialect, TestBackend};
use idem_support::wait::PATIENCE;
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use crate::broker::Broker;
use crate::protocol::{Design, Line, Order, Refusal, Report};
use crate::worker::{self, Posting};

/// How many single deliveries or batches a worker has at once.
const JOBS: usize = 4;

/// The place of one worker, which outlasts its processes.
pub struct Seat {
    posting: Posting,
    batch_percent: u8,
    /// Between this worker and the server, if there is one.
    pub proxy: Option<Proxy>,
    /// Whether the process has acked something, and so is past its start-up.
    pub is_up: Cell<bool>,
    pub to_kill: Cell<bool>,
    pub to_order: Cell<Option<Order>>,
}

impl Seat {
    pub fn new<DB: TestBackend>(
        db: &TestDb<DB>,
        stripe: &str,
        design: Design,
        batch_percent: u8,
    ) -> Self {
        let proxy = (DB::DIALECT != Dialect::Sqlite).then(|| Proxy::start(db.url()));
        let url = proxy.as_ref().map_or(db.url(), Proxy::url).to_owned();
        Self {
            posting: Posting {
                url,
                stripe: stripe.to_owned(),
                design,
            },
            batch_percent,
            proxy,
            is_up: Cell::default(),
            to_kill: Cell::default(),
            to_order: Cell::default(),
        }
    }

    pub async fn work(&self, broker: &RefCell<Broker>) {
        while !broker.borrow().is_drained() {
            let (ours, theirs) = UnixStream::pair().unwrap();
            let mut process = Command::new(std::env::current_exe().unwrap())
                .args(["--exact", worker::ENTRY_POINT, "--nocapture"])
                .env(
                    worker::POSTING,
                    serde_json::to_string(&self.posting).unwrap(),
                )
                .stdin(OwnedFd::from(theirs))
                .stdout(Stdio::null())
                .kill_on_drop(true)
                .spawn()
                .unwrap();
            let mut line = Line::new(ours);
            let unanswered = self.feed(&mut line, broker).await;

            // SIGKILL. Acks that are still in the socket are lost with it.
            process.kill().await.unwrap();
            self.is_up.set(false);
            for number in unanswered {
                broker.borrow_mut().settle(number, Err(Refusal::Killed));
            }
        }
    }

    /// Runs until the process is to be killed, and returns the deliveries that it still has.
    async fn feed(&self, line: &mut Line, broker: &RefCell<Broker>) -> BTreeSet<usize> {
        let (mut jobs, mut unanswered) = (0, BTreeSet::new());
        let mut last_ack = Instant::now();
        while !broker.borrow().is_drained() {
            while jobs < JOBS {
                let Some(job) = broker.borrow_mut().next_job(self.batch_percent) else {
                    break;
                };
                jobs += 1;
                unanswered.extend(job.iter().map(|delivery| delivery.number));
                line.send(&Order::Handle(job)).await;
            }
            if self.to_kill.take() {
                break;
            }
            if let Some(order) = self.to_order.take() {
                line.send(&order).await;
            }
            tokio::select! {
                report = line.receive::<Report>() => {
                    jobs -= 1;
                    for (number, answer) in report.expect("a worker never ends by itself") {
                        if answer.is_ok() {
                            self.is_up.set(true);
                            last_ack = Instant::now();
                        }
                        unanswered.remove(&number);
                        broker.borrow_mut().settle(number, answer);
                    }
                }
                () = sleep(Duration::from_millis(1)) => {}
            }
            assert!(
                last_ack.elapsed() < PATIENCE,
                "a worker acks nothing; it has deliveries {unanswered:?}"
            );
        }
        unanswered
    }
}
