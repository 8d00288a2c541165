//! End-to-end speed and memory of the consumer, on NATS, RabbitMQ and librdkafka's mock cluster.
//!
//! ```sh
//! IDEM_NATS_MAX_PAYLOAD=8MB scripts/with-servers postgres nats rabbitmq -- \
//!     cargo bench --bench consumers --features amqp,kafka,nats
//! ```
//!
//! Every run is a process of its own that works through a backlog, so that its peak memory can be
//! read and the mock cluster's is not counted.

mod backlog;
mod consume;
mod run;

use std::env;

use clap::{Parser, ValueEnum};
use idem_support::database::TestDb;
use sqlx::Postgres;
use tokio::process::Command;

use crate::backlog::Backlog;
use crate::run::{Broker, Load, Report, Run, Way};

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
    Failures,
    Memory,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    if let Ok(run) = env::var(CHILD) {
        let report = Box::pin(consume::run(serde_json::from_str(&run)?)).await?;
        println!("{}", serde_json::to_string(&report)?);
        return Ok(());
    }
    let options = Options::parse();
    let wants = |measure| options.only.is_none_or(|only| only == measure);
    if wants(Measure::Speed) {
        let ways = [
            Way::HandWritten,
            Way::Idem,
            Way::IdemBatches,
            Way::IdemStaged,
        ];
        let cases = ways.map(|way| (way, Load::Healthy(options.messages)));
        compare(&[Broker::Nats, Broker::KafkaMock], &cases, options.rounds).await?;
    }
    if wants(Measure::Failures) {
        for way in [Way::Idem, Way::IdemBatches] {
            let cases =
                [Load::Healthy, Load::TenthFailing].map(|load| (way, load(options.messages)));
            compare(
                &[Broker::Nats, Broker::KafkaMock, Broker::RabbitMq],
                &cases,
                options.rounds,
            )
            .await?;
        }
    }
    if wants(Measure::Memory) {
        memory().await?;
    }
    Ok(())
}

/// Prints each case's healthy messages a second, and its ratio to the first case.
async fn compare(brokers: &[Broker], cases: &[(Way, Load)], rounds: usize) -> anyhow::Result<()> {
    println!(
        "\n| Broker | Way | Load | Messages a second | Range | Ratio |\n|---|---|---|---|---|---|"
    );
    for &broker in brokers {
        let mut rates = vec![Vec::new(); cases.len()];
        // The cases take turns, so that a slow spell of the machine hits them alike.
        for _ in 0..rounds.max(1) {
            for (&(way, load), rates) in cases.iter().zip(&mut rates) {
                rates.push(measure(broker, way, load).await?.per_second);
                rates.sort_by(f64::total_cmp);
            }
        }
        let median = |rates: &[f64]| rates[rates.len() / 2];
        for ((way, load), own) in cases.iter().zip(&rates) {
            let (rate, low, high) = (median(own), own[0], own[own.len() - 1]);
            let ratio = rate / median(&rates[0]);
            println!(
                "| {broker:?} | {way:?} | {load:?} | {rate:.0} | {low:.0} to {high:.0} | {ratio:.2} |"
            );
        }
    }
    Ok(())
}

async fn memory() -> anyhow::Result<()> {
    println!("\n| Broker | Load | Peak resident memory |\n|---|---|---|");
    let large = Load::SmallThenLarge {
        small: 1000,
        large: 200,
    };
    for broker in [Broker::Nats, Broker::KafkaMock, Broker::RabbitMq] {
        let mut cases = [10_000, 100_000]
            .map(|messages| (Way::IdemBatches, Load::Healthy(messages)))
            .to_vec();
        // The mock keeps only 5 MiB of a partition.
        cases.extend((!matches!(broker, Broker::KafkaMock)).then_some((Way::Idem, large)));
        for (way, load) in cases {
            let peak = measure(broker, way, load).await?.peak_kib;
            let peak = peak.map_or("unknown".into(), |kib| {
                format!("{:.1} MiB", f64::from(kib) / 1024.0)
            });
            println!("| {broker:?} | {load:?} | {peak} |");
        }
    }
    Ok(())
}

/// Runs one way on an empty database, and checks that it applied every healthy message once.
async fn measure(broker: Broker, way: Way, load: Load) -> anyhow::Result<Report> {
    let backlog = Backlog::publish(broker, load).await?;
    let db = TestDb::<Postgres>::create().await;
    db.run(consume::TABLES).await;
    let run = Run {
        broker,
        way,
        load,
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
        counts == vec![load.healthy().to_string(); 2],
        "{way:?} left {counts:?} rows"
    );
    db.remove().await;
    backlog.remove().await?;
    Ok(serde_json::from_slice(&output.stdout)?)
}
