//! What pruning costs: its speed beside running handlers, the storage that it settles at, and the
//! partitioned layout against the flat one.
//!
//! `scripts/with-servers -- cargo bench --bench retention -- [prune | storage | layouts | replies]...`

mod fixture;
mod layouts;
mod prune;
mod replies;
mod storage;

use clap::{Parser, ValueEnum};
use idem_runtime::Layout;
use sqlx::{MySql, Postgres, Sqlite};

#[derive(Parser)]
struct Options {
    /// What to measure
    #[arg(default_values = ["prune", "storage", "layouts", "replies"])]
    parts: Vec<Part>,
    /// Where to run `prune`, `storage` and `replies`
    #[arg(long, default_value = "postgres")]
    database: Database,
    /// How many claims `prune` starts from
    #[arg(long, default_value_t = 5_000_000)]
    claims: u32,
    /// How many claims each day of `storage` adds
    #[arg(long, default_value_t = 20_000)]
    daily: u32,
    /// How many days `storage` lives through
    #[arg(long, default_value_t = 100, value_parser = 5..=10_000)]
    days: i64,
    /// Waits for a line of input between filling tables and timing, to let the machine settle
    #[arg(long)]
    pause: bool,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Prune,
    Storage,
    Layouts,
    Replies,
}

#[derive(Clone, Copy, ValueEnum)]
enum Database {
    Postgres,
    Mariadb,
    Sqlite,
}

impl Options {
    fn filled(&self) {
        if self.pause {
            eprintln!("filled; press Enter to start timing");
            std::io::stdin().lines().next();
        }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    for part in &options.parts {
        match (part, options.database) {
            (Part::Prune, Database::Postgres) => prune::run::<Postgres>(&options).await?,
            (Part::Prune, Database::Mariadb) => prune::run::<MySql>(&options).await?,
            (Part::Prune, Database::Sqlite) => prune::run::<Sqlite>(&options).await?,
            (Part::Storage, Database::Postgres) => {
                storage::run::<Postgres>(&options, Layout::Flat).await?;
                storage::run::<Postgres>(&options, Layout::Partitioned).await?;
            }
            (Part::Storage, Database::Mariadb) => {
                storage::run::<MySql>(&options, Layout::Flat).await?;
            }
            (Part::Storage, Database::Sqlite) => {
                storage::run::<Sqlite>(&options, Layout::Flat).await?;
            }
            (Part::Replies, Database::Postgres) => replies::run::<Postgres>().await,
            (Part::Replies, Database::Mariadb) => replies::run::<MySql>().await,
            (Part::Replies, Database::Sqlite) => replies::run::<Sqlite>().await,
            (Part::Layouts, _) => layouts::run(&options).await?,
        }
    }
    Ok(())
}
