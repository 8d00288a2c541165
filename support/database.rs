//! A fresh database for each test.

use std::env;
use std::marker::PhantomData;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use idem_runtime::{Layout, Store};
use reqwest::Url;
use sqlx::pool::PoolOptions;
use sqlx::{Connection, Pool};
use tempfile::TempDir;
use uuid::Uuid;

use crate::sql::{Dialect, Rows, TestBackend};
use crate::wait::PATIENCE;

/// A SQLite file, or a database on a server, that holds only an empty `effects` table.
///
/// Its queries use connections of their own, so they see only what was committed.
pub struct TestDb<DB: TestBackend> {
    name: String,
    url: String,
    home: Home,
    layout: Layout,
    observer: Pool<DB>,
}

enum Home {
    Directory(TempDir),
    Server { removal: String },
}

impl<DB: TestBackend> TestDb<DB> {
    /// Creates it, on the server at `IDEM_POSTGRES_URL` or `IDEM_MYSQL_URL` unless it is SQLite's.
    pub async fn create() -> Self {
        let name = format!("idem_test_{}", &Uuid::new_v4().simple().to_string()[..12]);
        let (url, home) = if DB::DIALECT == Dialect::Sqlite {
            let directory = TempDir::new().expect("a temporary directory");
            let file = directory.path().join("test.db");
            let url = format!("sqlite://{}?mode=rwc", file.display());
            (url, Home::Directory(directory))
        } else {
            let mut url = Url::parse(&Server::<DB>::url()).expect("a valid server URL");
            url.set_path(&name);
            Server::<DB>::run(&format!("CREATE DATABASE {name}"))
                .await
                .expect("a new test database");
            let force = if DB::DIALECT == Dialect::Postgres {
                "WITH (FORCE)"
            } else {
                ""
            };
            let removal = format!("DROP DATABASE {name} {force}");
            (url.into(), Home::Server { removal })
        };
        let observer = pool_options(2).connect(&url).await.expect("a connection");
        let database = Self {
            name,
            url,
            home,
            layout: Layout::Flat,
            observer,
        };
        database
            .run("CREATE TABLE effects (label VARCHAR(255) NOT NULL)")
            .await;
        database
    }

    /// Gives it idem's tables, in the partitioned layout.
    pub async fn partitioned(self) -> Self {
        let schema = Store::<DB>::schema_sql_with_layout(Layout::Partitioned);
        self.run(&schema.expect("PostgreSQL")).await;
        let layout = Layout::Partitioned;
        Self { layout, ..self }
    }

    /// The layout that stores find here. Only the partitioned one has its tables from the start.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Stops the clock that PostgreSQL's claims go by, at `seconds` after a midnight.
    pub async fn set_claim_clock(&self, seconds: i64) {
        self.run(&format!(
            "CREATE OR REPLACE FUNCTION idem_clock() RETURNS integer LANGUAGE sql STABLE AS 'SELECT {seconds}'"
        ))
        .await;
    }

    /// The name of the database.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The URL that reaches it, from this process or another.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A new pool of at most `connections`.
    pub async fn pool(&self, connections: u32) -> Pool<DB> {
        pool_options(connections)
            .connect(&self.url)
            .await
            .expect("a connection")
    }

    /// A new pool whose connections each run `setup` first, such as a `SET` or a `PRAGMA`.
    pub async fn pool_with(&self, connections: u32, setup: &str) -> Pool<DB> {
        if behind_pgbouncer::<DB>() {
            return self.pool_as_role_with(connections, setup).await;
        }
        let setup = setup.to_owned();
        pool_options::<DB>(connections)
            .after_connect(move |connection, _| {
                DB::on_connection(connection, &setup).map_ok(drop).boxed()
            })
            .connect(&self.url)
            .await
            .expect("a connection")
    }

    /// Behind a pooler no session is the client's, so a setting has to be its role's.
    async fn pool_as_role_with(&self, connections: u32, settings: &str) -> Pool<DB> {
        let role = format!("idem_test_{}", Uuid::new_v4().simple());
        self.run(&format!("CREATE USER {role} SUPERUSER")).await;
        for setting in settings.split(';') {
            self.run(&format!("ALTER ROLE {role} {setting}")).await;
        }
        let mut url = Url::parse(&self.url).expect("a valid URL");
        url.set_username(&role).expect("a URL with a host");
        let pool = pool_options(connections).connect(url.as_str()).await;
        pool.expect("a connection")
    }

    /// A store on a new pool of eight.
    pub async fn store(&self) -> Store<DB> {
        self.store_on(self.pool(8).await).await
    }

    /// A store on `pool`, whose guard outwaits a loaded machine.
    pub async fn store_on(&self, pool: Pool<DB>) -> Store<DB> {
        let store = Store::open(pool).await.expect("a store");
        store.with_guard_wait(PATIENCE)
    }

