//! idem against hand-written guards and two peer crates, interleaved, with durability on.
//!
//! `scripts/with-servers -- cargo bench --bench throughput -- [FILTER...]`

mod contenders;
mod handlers;
mod report;
mod scenario;
mod statements;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use idem_support::sql::Dialect;

use crate::contenders::Contender::{
    Batch, NoGuard, Peer, Recipe, RecipeOnHeldConnection, Reusing, Single, Staged, Vectorised,
};
use crate::scenario::Scenario;
use crate::workload::{Keys, Traffic};

#[derive(Parser)]
struct Options {
    /// Runs only the scenarios whose name contains one of these
    filter: Vec<String>,
    /// How many times each contender runs
    #[arg(long, default_value_t = 5)]
    rounds: u32,
    /// How long each run is timed, after a third of that to warm up
    #[arg(long, default_value_t = 1000)]
    run_ms: u64,
    /// Runs only the baseline and the contenders whose name contains one of these
    #[arg(long, default_value = "", value_delimiter = ',')]
    only: Vec<String>,
    /// Draws the first scenario into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[rustfmt::skip]
fn scenarios() -> Vec<Scenario> {
    let (backbone, durare, batch) = (Peer("backbone-outbox"), Peer("durare"), Batch(500));
    let (staged, vectorised) = (Staged(500), Vectorised(500));
    let everyone = || vec![
        Recipe, RecipeOnHeldConnection, NoGuard, backbone, durare, Single, Reusing, Staged(1), Batch(10), batch,
        Staged(10), staged, vectorised,
    ];
    let usual = |name| Scenario {
        name,
        database: Dialect::Postgres,
        traffic: Traffic::New,
        keys: Keys::Uuid,
        workers: 8,
        delay: None,
        stored: 0,
        contenders: vec![Recipe, Single, batch, staged],
    };
    let with_peer = |name| Scenario { contenders: vec![Recipe, backbone, Single, batch, staged, vectorised], ..usual(name) };
    let unstaged = |name| Scenario { contenders: vec![Recipe, Single, batch], ..usual(name) };
    let delay = Some(Duration::from_millis(1));
    vec![
        Scenario { contenders: everyone(), ..usual("PostgreSQL, 8 workers, loopback") },
        Scenario { contenders: everyone(), delay, ..usual("1 ms a round trip") },
        Scenario { workers: 1, ..with_peer("1 worker") },
        Scenario { workers: 32, ..with_peer("32 workers") },
        Scenario { keys: Keys::Stripe, ..usual("evt_ keys") },
        Scenario { traffic: Traffic::Replay, ..with_peer("All duplicates") },
        Scenario { traffic: Traffic::Versioned, ..usual("Versioned, entities repeated") },
        Scenario { traffic: Traffic::OnePercentFail, ..usual("1% of bodies fail") },
        Scenario { traffic: Traffic::HotRows, ..usual("100 hot rows") },
        Scenario { traffic: Traffic::OnBareConnection, ..unstaged("Bodies on the bare connection") },
        Scenario { traffic: Traffic::TwoTables, ..usual("Two tables a message") },
        Scenario { traffic: Traffic::VersionedUpserts, ..usual("Versioned upserts, entities repeated") },
        Scenario { traffic: Traffic::Natural, ..usual("Natural") },
        Scenario { traffic: Traffic::Nested, ..usual("A nested handler") },
        Scenario { traffic: Traffic::CallsOut, ..unstaged("A handler that calls out") },
        Scenario { traffic: Traffic::WideRows, ..usual("Rows of 20 values") },
        Scenario { traffic: Traffic::LargeValues, ..usual("Values of 100 KB") },
        Scenario { database: Dialect::Sqlite, ..usual("SQLite, 8 writers") },
        Scenario { database: Dialect::Sqlite, workers: 1, ..usual("SQLite, 1 writer") },
        Scenario { database: Dialect::MySql, ..usual("MariaDB") },
        Scenario { stored: 5_000_000, ..usual("5 million claims stored") },
    ]
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut options = Options::parse();
    for mut scenario in scenarios() {
        if !options.filter.is_empty()
            && !options
                .filter
                .iter()
                .any(|part| scenario.name.contains(part))
        {
            continue;
        }
        scenario.contenders.retain(|&contender| {
            contender == Recipe
                || options
                    .only
                    .iter()
                    .any(|part| contender.to_string().contains(part))
        });
        let report = match scenario.database {
            Dialect::Postgres => scenario.run::<sqlx::Postgres>(&options).await?,
            Dialect::Sqlite => scenario.run::<sqlx::Sqlite>(&options).await?,
            Dialect::MySql => scenario.run::<sqlx::MySql>(&options).await?,
        };
        println!("{report}");
        if let Some(path) = options.chart.take() {
            std::fs::write(path, report.chart()?)?;
        }
    }
    Ok(())
}
