//! One function for each subcommand.

mod attempts;
mod claims;
mod dead;
mod import;
mod outbox;
mod prune;
mod reset;
mod retention;
mod size;
mod status;

use anyhow::{Context, Result};
use clap::CommandFactory;
use idem_runtime::{Backend, Layout, Store, StoreOptions};
use serde_json::json;
use sqlx::{Connection, MySql, Pool, Postgres, Sqlite};

use crate::args::{Cli, Command, StoreCommand};
use crate::console::{Console, Report};
use crate::database::{self, Database};

pub async fn run(
    command: Command,
    url: Option<&str>,
    open: StoreOptions,
    console: &Console,
) -> Result<Report> {
    let url = url.context("no database was given; pass --database-url or set DATABASE_URL");
    match command {
        Command::OnStore(command) => {
            let url = url?;
            match Database::at(url)? {
                Database::Postgres => {
                    connected::<Postgres>(database::parse(url)?, open, command, console).await
                }
                Database::Mysql => {
                    connected::<MySql>(database::parse(url)?, open, command, console).await
                }
                Database::Sqlite => {
                    let may_create =
                        matches!(command, StoreCommand::Migrate(choice) if !choice.partitioned);
                    connected::<Sqlite>(database::sqlite(url, may_create)?, open, command, console)
                        .await
                }
            }
        }
        Command::Schema { database, layout } => {
            let named = || url.context("name the database, as in `idem schema postgres`");
            let database = database.map_or_else(|| Database::at(named()?), Ok)?;
            schema(database, layout.layout())
        }
        Command::Size {
            rate,
            retention,
            replay,
            reply_bytes,
        } => size::run(rate, retention, replay, reply_bytes),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "idem", &mut script);
            Ok(Report::Raw(script))
        }
    }
}

fn schema(database: Database, layout: Layout) -> Result<Report> {
    let sql = match database {
        Database::Postgres => Store::<Postgres>::schema_sql_with_layout(layout),
        Database::Mysql => Store::<MySql>::schema_sql_with_layout(layout),
        Database::Sqlite => Store::<Sqlite>::schema_sql_with_layout(layout),
    }?;
    let lines: Vec<_> = sql.lines().map(str::to_owned).collect();
    Ok(Report::new(lines, json!({ "sql": sql })))
}

async fn connected<DB: Backend>(
    options: <DB::Connection as Connection>::Options,
    open: StoreOptions,
    command: StoreCommand,
    console: &Console,
) -> Result<Report> {
    let pool = database::connect::<DB>(options).await?;
    let report = Box::pin(on_store(pool.clone(), open, command, console)).await;
    pool.close().await;
    report
}

async fn on_store<DB: Backend>(
    pool: Pool<DB>,
    open: StoreOptions,
    command: StoreCommand,
    console: &Console,
) -> Result<Report> {
    let open = match command {
        StoreCommand::Migrate(choice) if choice.partitioned => open.layout(choice.layout()),
        StoreCommand::Migrate(_) => open,
        _ => open.existing(),
    };
    let store = &open.open(pool).await?;
    match command {
        StoreCommand::Migrate(_) => {
            let layout = format!("{:?}", store.layout().await?).to_lowercase();
            let line = format!("idem's tables are up to date, with the {layout} layout.");
            Ok(Report::new([line], json!({ "layout": layout })))
        }
        StoreCommand::Status { exact, check } => status::run(store, exact, check).await,
        StoreCommand::Lookup(lookup) => claims::lookup(store, &lookup).await,
        StoreCommand::Prune { dry_run } => prune::run(store, dry_run).await,
        StoreCommand::Retention(arguments) => retention::run(store, &arguments, console).await,
        StoreCommand::Forget(messages) => claims::forget(store, &messages, console).await,
        StoreCommand::Reset(reset) => reset::run(store, &reset, console).await,
        StoreCommand::Attempts {
            handler,
            older_than,
            limit,
        } => attempts::list(store, handler.as_deref(), older_than, limit).await,
        StoreCommand::Release(release) => attempts::release(store, &release, console).await,
        StoreCommand::Import(import) => import::run(store, &import, console).await,
        StoreCommand::Dead(command) => dead::run(store, command, console).await,
        StoreCommand::Outbox(command) => outbox::run(store, command, console).await,
    }
}
