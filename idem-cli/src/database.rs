//! Reaching the database that a URL names. No error here quotes the URL.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use idem_runtime::Backend;
use sqlx::pool::PoolOptions;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, Pool};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, ValueEnum)]
pub enum Database {
    #[value(alias = "postgresql")]
    Postgres,
    #[value(alias = "mariadb")]
    Mysql,
    Sqlite,
}

impl Database {
    pub fn at(url: &str) -> Result<Self> {
        let scheme = url.split(':').next().unwrap_or_default();
        let Ok(database) = <Self as ValueEnum>::from_str(scheme, true) else {
            bail!("the database URL must begin with postgres://, mysql:// or sqlite:");
        };
        Ok(database)
    }
}

pub fn parse<Options: FromStr<Err = sqlx::Error>>(url: &str) -> Result<Options> {
    let hint = "the database URL is not valid (percent-encode any / ? # in a password)";
    url.parse().context(hint)
}

/// Only `may_create` makes a missing file, whatever the URL's `mode` says.
pub fn sqlite(url: &str, may_create: bool) -> Result<SqliteConnectOptions> {
    let options: SqliteConnectOptions = parse(url)?;
    let file = options.get_filename();
    if !may_create && !file.try_exists()? {
        bail!(
            "there is no SQLite database at {}; check the URL, or run `idem migrate`",
            file.display()
        );
    }
    Ok(options.create_if_missing(may_create))
}

pub async fn connect<DB: Backend>(
    options: <DB::Connection as Connection>::Options,
) -> Result<Pool<DB>> {
    // A pool would retry a refused connection for half a minute, and then report only a timeout.
    let failed = "could not connect to the database";
    let first = tokio::time::timeout(CONNECT_TIMEOUT, options.connect()).await;
    first.context(failed)?.context(failed)?.close().await?;
    Ok(PoolOptions::new()
        .max_connections(4)
        .connect_lazy_with(options))
}
