//! One prune, from its options to its report.

use std::fmt;

use futures_util::future::BoxFuture;

use super::pruner::{Expiring, Pruner};
use super::{PruneProgress, PruneReport, partitions};
use crate::tables::{attempts, claims, replies};
use crate::upkeep::replies::are_in_reach;
use crate::{Backend, Layout, Result, Store};

impl<DB: Backend> Store<DB> {
    /// Removes the claims that are older than their handler's retention, by the database's clock,
    /// and the replies that are past their `replay` time or have no claim.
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
    type Output = Result<PruneReport>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let layout = self.store.layout().await?;
            let mut pruner = Pruner::new(self.store, self.dry_run, self.on_progress);
            pruner
                .sweep(Expiring::Attempts, &attempts::expired::<DB>())
                .await?;
            if are_in_reach(self.store).await? {
                pruner
                    .sweep(Expiring::Replies, &replies::expired::<DB>())
                    .await?;
            }
            match layout {
                Layout::Flat => {
                    pruner
                        .sweep(Expiring::Claims, &claims::expired::<DB>())
                        .await?;
                }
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
