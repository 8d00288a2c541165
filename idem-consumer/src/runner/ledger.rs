//! The runner's own writes to the store, many to a transaction.
//!
//! None of them is needed for safety. If one fails, a message stays in memory or runs once more.

use std::time::Duration;

use idem_runtime::dead_letters::{Change, Due, Filter};
use idem_runtime::{Backend, Store};
use tokio::time::timeout;
use uuid::Uuid;

use super::job::{Job, Postponement};
use crate::error::describe;

/// How long other instances leave a stored message to the one that took it, unless it asks for more.
pub(super) const LEASE: Duration = Duration::from_secs(30);
/// How many stored messages are taken at a time.
pub(super) const PAGE: u32 = 64;
const LIMIT: Duration = Duration::from_secs(10);
const EXPIRY_PAGE: u32 = 500;

/// What has yet to be written.
pub(super) struct Entries<R> {
    pub postponed: Vec<Postponement<R>>,
    pub changes: Vec<Change>,
    pub cleared_marks: Vec<i64>,
}

impl<R> Default for Entries<R> {
    fn default() -> Self {
        Self {
            postponed: Vec::new(),
            changes: Vec::new(),
            cleared_marks: Vec::new(),
        }
    }
}

impl<R> Entries<R> {
    pub fn is_empty(&self) -> bool {
        self.postponed.is_empty() && self.changes.is_empty() && self.cleared_marks.is_empty()
    }
}

/// One consumer's part of the store.
pub(super) struct Ledger<DB: Backend> {
    pub store: Store<DB>,
    pub consumer: String,
}

impl<DB: Backend> Ledger<DB> {
    /// Returns the postponed jobs, and whether they are now in the store.
    pub async fn write<R>(&self, entries: Entries<R>) -> (Vec<Postponement<R>>, bool) {
        let Entries {
            postponed,
            mut changes,
            cleared_marks,
        } = entries;
        changes.extend(
            postponed
                .iter()
                .map(|each| postpone(&each.job, Uuid::now_v7(), each.wait)),
        );
        let committed = self.change(changes).await;
        self.clear_marks(&cleared_marks).await;
        (postponed, committed)
    }

    pub async fn change(&self, changes: Vec<Change>) -> bool {
        let change = async {
            self.store
                .dead_letters()
                .retries(&self.consumer)?
                .change(changes)
                .await
        };
        attempt("store messages that wait for a retry", change)
            .await
            .is_some()
    }

    pub async fn clear_marks(&self, marks: &[i64]) {
        attempt("clear crash marks", self.store.crash_marks().clear(marks)).await;
    }

    pub async fn take_due(&self) -> Option<Vec<Due>> {
        let take = async {
            self.store
                .dead_letters()
                .retries(&self.consumer)?
                .take(PAGE, LEASE)
                .await
        };
        attempt("look for messages that are due", take).await
    }

    /// Deletes old crash marks, and the dead letters that are past `retention`.
    pub async fn expire(&self, retention: Option<Duration>) {
        attempt("remove old crash marks", self.store.crash_marks().expire()).await;
        let Some(retention) = retention else {
            return;
        };
        let table = self.store.dead_letters();
        let expired = Filter::default()
            .consumer(&self.consumer)
            .older_than(retention)
            .unmarked();
        let remove_page = async || {
            let page = table.find(&expired, EXPIRY_PAGE).await?;
            table
                .remove_where(&expired.clone().ids(page.iter().map(|dead| dead.id)))
                .await
        };
        while let Some(removed @ 1..) = attempt("remove expired dead letters", remove_page()).await
        {
            tracing::warn!(
                removed,
                "removed dead letters that were past their retention"
            );
        }
    }
}

/// What makes a job wait in the store: under `id`, unless it is there already.
pub(super) fn postpone<R>(job: &Job<R>, id: Uuid, wait: Duration) -> Change {
    let (error, attempts) = (job.reason.clone(), job.record.attempts);
    match job.origin.stored() {
        Some(id) => Change::Reschedule {
            id,
            error,
            attempts,
            wait,
        },
        None => Change::Postpone {
            id,
            letter: job.message.to_letter(),
            error,
            attempts,
            wait,
        },
    }
}

/// Makes a call that the consumer can go on without.
pub(super) async fn attempt<T>(
    what: &str,
    call: impl Future<Output = Result<T, idem_runtime::Error>>,
) -> Option<T> {
    let error = match timeout(LIMIT, call).await {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(error)) => describe(&error),
        Err(_) => format!("no answer in {LIMIT:?}"),
    };
    tracing::warn!(error, "cannot {what}");
    None
}
