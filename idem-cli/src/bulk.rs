//! Changing many rows, a page at a time and no faster than asked.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{MissedTickBehavior, interval};

use crate::args::Pace;
use crate::console::progress;
use crate::text;

const LARGEST_PAGE: u32 = 500;

/// Calls `change` with the size of each page until `total` rows are covered, or it returns `None`.
/// Returns the sum of what it returned, which is how many rows it changed.
pub async fn run(
    doing: &'static str,
    total: u64,
    Pace { rate, .. }: Pace,
    mut change: impl AsyncFnMut(u32) -> Result<Option<u64>>,
) -> Result<u64> {
    // Ten pages a second keep a limited rate smooth.
    let page = rate.map_or(LARGEST_PAGE, |rate| {
        (rate.get() / 10).clamp(1, LARGEST_PAGE)
    });
    let mut ticks = rate.map(|rate| {
        let mut ticks = interval(Duration::from_secs(page.into()) / rate.get());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks
    });
    let bar = progress(doing, Some(total));
    let (mut left, mut changed) = (total, 0);
    while left > 0 {
        if let Some(ticks) = &mut ticks {
            ticks.tick().await;
        }
        let size = page.min(left.try_into().unwrap_or(page));
        let so_far = || {
            format!(
                "stopped after {} of {}",
                text::number(changed),
                text::number(total)
            )
        };
        let Some(count) = change(size).await.with_context(so_far)? else {
            break;
        };
        changed += count;
        left -= u64::from(size);
        bar.inc(size.into());
    }
    Ok(changed)
}
