//! Removing what has outlived its handler's retention.

mod expiry;
mod partitions;
mod pruner;
mod schedule;

use std::collections::BTreeMap;
use std::fmt;

use futures_util::future::BoxFuture;

use self::expiry::Expiring;
use self::pruner::Pruner;
use crate::{Backend, Error, Layout, Store};

impl<DB: Backend> Store<DB> {
    /// Removes the claims that are older than their handler's retention, by the database's clock.
    ///
    /// It covers every scope, and every handler that the database has seen, in this program or
    /// not. It works in short transactions with pauses between them, so handlers keep their pace.
    /// Any number of processes may prune at once, and any may stop midway. Versions, dead letters
    /// and unresolved outbound attempts stay.
    ///
    /// ```
    /// # use idem_runtime::{Backend, Error, Store};
    /// # async fn example(store: Store<impl Backend>) -> Result<(), Error> {
    /// for (handler, claims) in store.prune().await?.claims {
    ///     println!("removed {claims} claims of {handler}");
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn prune(&self) -> Prune<'_, DB> {
        Prune {
            store: self,
            dry_run: false,
            on_progress: Box::new(|_| {}),
        }
    }
}

/// A call of [`Store::prune`]. Await it to run it.
#[must_use = "nothing is pruned until this is awaited"]
pub struct Prune<'a, DB: Backend> {
    store: &'a Store<DB>,
    dry_run: bool,
    on_progress: Box<dyn FnMut(PruneProgress<'_>) + Send + 'a>,
}

impl<'a, DB: Backend> Prune<'a, DB> {
    /// Only reads, and reports what pruning would do.
    pub fn dry_run(self) -> Self {
        Self {
            dry_run: true,
            ..self
        }
    }

    /// Calls `on_progress` after each slice of a table, which takes milliseconds.
    pub fn on_progress(self, on_progress: impl FnMut(PruneProgress<'_>) + Send + 'a) -> Self {
        Self {
            on_progress: Box::new(on_progress),
            ..self
        }
    }
}

impl<'a, DB: Backend> IntoFuture for Prune<'a, DB> {
    type Output = Result<PruneReport, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let layout = self.store.layout().await?;
            let mut pruner = Pruner::new(self);
            let (attempts, claims) = (Expiring::Attempts, Expiring::Claims);
            pruner.sweep(attempts, &attempts.expired::<DB>()).await?;
            match layout {
                Layout::Flat => pruner.sweep(claims, &claims.expired::<DB>()).await?,
                Layout::Partitioned => partitions::prune(&mut pruner).await?,
            }
            Ok(pruner.report)
        })
    }
}

impl<DB: Backend> fmt::Debug for Prune<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prune")
            .field("store", self.store)
            .field("dry_run", &self.dry_run)
            .finish_non_exhaustive()
    }
}

/// What [`Store::prune`] did, or would do in a dry run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PruneReport {
    /// How many claims it removed, for each handler that had any to remove.
    pub claims: BTreeMap<String, u64>,
    /// Likewise for the records of outbound calls that `natural` handlers made and committed.
    pub attempts: BTreeMap<String, u64>,
    /// How many partitions it added.
    pub partitions_added: u32,
    /// How many partitions it dropped.
    pub partitions_dropped: u32,
    /// Whether a long transaction held up the work on partitions. The next prune goes on with it.
    pub postponed: bool,
}

/// How far a [`Prune`] has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PruneProgress<'a> {
    /// The table or partition that it is reading.
    pub table: &'a str,
    /// How much of that it has read, from 0 to 1.
    pub fraction: f64,
    /// How many rows of all tables it has removed so far.
    pub removed: u64,
}
