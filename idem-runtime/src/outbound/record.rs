//! One message's record in one run, from before its row is written until the run ends.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use super::attempt_log::{Age, AttemptLog, Entry};
use crate::Error;
use crate::call::Identity;
use crate::lease::in_background;

type Written = Shared<BoxFuture<'static, Result<Age, Error>>>;

pub(super) struct Record {
    entry: Entry,
    /// Read without writing, for a nested message.
    age: Option<Age>,
    written: Option<Written>,
    took_a_key: bool,
}

impl Record {
    pub(super) fn new(message: &Arc<Identity>) -> Self {
        Self {
            entry: Entry::new(message),
            age: None,
            written: None,
            took_a_key: false,
        }
    }

    pub(super) fn learn(&mut self, age: Age) {
        self.age = Some(age);
    }

    pub(super) fn is_older_than(&self, window: Duration) -> bool {
        let written = self.written.as_ref().and_then(Shared::peek);
        let mut ages = self.age.iter().chain(written.into_iter().flatten());
        ages.any(|age| age.now() >= window)
    }

    /// Commits the row when awaited, unless that has begun already.
    pub(super) fn write(&mut self, log: &Arc<dyn AttemptLog>) -> Written {
        self.entry.message.registered.calls_out.discovered();
        let begin = || Arc::clone(log).record(self.entry.clone()).shared();
        self.written.get_or_insert_with(begin).clone()
    }

    /// Has the row committed on another connection, as soon as the database lets it.
    pub(super) fn write_beside(&mut self, log: &Arc<dyn AttemptLog>) {
        if self.written.is_none() {
            in_background(self.write(log).map(drop));
        }
    }

    pub(super) fn take_key(&mut self, log: &Arc<dyn AttemptLog>) {
        self.took_a_key = true;
        self.write_beside(log);
    }
}

/// Leaves the rows that are still needed after a run, and removes the rest. `resolved` says that
/// its outermost message has committed, in this run or an earlier one.
pub(super) async fn conclude(log: Arc<dyn AttemptLog>, records: Vec<Record>, resolved: bool) {
    let mut statements = Vec::new();
    for record in records {
        let written = match record.written {
            Some(written) => written.await.is_ok(),
            None => false,
        };
        if record.took_a_key && !written {
            // It may have timed out behind the run's own transaction.
            warn_if_failed(Arc::clone(&log).record(record.entry.clone()).await);
        }
        if resolved || written {
            statements.extend(record.entry.conclusions(resolved, record.took_a_key));
        }
    }
    if !statements.is_empty() {
        warn_if_failed(log.commit(statements).await);
    }
}

/// The message's own fate is settled, so a failure here must not change it.
fn warn_if_failed<T>(written: Result<T, Error>) {
    if let Err(error) = written {
        tracing::warn!(%error, "could not update the record of an outbound attempt");
    }
}