    /// Runs statements outside any transaction and returns their rows.
    pub async fn try_run(&self, sql: &str) -> sqlx::Result<Rows> {
        let mut connection = self.observer.acquire().await?;
        DB::on_connection(&mut connection, sql).await
    }

    /// Like [`try_run`](Self::try_run), but panics on an error.
    pub async fn run(&self, sql: &str) -> Rows {
        self.try_run(sql)
            .await
            .unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// The first column of a query's rows.
    pub async fn column(&self, sql: &str) -> Vec<String> {
        let rows = self.run(sql).await;
        rows.into_iter().map(|mut row| row.remove(0)).collect()
    }

    /// The single integer that a query returns.
    pub async fn int(&self, sql: &str) -> i64 {
        self.column(sql).await[0].parse().expect("an integer")
    }

    /// The committed labels in `effects`, sorted.
    pub async fn effects(&self) -> Vec<String> {
        let mut labels = self.column("SELECT label FROM effects").await;
        labels.sort();
        labels
    }

    /// Deletes it. A test that fails never gets here, which leaves its data on the server to look at.
    pub async fn remove(self) {
        self.observer.close().await;
        match self.home {
            Home::Directory(directory) => drop(directory),
            Home::Server { removal } => {
                // A test may end with a transaction still open on purpose.
                let limit = Duration::from_secs(5);
                let removed = tokio::time::timeout(limit, Server::<DB>::run(&removal)).await;
                if !matches!(removed, Ok(Ok(_))) {
                    eprintln!("left {} on the server: {removed:?}", self.name);
                }
            }
        }
    }
}

/// Options for a pool of at most `connections` that outwaits a loaded machine.
pub fn pool_options<DB: TestBackend>(connections: u32) -> PoolOptions<DB> {
    PoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(PATIENCE)
}

/// Opens a store at `url` and prunes it, as a service does when it starts. Programs that leave this to
/// one function build quickly.
#[tokio::main(flavor = "current_thread")]
pub async fn open_and_prune(url: &str) -> anyhow::Result<()> {
    async fn on<DB: TestBackend>(url: &str) -> anyhow::Result<()> {
        let store = Store::open(pool_options::<DB>(2).connect(url).await?).await?;
        store.prune().await?;
        Ok(())
    }
    crate::on_database_at!(url, on(url))
}

/// Whether connections to `DB` go through a pooler that keeps no session state.
pub fn behind_pgbouncer<DB: TestBackend>() -> bool {
    DB::DIALECT == Dialect::Postgres
        && env::var("IDEM_PGBOUNCER_URL").is_ok_and(|url| url == Server::<DB>::url())
}

/// The server that all tests on `DB` share.
pub struct Server<DB>(PhantomData<DB>);

impl<DB: TestBackend> Server<DB> {
    /// Its URL.
    pub fn url() -> String {
        Self::variable("URL")
    }

    /// Runs statements as the administrator, outside any test's database.
    pub async fn run(sql: &str) -> sqlx::Result<Rows> {
        let mut connection = DB::Connection::connect(&Self::url()).await?;
        let rows = DB::on_connection(&mut connection, sql).await?;
        connection.close().await?;
        Ok(rows)
    }

    /// Ends it with no shutdown. Only for tests with `database_crash` in their name, which
    /// `scripts/test-servers` runs one at a time.
    pub async fn crash() {
        Self::command("CRASH").await;
    }

    /// Starts it after a crash, and waits until it answers.
    pub async fn start() {
        Self::command("START").await;
    }

    async fn command(name: &str) {
        let status = tokio::process::Command::new("sh")
            .args(["-c", &Self::variable(name)])
            .status()
            .await
            .expect("a shell");
        assert!(status.success(), "the server's {name} command failed");
    }

    fn variable(suffix: &str) -> String {
        let name = match DB::DIALECT {
            Dialect::Postgres => format!("IDEM_POSTGRES_{suffix}"),
            Dialect::MySql => format!("IDEM_MYSQL_{suffix}"),
            Dialect::Sqlite => panic!("SQLite has no server"),
        };
        env::var(&name).unwrap_or_else(|_| panic!("{name} is not set: use scripts/with-servers"))
    }
}

impl Server<sqlx::Postgres> {
    /// Has commits wait for the standbys `names`. Only for tests with `database_crash` in their name.
    pub async fn await_standby(names: &str) {
        let alter = format!("ALTER SYSTEM SET synchronous_standby_names = '{names}'");
        for statement in [&*alter, "SELECT pg_reload_conf()"] {
            Self::run(statement).await.expect("a superuser");
        }
        // The server's checkpointer passes the setting on.
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
