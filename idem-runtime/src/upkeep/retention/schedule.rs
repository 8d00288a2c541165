//! Pruning in the background.

use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::{Backend, Store};

/// The first prune comes this soon, so that a process which never lives for a period still prunes.
const FIRST_WITHIN: Duration = Duration::from_mins(1);

impl<DB: Backend> Store<DB> {
    /// Starts a task that [prunes](Self::prune) within a minute, and then a `period` after each
    /// prune has ended. Every node of a service may run one.
    ///
    /// The task logs a failure and tries again at its next turn. It ends when the pool is closed or
    /// the handle is aborted, not when the handle is dropped.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # fn example(store: idem_runtime::Store<impl idem_runtime::Backend>) {
    /// store.prune_every(Duration::from_hours(6));
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    #[allow(
        clippy::must_use_candidate,
        reason = "the task runs without its handle"
    )]
    pub fn prune_every(&self, period: Duration) -> JoinHandle<()> {
        let (store, mut closed) = (self.clone(), self.pool().close_event());
        let forever = async move {
            // Nodes that start together should not all read the table together.
            sleep(period.min(FIRST_WITHIN).mul_f64(fastrand::f64())).await;
            loop {
                prune_and_log(&store).await;
                sleep(period).await;
            }
        };
        tokio::spawn(async move {
            let _: Result<(), _> = closed.do_until(forever).await;
        })
    }
}

async fn prune_and_log<DB: Backend>(store: &Store<DB>) {
    let outcome = match store.prune().await {
        Ok(report) if report.postponed => {
            tracing::warn!("a long transaction is holding up work on the claims' partitions");
            "postponed"
        }
        Ok(report) => {
            tracing::info!(claims = report.claims.values().sum::<u64>(), "pruned");
            "done"
        }
        Err(error) => {
            tracing::warn!(%error, "could not prune; trying again at the next turn");
            "error"
        }
    };
    #[cfg(feature = "metrics")]
    metrics::counter!("idem_scheduled_prunes_total", "outcome" => outcome).increment(1);
    #[cfg(not(feature = "metrics"))]
    let _ = outcome;
}
