//! `idem_attempts`: one row for each run that may have called out and is not yet behind a claim.
//!
//! Each run has its own row, so that one which took no key can remove its record without removing
//! that of a concurrent copy which did.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use uuid::Uuid;

use crate::backend::Sql;
use crate::call::{Guard, Identity};
use crate::handler::Handler;
use crate::lease::Leases;
use crate::{Backend, Error};

/// One run's row.
#[derive(Clone)]
pub(super) struct Entry {
    message: Arc<Identity>,
    run: Uuid,
}

impl Entry {
    pub(super) fn new(message: &Arc<Identity>) -> Self {
        Self {
            message: Arc::clone(message),
            run: Uuid::new_v4(),
        }
    }

    fn on_all_runs(&self, statement: &str) -> Sql {
        let sql = Sql::new(format!("{statement} WHERE claim = ? AND version = ?"));
        sql.bind(self.message.digest)
            .bind(self.message.version.sortable())
    }

    fn on_this_run(&self, statement: &str) -> Sql {
        Sql::new(format!("{statement} WHERE claim = ? AND run = ?"))
            .bind(self.message.digest)
            .bind(self.run)
    }
}

/// The table, whichever database it is in.
pub(super) trait AttemptLog: Send + Sync {
    /// Commits a run's row, and returns the age of the message's oldest one.
    fn record(self: Arc<Self>, entry: Entry) -> BoxFuture<'static, Result<Duration, Error>>;
    /// Removes the rows that a run's end has made needless.
    fn conclude(
        self: Arc<Self>,
        entry: Entry,
        resolved: bool,
        took_a_key: bool,
    ) -> BoxFuture<'static, Result<(), Error>>;
    fn writes_beside_a_transaction(&self) -> bool;
}

impl<DB: Backend> AttemptLog for Leases<DB> {
    fn record(self: Arc<Self>, entry: Entry) -> BoxFuture<'static, Result<Duration, Error>> {
        Box::pin(async move {
            let (message, now) = (&entry.message, DB::NOW_MS);
            let (handler, calls_out) = (
                i64::from(message.registered.id),
                &message.registered.calls_out,
            );
            let mut statements = Vec::new();
            if !calls_out.stored.load(Relaxed) {
                statements.push(
                    Sql::new("UPDATE idem_handlers SET calls_out = 1 WHERE id = ?").bind(handler),
                );
            }
            let insert = Sql::new(format!(
                "INSERT INTO idem_attempts (claim, run, version, handler, label, started_at, settled) \
                 VALUES (?, ?, ?, ?, ?, {now}, 0)"
            ));
            let insert = insert
                .bind(message.digest)
                .bind(entry.run)
                .bind(message.version.sortable());
            statements.push(insert.bind(handler).bind(message.to_string()));
            statements.push(entry.on_all_runs(&format!(
                "SELECT {now} - min(started_at) FROM idem_attempts"
            )));
            let age_ms: i64 = self.write(&statements).await?.row()?.get(0)?;
            calls_out.stored.store(true, Relaxed);
            Ok(Duration::from_millis(age_ms.try_into().unwrap_or(0)))
        })
    }

    fn conclude(
        self: Arc<Self>,
        entry: Entry,
        resolved: bool,
        took_a_key: bool,
    ) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(async move {
            let has_claim = !matches!(entry.message.guard, Guard::None);
            let statement = if resolved && has_claim {
                entry.on_all_runs("DELETE FROM idem_attempts")
            } else if !took_a_key {
                entry.on_this_run("DELETE FROM idem_attempts")
            } else if resolved {
                // With no claim, only these rows keep a late redelivery from calling again.
                entry.on_all_runs("UPDATE idem_attempts SET settled = 1")
            } else {
                return Ok(());
            };
            self.write(&[statement]).await.map(drop)
        })
    }

    fn writes_beside_a_transaction(&self) -> bool {
        !DB::ONE_WRITER && self.pool().options().get_max_connections() > 1
    }
}

/// Whether a handler is known to call out: from its source, or from any process's earlier run.
pub(crate) struct CallsOut {
    known: AtomicBool,
    stored: AtomicBool,
    asked_at: Mutex<Instant>,
}

impl CallsOut {
    pub(crate) fn new(stored: bool) -> Self {
        Self {
            known: stored.into(),
            stored: stored.into(),
            asked_at: Mutex::new(Instant::now()),
        }
    }

    /// An answer stays good for part of the window: whatever another process began since then is
    /// not late yet.
    pub(crate) fn surely_not(&self, handler: &Handler) -> bool {
        let asked_at = *self.asked_at.lock().unwrap_or_else(PoisonError::into_inner);
        !self.known.load(Relaxed) && asked_at.elapsed() < handler.outbound_window() / 4
    }

    pub(super) fn discovered(&self) {
        self.known.store(true, Relaxed);
    }

    pub(super) async fn check<DB: Backend>(
        &self,
        message: &Identity,
        leases: &Leases<DB>,
    ) -> Result<bool, Error> {
        if !self.known.load(Relaxed) && !self.surely_not(message.handler) {
            let asked_at = Instant::now();
            let ask = Sql::new("SELECT 1 FROM idem_handlers WHERE id = ? AND calls_out = 1");
            if !leases
                .read(ask.bind(i64::from(message.registered.id)))
                .await?
                .rows
                .is_empty()
            {
                self.discovered();
            }
            *self.asked_at.lock().unwrap_or_else(PoisonError::into_inner) = asked_at;
        }
        Ok(self.known.load(Relaxed))
    }
}
