//! One set of conditions, under which contenders take turns.

use std::time::Duration;

use anyhow::{Result, ensure};
use idem_runtime::Store;
use idem_support::database::TestDb;
use idem_support::proxy::Proxy;
use idem_support::sql::Dialect;

use crate::Options;
use crate::contenders::Contender;
use crate::report::{Report, Runs};
use crate::statements::Statements;
use crate::workload::{HOT_ROWS, Job, Keys, Traffic};

#[derive(Clone)]
pub struct Scenario {
    pub name: &'static str,
    pub database: Dialect,
    pub traffic: Traffic,
    pub keys: Keys,
    pub workers: u32,
    /// Added to each round trip by a proxy.
    pub delay: Option<Duration>,
    /// How many claims idem and the recipe each hold at the start.
    pub stored: u32,
    /// The first is the baseline.
    pub contenders: Vec<Contender>,
}

impl Scenario {
    pub async fn run<DB: Statements>(&self, options: &Options) -> Result<Report> {
        let db = TestDb::<DB>::create().await;
        self.create_tables(&db).await?;
        let bytes_a_claim = if self.stored > 0 {
            Some(self.fill(&db).await)
        } else {
            None
        };
        let proxy = self.delay.map(|delay| {
            let proxy = Proxy::start(db.url());
            proxy.set_delay(delay);
            proxy
        });
        let round_trips = || proxy.as_ref().map(Proxy::round_trips);

        let mut runs: Vec<Runs> = self
            .contenders
            .iter()
            .map(|&contender| Runs::of(contender))
            .collect();
        for _ in 0..options.rounds {
            for runs in &mut runs {
                self.reset(&db).await;
                let job = Job {
                    url: proxy.as_ref().map_or(db.url(), Proxy::url).to_owned(),
                    traffic: self.traffic,
                    keys: self.keys,
                    workers: self.workers,
                    duration: Duration::from_millis(options.run_ms),
                    seed: fastrand::u64(..),
                };
                let before = round_trips();
                let measurement = runs.contender.run::<DB>(&job).await?;
                let table = match self.traffic {
                    Traffic::HotRows | Traffic::VersionedUpserts => "accounts",
                    Traffic::TwoTables => "journal",
                    Traffic::WideRows => "wide",
                    Traffic::LargeValues => "documents",
                    _ => "ledger",
                };
                let total = db.int(&format!("SELECT sum(amount) FROM {table}")).await;
                ensure!(
                    total == measurement.expected_total,
                    "{} lost or doubled an effect",
                    runs.contender
                );
                runs.add(
                    measurement,
                    round_trips()
                        .zip(before)
                        .map(|(after, before)| after - before),
                );
            }
        }
        db.remove().await;
        Ok(Report {
            name: self.name,
            runs,
            bytes_a_claim,
        })
    }

    async fn create_tables<DB: Statements>(&self, db: &TestDb<DB>) -> Result<()> {
        if DB::DIALECT == Dialect::Sqlite {
            db.run("PRAGMA journal_mode = WAL").await;
        }
        let id = if self.keys == Keys::Uuid {
            DB::UUID_TYPE
        } else {
            "varchar(255)"
        };
        let (wide, bytes) = (
            (2..=20)
                .map(|n| format!(", c{n} bigint"))
                .collect::<Vec<_>>()
                .concat(),
            DB::BYTES_TYPE,
        );
        let accounts: Vec<String> = (0..HOT_ROWS).map(|id| format!("({id}, 0)")).collect();
        db.run(&format!(
            "CREATE TABLE ledger (account bigint NOT NULL, amount bigint NOT NULL);
             CREATE TABLE journal (account bigint NOT NULL, amount bigint NOT NULL);
             CREATE TABLE wide (amount bigint{wide});
             CREATE TABLE documents (amount bigint, content {bytes});
             CREATE TABLE accounts (id bigint PRIMARY KEY, amount bigint NOT NULL);
             CREATE TABLE entity_versions (entity bigint PRIMARY KEY, version bigint NOT NULL);
             CREATE TABLE processed_events (
                 consumer varchar(100), event_id {id}, processed_at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP,
                 PRIMARY KEY (consumer, event_id));
             INSERT INTO accounts VALUES {}",
            accounts.join(",")
        ))
        .await;
        Store::open(db.pool(1).await).await?.pool().close().await;
        Ok(())
    }

    /// Inserts in random order, as traffic does, and returns idem's bytes a claim.
    async fn fill<DB: Statements>(&self, db: &TestDb<DB>) -> i64 {
        let rows = format!("FROM generate_series(1, {}) AS n", self.stored);
        let claims =
            format!("INSERT INTO idem_claims SELECT md5(n::text)::uuid, 0, idem_clock() {rows}");
        let events =
            format!("INSERT INTO processed_events SELECT 'ledger', md5(n::text)::uuid {rows}");
        tokio::join!(db.run(&claims), db.run(&events));
        db.run("VACUUM ANALYZE idem_claims, processed_events").await;
        db.run("CHECKPOINT").await;
        db.int(&format!(
            "SELECT ceil(pg_total_relation_size('idem_claims')::numeric / {})",
            self.stored
        ))
        .await
    }

    async fn reset<DB: Statements>(&self, db: &TestDb<DB>) {
        let empty = if DB::DIALECT == Dialect::Sqlite {
            "DELETE FROM"
        } else {
            "TRUNCATE"
        };
        let guards = [
            "idem_claims",
            "idem_versions",
            "processed_events",
            "entity_versions",
        ];
        for table in guards.into_iter().filter(|_| self.stored == 0).chain([
            "ledger",
            "journal",
            "wide",
            "documents",
        ]) {
            db.run(&format!("{empty} {table}")).await;
        }
        db.run("UPDATE accounts SET amount = 0").await;
    }
}
