//! `idem_attempts`: one row for each run that may have called out and is not yet behind a claim.
//!
//! Each run has its own row, so that one which took no key can remove its record without removing
//! that of a concurrent copy which did.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use uuid::Uuid;

use crate::backend::{Reply, Session, Sql};
use crate::call::{Guard, Identity};
use crate::handler::Handler;
use crate::lease::Leases;
use crate::{Backend, Error};

/// One run's row.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) message: Arc<Identity>,
    run: Uuid,
    started: Instant,
}

impl Entry {
    pub(super) fn new(message: &Arc<Identity>) -> Self {
        Self {
            message: Arc::clone(message),
            run: Uuid::new_v4(),
            started: Instant::now(),
        }
    }

    /// What the end of the run makes needless.
    pub(super) fn conclusions(&self, resolved: bool, took_a_key: bool) -> Vec<Sql> {
        let mut statements = Vec::new();
        if !took_a_key {
            let delete = Sql::new("DELETE FROM idem_attempts WHERE claim = ? AND run = ?");
            statements.push(delete.bind(self.message.digest).bind(self.run));
        }
        // The guard's row is looked for, because a nested handler can fail in a run that commits.
        let delete_behind = |guard: &str| {
            let delete = format!("DELETE FROM idem_attempts WHERE {ALL_RUNS} AND EXISTS ({guard})");
            on_all_runs(delete, &self.message)
        };
        statements.extend(match &self.message.guard {
            _ if !resolved => None,
            Guard::Claim(claim) => {
                Some(delete_behind("SELECT 1 FROM idem_claims WHERE digest = ?").bind(claim.digest))
            }
            Guard::Advance(advance) => Some(
                delete_behind(
                    "SELECT 1 FROM idem_versions v WHERE v.entity = ? AND v.version >= ?",
                )
                .bind(advance.entity)
                .bind(advance.version.clone()),
            ),
            // With no claim, only these rows keep a late redelivery from calling again.
            Guard::None => took_a_key.then(|| {
                let settle = format!("UPDATE idem_attempts SET settled = 1 WHERE {ALL_RUNS}");
                on_all_runs(settle, &self.message)
            }),
        });
        statements
    }
}

const ALL_RUNS: &str = "claim = ? AND version = ?";

fn on_all_runs(statement: String, message: &Identity) -> Sql {
    Sql::new(statement)
        .bind(message.digest)
        .bind(message.version.sortable())
}

/// The age of a message's oldest run, which goes on growing after it was read.
#[derive(Clone, Copy)]
pub(super) struct Age {
    was: Duration,
    at: Instant,
}

impl Age {
    fn query<DB: Backend>(message: &Identity) -> Sql {
        let now = DB::NOW_MS;
        let select = format!("SELECT {now} - min(started_at) FROM idem_attempts WHERE {ALL_RUNS}");
        on_all_runs(select, message)
    }

    fn read<DB: Backend>(reply: &Reply<DB>, at: Instant) -> Result<Self, Error> {
        let age_ms: i64 = reply.row()?.optional(0)?.unwrap_or(0);
        let was = Duration::from_millis(age_ms.try_into().unwrap_or(0));
        Ok(Self { was, at })
    }

    pub(super) fn now(self) -> Duration {
        self.was + self.at.elapsed()
    }
}

/// Reads a message's age inside a transaction, for a run that holds its connection already.
pub(super) async fn age<DB: Backend>(
    message: &Identity,
    session: &mut Session<DB>,
) -> Result<Age, Error> {
    let asked_at = Instant::now();
    Age::read(&session.run(Age::query::<DB>(message)).await?, asked_at)
}

/// The table, whichever database it is in.
pub(super) trait AttemptLog: Send + Sync {
    /// Commits a run's row, and returns the age of the message's oldest one.
    fn record(self: Arc<Self>, entry: Entry) -> BoxFuture<'static, Result<Age, Error>>;
    fn commit(self: Arc<Self>, statements: Vec<Sql>) -> BoxFuture<'static, Result<(), Error>>;
    fn writes_beside_a_transaction(&self) -> bool;
}

impl<DB: Backend> AttemptLog for Leases<DB> {
    fn record(self: Arc<Self>, entry: Entry) -> BoxFuture<'static, Result<Age, Error>> {
        Box::pin(async move {
            let message = &entry.message;
            let handler = i64::from(message.registered.id);
            let calls_out = &message.registered.calls_out;
            let mut statements = Vec::new();
            if !calls_out.stored.load(Relaxed) {
                statements.push(
                    Sql::new("UPDATE idem_handlers SET calls_out = 1 WHERE id = ?").bind(handler),
                );
            }
            let insert = format!(
                "INSERT INTO idem_attempts (claim, version, run, handler, label, started_at, settled) \
                 VALUES (?, ?, ?, ?, ?, {} - ?, 0)",
                DB::NOW_MS
            );
            // The row's time is the run's, even if it is only written at a second try.
            let late_ms = i64::try_from(entry.started.elapsed().as_millis()).unwrap_or(0);
            let insert = on_all_runs(insert, message).bind(entry.run).bind(handler);
            statements.push(insert.bind(message.to_string()).bind(late_ms));
            statements.push(Age::query::<DB>(message));
            let asked_at = Instant::now();
            let age = Age::read(&self.write(&statements).await?, asked_at)?;
            calls_out.stored.store(true, Relaxed);
            Ok(age)
        })
    }

    fn commit(self: Arc<Self>, statements: Vec<Sql>) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(async move { self.write(&statements).await.map(drop) })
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

    pub(super) fn is_known(&self) -> bool {
        self.known.load(Relaxed)
    }

    /// What to ask the database, if another process may have found out since it was last asked.
    pub(super) fn question(&self, message: &Identity) -> Option<Sql> {
        (!self.is_known() && !self.surely_not(message.handler)).then(|| {
            Sql::new("SELECT 1 FROM idem_handlers WHERE id = ? AND calls_out = 1")
                .bind(i64::from(message.registered.id))
        })
    }

    pub(super) fn answer<DB: Backend>(&self, reply: &Reply<DB>) {
        if !reply.rows.is_empty() {
            self.discovered();
        }
        *self.asked_at.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }
}
