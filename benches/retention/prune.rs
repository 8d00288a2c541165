//! How fast pruning removes claims, and what it does to the handlers beside it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use idem_runtime::{Layout, Store};
use idem_support::sql::TestBackend;
use uuid::Uuid;

use crate::Options;
use crate::fixture::{DAY, Fixture, RETENTION_DAYS, handle};

const WORKERS: u32 = 4;
const MESSAGES_A_SECOND: u32 = 1000;
const IDLE: Duration = Duration::from_secs(4);

pub async fn run<DB: TestBackend>(options: &Options) -> Result<()> {
    let fixture = Fixture::<DB>::new(Layout::Flat).await;
    let (db, store) = (&fixture.db, &fixture.store);
    handle(store, Uuid::new_v4()).await?;
    let now = db.int("SELECT claimed_at FROM idem_claims").await;
    let (oldest, daily) = (
        now - RETENTION_DAYS * DAY + DAY / 2,
        i64::from(options.claims) / RETENTION_DAYS,
    );
    let claimed_at = format!("{oldest} + (seq - seq % {daily}) / {daily} * {DAY}");
    fixture.fill(options.claims, &claimed_at).await;
    fixture.settle().await;
    options.filled();

    println!(
        "\n{}, {} claims, {MESSAGES_A_SECOND} messages a second",
        DB::NAME,
        options.claims
    );
    println!(
        "| Expired | Removed | Seconds | A second | Idle p99 | Pruning p99 | Ratio | Slowest |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let rest = || tokio::time::sleep(IDLE);
    under_load(store, tokio::time::sleep(IDLE / 4)).await?;
    let mut days_left = RETENTION_DAYS;
    for days in [1, 7] {
        days_left -= days;
        let retention = days_left * DAY;
        db.run(&format!(
            "UPDATE idem_handlers SET retention_secs = {retention}; DELETE FROM idem_retentions"
        ))
        .await;

        let ((), idle) = under_load(store, rest()).await?;
        let began = Instant::now();
        let (report, busy) = under_load(store, store.prune().into_future()).await?;
        let (removed, seconds) = (
            u32::try_from(report?.claims["bench"])?,
            began.elapsed().as_secs_f64(),
        );
        println!(
            "| {days} of {RETENTION_DAYS} days | {removed} | {seconds:.1} | {:.0} | {:.2?} | {:.2?} | {:.2} | {:.0?} |",
            f64::from(removed) / seconds,
            p99(&idle),
            p99(&busy),
            p99(&busy).div_duration_f64(p99(&idle)),
            busy[busy.len() - 1],
        );
    }
    fixture.remove().await;
    Ok(())
}

/// Handles new messages at a steady rate until `work` ends, and returns their sorted latencies.
async fn under_load<DB: TestBackend, T>(
    store: &Store<DB>,
    work: impl Future<Output = T>,
) -> Result<(T, Vec<Duration>)> {
    let done = Cell::new(false);
    let worker = async |number| {
        let gap = Duration::from_secs(1) / MESSAGES_A_SECOND;
        let start = tokio::time::Instant::now() + gap * number;
        let mut turns = tokio::time::interval_at(start, gap * WORKERS);
        let mut latencies = Vec::new();
        while !done.get() {
            turns.tick().await;
            let began = Instant::now();
            handle(store, Uuid::new_v4()).await?;
            latencies.push(began.elapsed());
        }
        anyhow::Ok(latencies)
    };
    let work = async {
        let output = work.await;
        done.set(true);
        output
    };
    let (output, latencies) = tokio::join!(work, try_join_all((0..WORKERS).map(worker)));
    let mut latencies = latencies?.concat();
    latencies.sort();
    Ok((output, latencies))
}

fn p99(sorted: &[Duration]) -> Duration {
    sorted[sorted.len() * 99 / 100]
}
