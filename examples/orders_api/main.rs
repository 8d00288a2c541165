//! A small shop whose `POST /orders` honours `Idempotency-Key`. `docs/http.md` shows it with curl.
//!
//! `DATABASE_URL` names a SQLite database, and is a temporary one by default. `PORT` is 3000 by
//! default, and 0 picks a free one.

mod shop;

use std::env;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<()> {
    let port = env::var("PORT").map_or(Ok(3000), |port| port.parse::<u16>());
    let port = port.context("PORT must be a number from 0 to 65535")?;
    let scratch = tempfile::tempdir()?;
    let database = match env::var("DATABASE_URL") {
        // In memory, SQLite would fail each read that meets a write.
        Ok(url) if !url.contains(":memory:") => {
            ensure!(
                url.starts_with("sqlite:"),
                "this example runs on SQLite; set DATABASE_URL to something like sqlite://orders.db"
            );
            url.parse()?
        }
        _ => SqliteConnectOptions::new().filename(scratch.path().join("orders.db")),
    };
    let database = database
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal);
    let store = shop::open(SqlitePool::connect_with(database).await?).await?;
    store.prune_every(Duration::from_hours(1));

    let listener = TcpListener::bind(("127.0.0.1", port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}; set PORT"))?;
    println!("Listening on http://{}", listener.local_addr()?);
    axum::serve(listener, shop::router(store))
        .with_graceful_shutdown(idem_consumer::termination())
        .await?;
    Ok(())
}
