//! What is measured, and the processes that each measurement takes.

use std::env;
use std::time::Duration;

use anyhow::{Result, ensure};
use idem_consumer::Relay;
use idem_consumer::memory::MemoryQueue;
use idem_runtime::Store;
use idem_support::database::TestDb;
use idem_support::proxy::Proxy;
use sqlx::{PgPool, Postgres};
use tokio::process::Command;
use tokio::time::sleep;

use crate::workload::{Job, Measurement};

pub const BY_HAND: &str = "by hand, SKIP LOCKED";
pub const PLAIN: &str = "idem, store.publish";
pub const HANDLER: &str = "idem, tx.publish";
pub const SILENT: &str = "idem, not publishing";
pub const IDLE: &str = "An idle relay";
const PEERS: [&str; 3] = ["backbone-outbox", "outbox-postgres", "obix"];
const PEERS_MANIFEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/Cargo.toml");

pub struct Scenario {
    pub name: &'static str,
    /// Ratios are to the first.
    pub rows: Vec<Row>,
}

#[derive(Clone)]
pub struct Row {
    pub contender: &'static str,
    detail: &'static str,
    plan: Plan,
}

#[derive(Clone)]
enum Plan {
    Together(Job),
    /// The relay has a process of its own.
    Apart(Job),
    /// The relay starts once so many messages wait, perhaps behind a snapshot that stays open.
    Backlog {
        messages: u64,
        has_snapshot: bool,
    },
}

pub fn all() -> Vec<Scenario> {
    let row = |contender, detail, plan| Row {
        contender,
        detail,
        plan,
    };
    let everyone = |name, ours: &[&'static str], plan: Plan| {
        let contenders = PEERS.iter().chain(&[BY_HAND]).chain(ours);
        let rows = contenders.map(|it| row(it, "", plan.clone())).collect();
        Scenario { name, rows }
    };
    let single = Job {
        producers: 8,
        per_transaction: 1,
        relays: true,
        warm_up: Duration::from_millis(400),
        time: Duration::from_millis(1200),
        ..Job::default()
    };
    let batched = Job {
        producers: 4,
        per_transaction: 500,
        ..single.clone()
    };
    let slow_sink = Job {
        sink_delay: Duration::from_millis(1),
        ..single.clone()
    };
    let light = Job {
        time: Duration::from_secs(3),
        producers: 1,
        pace: Some(Duration::from_millis(7)),
        ..slow_sink.clone()
    };
    let unrelayed = Plan::Together(Job {
        relays: false,
        ..batched.clone()
    });
    let backlog = |messages, has_snapshot| Plan::Backlog {
        messages,
        has_snapshot,
    };
    let (both, one) = (&[PLAIN, HANDLER], &[HANDLER]);
    vec![
        everyone(
            "One message a transaction, a sink of 1 ms",
            both,
            Plan::Together(slow_sink),
        ),
        everyone(
            "One message a transaction, an instant sink",
            both,
            Plan::Together(single),
        ),
        everyone(
            "500 messages a transaction, an instant sink",
            one,
            Plan::Together(batched),
        ),
        everyone(
            "Light load, one process",
            both,
            Plan::Together(light.clone()),
        ),
        everyone(
            "Light load, the relay in another process",
            one,
            Plan::Apart(light),
        ),
        Scenario {
            name: "Staged batches, with no relay",
            rows: vec![
                row(SILENT, "", unrelayed.clone()),
                row(HANDLER, "", unrelayed),
            ],
        },
        Scenario {
            name: "Draining a backlog",
            rows: vec![
                row(HANDLER, ", 100,000", backlog(100_000, false)),
                row(HANDLER, ", 1,000,000", backlog(1_000_000, false)),
                row(HANDLER, ", 300,000, old snapshot", backlog(300_000, true)),
                row(BY_HAND, ", 100,000", backlog(100_000, false)),
                row(BY_HAND, ", 300,000, old snapshot", backlog(300_000, true)),
            ],
        },
    ]
}

