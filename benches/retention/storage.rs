//! The storage that claims settle at, with one prune a day.

use anyhow::Result;
use idem_runtime::Layout;
use idem_support::database::TestDb;
use idem_support::sql::{Dialect, TestBackend};

use crate::Options;
use crate::fixture::{DAY, Fixture, RETENTION_DAYS};

pub async fn run<DB: TestBackend>(options: &Options, layout: Layout) -> Result<()> {
    let fixture = Fixture::<DB>::new(layout).await;
    let (db, store) = (&fixture.db, &fixture.store);
    let mut autovacuum = Autovacuum::replace(db).await;
    println!("\n{}, {layout:?}, {} claims a day", DB::NAME, options.daily);
    println!("| Days | Most claims | Most MB | Most bytes a claim |\n|---|---|---|---|");

    let (mut sizes, stretch) = (Vec::new(), options.days / 5);
    for day in 1..=options.days {
        fixture
            .fill(options.daily, &(day * DAY - DAY / 2).to_string())
            .await;
        if DB::DIALECT == Dialect::Postgres {
            db.set_claim_clock(day * DAY + day).await;
        } else {
            // These clocks cannot be set, so the retention shrinks by a day instead.
            let now = std::time::UNIX_EPOCH.elapsed()?.as_secs().cast_signed() - 1_735_689_600;
            let retention = now - (day - RETENTION_DAYS) * DAY;
            db.run(&format!(
                "UPDATE idem_handlers SET retention_secs = {retention}; DELETE FROM idem_retentions"
            ))
            .await;
        }
        let removed = store.prune().await?.claims.into_values().sum::<u64>();
        let claims = db.int("SELECT count(*) FROM idem_claims").await;
        if let Some(autovacuum) = &mut autovacuum {
            autovacuum.consider(db, removed.try_into()?, claims).await;
        }
        sizes.push((claims, bytes(db, "idem_claims").await));

        if day % stretch == 0 {
            let most = |figure: fn(&(i64, i64)) -> i64| sizes.iter().map(figure).max().unwrap_or(0);
            let tenths = most(|(claims, bytes)| bytes * 10 / claims);
            println!(
                "| {} to {day} | {} | {} | {}.{} |",
                day - stretch + 1,
                most(|size| size.0),
                most(|size| size.1) / 1_000_000,
                tenths / 10,
                tenths % 10
            );
            sizes.clear();
        }
    }
    fixture.remove().await;
    Ok(())
}

/// A table and its index, free space included.
pub async fn bytes<DB: TestBackend>(db: &TestDb<DB>, table: &str) -> i64 {
    if DB::DIALECT == Dialect::MySql {
        db.run(&format!("ANALYZE TABLE {table}")).await;
    }
    db.int(&match DB::DIALECT {
        Dialect::Postgres => format!(
            "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relname ~ '^{table}' AND relkind = 'r'"
        ),
        Dialect::MySql => format!(
            "SELECT data_length + data_free FROM information_schema.tables \
             WHERE table_schema = database() AND table_name = '{table}'"
        ),
        Dialect::Sqlite => "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size".to_owned(),
    })
    .await
}

/// Vacuums the flat table on the days when autovacuum would, since days pass too fast for that.
struct Autovacuum {
    dead: i64,
    /// The table's `autovacuum_vacuum_scale_factor`, or else the server's, in thousandths.
    scale: i64,
}

impl Autovacuum {
    async fn replace<DB: TestBackend>(db: &TestDb<DB>) -> Option<Self> {
        if DB::DIALECT != Dialect::Postgres || db.layout() != Layout::Flat {
            return None;
        }
        db.run("ALTER TABLE idem_claims SET (autovacuum_enabled = off)")
            .await;
        let scale = "SELECT (1000 * coalesce(max(option_value), current_setting('autovacuum_vacuum_scale_factor'))::float)::int \
             FROM pg_class, pg_options_to_table(reloptions) \
             WHERE relname = 'idem_claims' AND option_name = 'autovacuum_vacuum_scale_factor'";
        let scale = db.int(scale).await;
        Some(Self { dead: 0, scale })
    }

    async fn consider<DB: TestBackend>(&mut self, db: &TestDb<DB>, removed: i64, live: i64) {
        self.dead += removed;
        if self.dead > 50 + live * self.scale / 1000 {
            db.run("VACUUM idem_claims").await;
            self.dead = 0;
        }
    }
}
