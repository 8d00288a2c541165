//! Delivers `charge_requested` events, with duplicates and failures, to a naive handler and to an
//! `#[idempotent]` one, and prints what each of them charged. The handler is in `handler.rs`.

#![allow(clippy::duplicate_mod, reason = "built once for each database")]

mod broker;
mod events;
mod ledger;
mod stripe;
#[cfg(test)]
mod tests;

#[path = "."]
mod sqlite {
    use sqlx::Sqlite as Db;
    use std::convert::identity as sql;
    mod handler;
    mod naive;
    pub mod service;
}

#[path = "."]
mod postgres {
    use sqlx::Postgres as Db;
    use std::convert::identity as sql;
    mod handler;
    mod naive;
    pub mod service;
}

#[path = "."]
mod mysql {
    use sqlx::{AssertSqlSafe, MySql as Db};
    mod handler;
    mod naive;
    pub mod service;

    fn sql(numbered: &'static str) -> AssertSqlSafe<String> {
        AssertSqlSafe(numbered.replace("$1, $2, $3", "?, ?, ?"))
    }
}

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::Parser;

use events::ChargeRequested;
use ledger::Comparison;

const SAMPLE: &[u8] = include_bytes!("events.jsonl");

/// Charges a fake Stripe for each event, with and without idem, and compares the ledgers.
///
/// Exits with 1 if a line was left out or idem's ledger is not exact.
#[derive(Parser)]
struct Arguments {
    /// A JSON Lines file. Each line has an "event_id", an "amount" in cents and optionally a "card"
    /// ("tok_chargeDeclined" is declined) [default: six sample events]
    #[allow(clippy::doc_markdown, reason = "shown by --help")]
    events: Option<PathBuf>,

    /// A database in which to create idem's tables and replace the table "example_payments"
    /// [default: a temporary SQLite file]
    #[allow(clippy::doc_markdown, reason = "shown by --help")]
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    run(Arguments::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

async fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let input = events::read(&match &arguments.events {
        Some(path) => {
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?
        }
        None => SAMPLE.to_vec(),
    });
    for problem in &input.problems {
        eprintln!("left out {problem}");
    }
    ensure!(!input.events.is_empty(), "the file has no usable event");

    let scratch = tempfile::tempdir()?;
    let url = arguments.database_url.filter(|url| !url.is_empty());
    let url = url
        .unwrap_or_else(|| format!("sqlite://{}/payments.db?mode=rwc", scratch.path().display()));
    let comparison = compare(&url, &input.events).await?;
    write!(io::stdout(), "{comparison}")?;

    let all_well = comparison.is_exact() && input.problems.is_empty();
    Ok(ExitCode::from(u8::from(!all_well)))
}

async fn compare(url: &str, events: &[ChargeRequested]) -> anyhow::Result<Comparison> {
    match url.split(':').next() {
        Some("sqlite") => Box::pin(sqlite::service::compare(url, events)).await,
        Some("postgres" | "postgresql") => Box::pin(postgres::service::compare(url, events)).await,
        Some("mysql" | "mariadb") => Box::pin(mysql::service::compare(url, events)).await,
        _ => bail!("DATABASE_URL must start with postgres://, mysql:// or sqlite://"),
    }
}
