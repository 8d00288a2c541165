//! Handlers' throughput on the partitioned layout against the flat one, with the same claims.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use idem_runtime::{Layout, Outcome, Store};
use sqlx::Postgres;
use uuid::Uuid;

use crate::Options;
use crate::fixture::{DAY, Fixture, RETENTION_DAYS, handle};

const WORKERS: usize = 8;
const ROUNDS: usize = 5;
const RUN: Duration = Duration::from_secs(1);
const CLAIMS_A_PARTITION: u32 = 250_000;

pub async fn run(options: &Options) -> Result<()> {
    let (flat, partitioned) = (
        filled(Layout::Flat).await?,
        filled(Layout::Partitioned).await?,
    );
    let partitions = partitioned
        .db
        .int("SELECT count(*) FROM idem_partitions")
        .await;
    options.filled();

    println!(
        "\n{partitions} partitions of {CLAIMS_A_PARTITION} claims, {WORKERS} workers, median of {ROUNDS}"
    );
    println!("| Keys a call | Flat, a second | Partitioned, a second | Cost |\n|---|---|---|---|");
    for keys in [1, 64] {
        let mut rates = [Vec::new(), Vec::new()];
        for round in 0..=ROUNDS {
            for (rates, fixture) in rates.iter_mut().zip([&flat, &partitioned]) {
                let rate = rate(&fixture.store, keys).await?;
                // The first round warms up.
                rates.extend((round > 0).then_some(rate));
            }
        }
        let [flat, partitioned] = rates.map(|mut rates| {
            rates.sort_by(f64::total_cmp);
            rates[ROUNDS / 2]
        });
        println!(
            "| {keys} | {flat:.0} | {partitioned:.0} | {:.2} |",
            flat / partitioned
        );
    }
    flat.remove().await;
    partitioned.remove().await;
    Ok(())
}

/// Lives through one retention, so that as many partitions are live as ever will be.
async fn filled(layout: Layout) -> Result<Fixture<Postgres>> {
    let fixture = Fixture::new(layout).await;
    for day in (0..=RETENTION_DAYS).step_by(5) {
        fixture.db.set_claim_clock(day * DAY).await;
        if layout == Layout::Partitioned {
            fixture.store.prune().await?;
        }
        fixture.fill(CLAIMS_A_PARTITION, "idem_clock()").await;
    }
    fixture.settle().await;
    Ok(fixture)
}

/// New messages a second, each with one insert as its effect.
async fn rate(store: &Store<Postgres>, keys: u32) -> Result<f64> {
    let began = Instant::now();
    let worker = async |store: Store<Postgres>| {
        let mut handled = 0;
        while began.elapsed() < RUN {
            let ids: Vec<_> = (0..keys).map(|_| Uuid::new_v4()).collect();
            let outcomes = match ids[..] {
                [id] => vec![handle(&store, id).await],
                _ => store.batch(ids, handle).await,
            };
            for outcome in outcomes {
                ensure!(outcome? == Outcome::Applied(()));
            }
            handled += keys;
        }
        Ok(handled)
    };
    let handled = try_join_all((0..WORKERS).map(|_| worker(store.clone()))).await?;
    Ok(f64::from(handled.iter().sum::<u32>()) / began.elapsed().as_secs_f64())
}
