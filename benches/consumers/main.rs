//! End-to-end speed and memory of the consumer, on NATS and on librdkafka's mock cluster.
//!
//! ```sh
//! scripts/with-servers postgres nats -- cargo bench --bench consumers --features kafka,nats
//! ```
//!
//! Every run is a process of its own that works through a backlog, so that its peak memory can be
//! read and the mock cluster's is not counted.

mod backlog;
mod consume;

use std::env;

use clap::{Parser, ValueEnum};
use idem_support::database::TestDb;
use serde::{Deserialize, Serialize};
use sqlx::Postgres;
use tokio::process::Command;

use crate::backlog::Backlog;

/// The variable that makes this program one run. It holds a [`Run`].
const CHILD: &str = "IDEM_BENCH_RUN";

#[derive(Parser)]
struct Options {
    /// Measure only this.
    #[arg(long)]
    only: Option<Measure>,
    /// How many messages each run of the speed comparison works through.
    #[arg(long, default_value_t = 20_000)]
    messages: usize,
    /// How many times each way is run. The median is reported.
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measure {
    Speed,
    Memory,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Broker {
    Nats,
    KafkaMock,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Way {
    HandWritten,
    Idem,
    IdemBatches,
}

#[derive(Serialize, Deserialize)]
struct Run {
    broker: Broker,
    way: Way,
    messages: usize,
    database: String,
    server: String,
    topic: String,
}

#[derive(Serialize, Deserialize)]
struct Report {
    per_second: f64,
    /// Known on Linux only.
    peak_kib: Option<u32>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    if let Ok(run) = env::var(CHILD) {
        let report = Box::pin(consume::run(serde_json::from_str(&run)?)).await?;
        println!("{}", serde_json::to_string(&report)?);
        return Ok(());
    }
    let options = Options::parse();
    if options.only != Some(Measure::Memory) {
        speed(&options).await?;
    }
    if options.only != Some(Measure::Speed) {
        memory().await?;
    }
    Ok(())
}

async fn speed(options: &Options) -> anyhow::Result<()> {
    const WAYS: [Way; 3] = [Way::HandWritten, Way::Idem, Way::IdemBatches];
    println!("| Broker | Way | Messages a second | Range | Ratio |\n|---|---|---|---|---|");
    for broker in [Broker::Nats, Broker::KafkaMock] {
        let backlog = Backlog::publish(broker, options.messages).await?;
        let mut rates = WAYS.map(|_| Vec::new());
        // The ways take turns, so that a slow spell of the machine hits them alike.
        for _ in 0..options.rounds.max(1) {
            for (way, rates) in WAYS.into_iter().zip(&mut rates) {
                rates.push(measure(&backlog, way).await?.per_second);
                rates.sort_by(f64::total_cmp);
            }
        }
        let median = |rates: &[f64]| rates[rates.len() / 2];
        for (way, own) in WAYS.iter().zip(&rates) {
            let (rate, low, high) = (median(own), own[0], own[own.len() - 1]);
            let ratio = rate / median(&rates[0]);
            println!("| {broker:?} | {way:?} | {rate:.0} | {low:.0} to {high:.0} | {ratio:.2} |");
        }
        backlog.remove().await?;
    }
    Ok(())
}

async fn memory() -> anyhow::Result<()> {
    println!("\n| Broker | Backlog | Peak resident memory, with batches |\n|---|---|---|");
    for broker in [Broker::Nats, Broker::KafkaMock] {
        for messages in [10_000, 100_000] {
            let backlog = Backlog::publish(broker, messages).await?;
            let peak = measure(&backlog, Way::IdemBatches).await?.peak_kib;
            let peak = peak.map_or("unknown".into(), |kib| {
                format!("{:.1} MiB", f64::from(kib) / 1024.0)
            });
            println!("| {broker:?} | {messages} | {peak} |");
            backlog.remove().await?;
        }
    }
    Ok(())
}

/// Runs one way on an empty database, and checks that it applied every message once.
async fn measure(backlog: &Backlog, way: Way) -> anyhow::Result<Report> {
    let db = TestDb::<Postgres>::create().await;
    db.run(consume::TABLES).await;
    let run = Run {
        broker: backlog.broker,
        way,
        messages: backlog.messages,
        database: db.url().to_owned(),
        server: backlog.server.clone(),
        topic: backlog.topic.clone(),
    };
    let output = Command::new(env::current_exe()?)
        .env(CHILD, serde_json::to_string(&run)?)
        .output()
        .await?;
    anyhow::ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );

    let counts = db
        .run("SELECT count(*), count(DISTINCT event_id) FROM ledger")
        .await
        .remove(0);
    anyhow::ensure!(
        counts == vec![run.messages.to_string(); 2],
        "{way:?} left {counts:?} rows"
    );
    db.remove().await;
    Ok(serde_json::from_slice(&output.stdout)?)
}
