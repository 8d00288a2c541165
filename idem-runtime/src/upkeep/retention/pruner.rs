//! One prune in progress: its pace through a table, and its tally.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::{PruneProgress, PruneReport};
use crate::tables::handlers;
use crate::tables::sweep::{Counts, Selection};
use crate::{Backend, Result, Store};

/// The kinds of row that expire.
#[derive(Clone, Copy)]
pub(super) enum Expiring {
    Claims,
    Attempts,
    Replies,
}

type OnProgress<'a> = Box<dyn FnMut(PruneProgress<'_>) + Send + 'a>;

pub(super) struct Pruner<'a, DB: Backend> {
    pub(super) store: &'a Store<DB>,
    pub(super) dry_run: bool,
    on_progress: OnProgress<'a>,
    pub(super) report: PruneReport,
    removed: u64,
    names: HashMap<i64, String>,
}

/// How many rows a slice should change. Handlers' commits queue behind the log that it writes.
const CHANGES: u64 = 200;
/// How many rows a slice may read.
const LONGEST_SLICE: u64 = 5_000;
/// The rest after a slice, as a multiple of the time that it took.
const REST: u32 = 2;

/// A place in a walk through some rows.
pub(super) struct Walk<'r> {
    rows: &'r Selection,
    start: u128,
    next: Option<u128>,
    length: u64,
    /// When the last slice began, and how much of the table ends with it.
    last: Option<(Instant, f64)>,
}

impl<'r> Walk<'r> {
    pub(super) fn through(rows: &'r Selection) -> Self {
        Self {
            rows,
            start: 0,
            next: Some(0),
            length: CHANGES,
            last: None,
        }
    }

    /// Sizes the next slice by the number of rows that the last one changed.
    pub(super) fn changed(&mut self, rows: u64) {
        self.length = (self.length * CHANGES / rows.max(CHANGES / 2)).clamp(CHANGES, LONGEST_SLICE);
    }

    /// Goes back to the start of the last slice, which ran into many more rows than it should change.
    fn retry_shorter(&mut self) {
        (self.next, self.length, self.last) = (Some(self.start), CHANGES, None);
    }
}

impl<'a, DB: Backend> Pruner<'a, DB> {
    pub(super) fn new(store: &'a Store<DB>, dry_run: bool, on_progress: OnProgress<'a>) -> Self {
        Self {
            store,
            dry_run,
            on_progress,
            report: PruneReport::default(),
            removed: 0,
            names: HashMap::new(),
        }
    }

    /// Removes rows, a slice at a time.
    pub(super) async fn sweep(&mut self, kind: Expiring, rows: &Selection) -> Result<()> {
        let mut walk = Walk::through(rows);
        while let Some(slice) = self.advance(&mut walk).await? {
            // Most slices have nothing to remove, and finding that out takes no lock.
            let mut counts = slice.count_by_handler(&self.store.db).await?;
            let found = counts.iter().map(|(_, rows)| rows).sum();
            if self.dry_run || found == 0 {
                walk.changed(0);
            } else if found > 4 * CHANGES && walk.length > CHANGES {
                walk.retry_shorter();
                continue;
            } else {
                walk.changed(found);
                counts = slice.remove(&self.store.db).await?;
            }
            self.tally(kind, counts).await?;
        }
        Ok(())
    }

    /// Counts rows, a slice at a time.
    pub(super) async fn count(&mut self, rows: &Selection) -> Result<Counts> {
        let mut totals = HashMap::new();
        let mut walk = Walk::through(rows);
        while let Some(slice) = self.advance(&mut walk).await? {
            for (handler, rows) in slice.count_by_handler(&self.store.db).await? {
                *totals.entry(handler).or_default() += rows;
            }
            walk.changed(0);
        }
        Ok(totals.into_iter().collect())
    }

    /// Reports the last slice as done, and returns the next after a rest in proportion to that
    /// one's time. So pruning slows down when the database does.
    pub(super) async fn advance(&mut self, walk: &mut Walk<'_>) -> Result<Option<Selection>> {
        let mut rest = Duration::ZERO;
        if let Some((began, fraction)) = walk.last {
            rest = began.elapsed() * REST;
            (self.on_progress)(PruneProgress {
                table: &walk.rows.storage,
                fraction,
                removed: self.removed,
            });
        }
        let Some(start) = walk.next else {
            return Ok(None);
        };
        tokio::time::sleep(rest).await;
        let began = Instant::now();
        let slice = walk.rows.slice(&self.store.db, start, walk.length).await?;
        walk.start = start;
        (walk.next, walk.last) = (slice.next, Some((began, slice.fraction)));
        Ok(Some(slice.rows))
    }

    /// Records rows as removed.
    pub(super) async fn tally(&mut self, kind: Expiring, counts: Counts) -> Result<()> {
        for (handler, rows) in counts {
            let name = self.name_of(handler).await?;
            #[cfg(feature = "metrics")]
            if !self.dry_run {
                let metric = match kind {
                    Expiring::Claims => "idem_pruned_claims_total",
                    Expiring::Attempts => "idem_pruned_attempts_total",
                    Expiring::Replies => "idem_pruned_replies_total",
                };
                metrics::counter!(metric, "handler" => name.clone()).increment(rows);
            }
            let totals = match kind {
                Expiring::Claims => &mut self.report.claims,
                Expiring::Attempts => &mut self.report.attempts,
                Expiring::Replies => &mut self.report.replies,
            };
            *totals.entry(name).or_default() += rows;
            self.removed += rows;
        }
        Ok(())
    }

    async fn name_of(&mut self, handler: i64) -> Result<String> {
        if !self.names.contains_key(&handler) {
            let stored = handlers::load(&self.store.db).await?;
            let names = stored.into_iter().map(|known| (known.id, known.name));
            self.names.extend(names);
        }
        let name = self.names.entry(handler);
        Ok(name.or_insert_with(|| handler.to_string()).clone())
    }
}
