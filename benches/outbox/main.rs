//! idem's outbox beside three peer crates and a hand-written one, on PostgreSQL with durability on.
//!
//! `scripts/with-servers postgres -- cargo bench --bench outbox -- [FILTER...]`
//!
//! Each run has a database and processes of its own, and the contenders take turns.

mod contenders;
mod ledger;
mod scenario;
mod workload;

use anyhow::{Result, bail};
use clap::Parser;

use crate::contenders::{ByHand, Idem, way};
use crate::scenario::{BY_HAND, HANDLER, IDLE, PLAIN, SILENT};
use crate::workload::Job;

#[derive(Parser)]
struct Options {
    /// Runs only the scenarios whose name contains one of these
    filter: Vec<String>,
    /// How many times each contender runs
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Runs only the contenders whose name contains one of these
    #[arg(long, default_value = "", value_delimiter = ',')]
    only: Vec<String>,
    /// A contender, and its job: how this program runs itself
    #[arg(long, hide = true, num_args = 2)]
    job: Vec<String>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    if let [contender, job] = &*options.job {
        return match contender.as_str() {
            BY_HAND => Job::run::<ByHand>(job).await,
            PLAIN => Job::run::<Idem<{ way::PLAIN }>>(job).await,
            HANDLER => Job::run::<Idem<{ way::HANDLER }>>(job).await,
            SILENT => Job::run::<Idem<{ way::SILENT }>>(job).await,
            _ => bail!("no contender is called {contender}"),
        };
    }
    let is_among = |name: &str, parts: &[String]| parts.iter().any(|part| name.contains(part));
    let is_chosen = |name| options.filter.is_empty() || is_among(name, &options.filter);
    for mut scenario in scenario::all() {
        if is_chosen(scenario.name) {
            scenario
                .rows
                .retain(|row| is_among(row.contender, &options.only));
            scenario.report(options.rounds).await?;
        }
    }
    if is_chosen(IDLE) {
        scenario::report_idleness().await?;
    }
    Ok(())
}