impl Scenario {
    /// Prints the medians.
    pub async fn report(&self, rounds: usize) -> Result<()> {
        let mut measured = vec![Vec::new(); self.rows.len()];
        for _ in 0..rounds {
            for (row, measured) in self.rows.iter().zip(&mut measured) {
                let db = TestDb::<Postgres>::create().await;
                measured.push(row.measure(&db).await?);
                db.remove().await;
            }
        }
        println!("\n## {}\n", self.name);
        println!(
            "| Contender | Messages a second | Ratio | p50, p99 ms | Peak MiB |\n|---|--:|--:|--:|--:|"
        );
        for (row, runs) in self.rows.iter().zip(&measured) {
            let rate = median(runs, |it| it.per_second);
            println!(
                "| {}{} | {rate:.0} | {:.2} | {:.1}, {:.1} | {:.0} |",
                row.contender,
                row.detail,
                rate / median(&measured[0], |it| it.per_second),
                median(runs, |it| it.p50_ms),
                median(runs, |it| it.p99_ms),
                median(runs, |it| it.peak_mib),
            );
        }
        Ok(())
    }
}

/// Prints what a relay with nothing to send asks of its database.
pub async fn report_idleness() -> Result<()> {
    const SECONDS: u32 = 5;
    let db = TestDb::<Postgres>::create().await;
    let proxy = Proxy::start(db.url());
    let store = Store::open(PgPool::connect(proxy.url()).await?).await?;
    let relay = tokio::spawn(Relay::new("orders", &store, MemoryQueue::new().sink()).run());
    sleep(Duration::from_secs(1)).await;
    let before = proxy.round_trips();
    sleep(Duration::from_secs(SECONDS.into())).await;
    let round_trips = (proxy.round_trips() - before) / u64::from(SECONDS);
    println!("\n## {IDLE}\n\n{round_trips} round trips a second, with the pool's pings");
    relay.abort();
    db.remove().await;
    Ok(())
}

fn median(runs: &[Measurement], figure: fn(&Measurement) -> f64) -> f64 {
    let mut figures: Vec<_> = runs.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

impl Row {
    async fn measure(&self, db: &TestDb<Postgres>) -> Result<Measurement> {
        let run = async |job| {
            let url = db.url().to_owned();
            run(self.contender, &Job { url, ..job }).await
        };
        run(Job {
            creates_tables: true,
            ..Job::default()
        })
        .await?;
        let (producer, relay) = match self.plan.clone() {
            Plan::Together(job) => return run(job).await,
            Plan::Apart(job) => {
                let (producer, relay) = split(job);
                let time = producer.time + Duration::from_millis(300);
                return Ok(tokio::try_join!(run(Job { time, ..producer }), run(relay))?.1);
            }
            Plan::Backlog { messages, .. } => split(Job {
                producers: 4,
                per_transaction: 500,
                messages: Some(messages),
                time: Duration::from_mins(10),
                ..Job::default()
            }),
        };
        run(producer).await?;
        // Writing the backlog out is no part of draining it.
        db.run("CHECKPOINT").await;
        let pool = db.pool(1).await;
        let _snapshot = match self.plan {
            Plan::Backlog {
                has_snapshot: true, ..
            } => {
                let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT txid_current()";
                Some(pool.begin_with(begin).await?)
            }
            _ => None,
        };
        run(relay).await
    }
}

fn split(job: Job) -> (Job, Job) {
    let producer = Job {
        relays: false,
        ..job.clone()
    };
    let relay = Job {
        relays: true,
        producers: 0,
        ..job
    };
    (producer, relay)
}

/// The peers use sqlx 0.8, so they are programs of their own, which the first run builds.
async fn run(contender: &str, job: &Job) -> Result<Measurement> {
    let mut command = Command::new(env::current_exe()?);
    command.arg("--job");
    if PEERS.contains(&contender) {
        let program = if contender == "obix" {
            "on-obix"
        } else {
            "on-outboxes"
        };
        command = Command::new(env!("CARGO"));
        command
            .args([
                "run",
                "--quiet",
                "--release",
                "--locked",
                "--features",
                program,
                "--bin",
                program,
            ])
            .args(["--manifest-path", PEERS_MANIFEST, "--"])
            .env("SQLX_OFFLINE", "true");
    }
    let command = command.arg(contender).arg(serde_json::to_string(job)?);
    let output = command.output().await?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{contender} failed: {complaint}");
    Ok(serde_json::from_slice(&output.stdout)?)
}
