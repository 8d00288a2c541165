//! One run of an outermost handler, and the outbound keys that it has taken.
//!
//! A provider remembers a key for a limited time. If a run calls out and then fails, and the
//! message returns after that time, the same key would charge again. So a run is written down
//! before it calls out, and a key is refused once the message's oldest run is too old.
//!
//! A nested handler's keys derive from its own message, which may return under any caller or none,
//! so that message has a record too.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use uuid::Uuid;

use super::late;
use crate::db::{Connection, Database, Sql, in_background};
use crate::identity::Digest;
use crate::store::{Message, Observer};
use crate::tables::{attempts, handlers};
use crate::{Backend, Error, ErrorKind, Result, Store};

/// What a key was taken for.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "reqwest"), allow(dead_code))]
pub(crate) enum Use {
    /// A call that succeeded, or whose fate idem cannot see. The step cannot be taken again.
    Spent,
    /// A request in flight, by the hash of its content.
    Sending([u8; 32]),
    /// A request that failed, and may be sent again unchanged.
    Failed([u8; 32]),
}

pub(crate) struct Attempt {
    message: Arc<Message>,
    log: Arc<dyn Log>,
    observer: Option<Arc<dyn Observer>>,
    /// Whether the run shares a group's transaction, where no call may be made.
    grouped: bool,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// By digest and version. Empty while no handler in the run is known to call out.
    records: HashMap<(Digest, Vec<u8>), Record>,
    keys: HashMap<String, Use>,
    refused_a_key: bool,
    closed: bool,
}

/// When a message's oldest run was how old.
type Age = (Instant, Duration);
type Written = Shared<BoxFuture<'static, Result<Age>>>;

/// One message's row in one run.
#[derive(Clone)]
struct Record {
    message: Arc<Message>,
    run: Uuid,
    started: Instant,
    /// Read without writing, for a nested message.
    age: Option<Age>,
    written: Option<Written>,
    took_a_key: bool,
}

impl Record {
    fn is_older_than(&self, window: Duration) -> bool {
        let written = self.written.as_ref().and_then(Shared::peek);
        let mut ages = self.age.iter().chain(written.into_iter().flatten());
        ages.any(|(then, age)| *age + then.elapsed() >= window)
    }

    /// Commits the row when awaited, unless that has begun already.
    fn write(&mut self, log: &Arc<dyn Log>) -> Written {
        self.message.state.calls_out.store(true, Relaxed);
        let written = self.written.take();
        let written = written.unwrap_or_else(|| Arc::clone(log).record(self.clone()).shared());
        self.written.insert(written).clone()
    }

    /// Has the row committed on another connection, as soon as the database lets it.
    fn write_beside(&mut self, log: &Arc<dyn Log>) {
        if self.written.is_none() {
            in_background(self.write(log).map(drop));
        }
    }
}

impl Progress {
    fn record_of(&mut self, message: &Arc<Message>) -> &mut Record {
        let id = (message.digest, message.version.sortable());
        self.records.entry(id).or_insert_with(|| Record {
            message: Arc::clone(message),
            run: Uuid::new_v4(),
            started: Instant::now(),
            age: None,
            written: None,
            took_a_key: false,
        })
    }
}

impl Attempt {
    /// Notes that `taker`, this run's message or one nested in it, takes `key`, for which the
    /// provider will see `sent`. False if the key is in use.
    pub(crate) fn take(
        &self,
        key: &str,
        sent: &str,
        purpose: Use,
        taker: &Arc<Message>,
    ) -> Result<bool> {
        let mut progress = self.progress.lock();
        if progress.closed {
            let name = taker.handler.name;
            let message = format!(
                "an outbound key was asked for after `{name}` returned; await the call in its body"
            );
            return Err(Error::new(ErrorKind::Misuse, message));
        }
        if self.grouped {
            progress.refused_a_key = true;
            self.message.state.calls_out.store(true, Relaxed);
            let message = "a handler that calls out runs again outside its group";
            return Err(Error::new(ErrorKind::Busy, message));
        }

        // The outermost record counts too: a killed run may not have written a nested one.
        let mut concerned = vec![&self.message, taker];
        concerned.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let window = taker.handler.outbound_window();
        let mut overdue = concerned.clone();
        overdue.retain(|message| progress.record_of(message).is_older_than(window));
        if !overdue.is_empty() {
            return Err(late::refusal(taker, sent, &overdue));
        }

        for message in concerned {
            let record = progress.record_of(message);
            record.took_a_key = true;
            record.write_beside(&self.log);
        }
        let free = match (progress.keys.get(key), purpose) {
            (Some(&Use::Failed(before)), Use::Sending(now)) => before == now,
            (earlier, _) => earlier.is_none(),
        };
        if free {
            progress.keys.insert(key.to_owned(), purpose);
        }
        Ok(free)
    }

    #[cfg(feature = "reqwest")]
    pub(crate) fn update(&self, key: String, purpose: Use) {
        self.progress.lock().keys.insert(key, purpose);
    }

    /// Before the body of a nested handler that calls out, learns when its message was first tried.
    pub(super) async fn admit_nested<DB: Backend>(
        &self,
        message: &Arc<Message>,
        connection: &mut Connection<DB>,
    ) -> Result<()> {
        if self.grouped {
            return Ok(());
        }
        if message.may_call_out() {
            let found = connection
                .run(handlers::find_calling_out(message.handler))
                .await?;
            message.state.asked(!found.rows.is_empty());
        }
        if !message.calls_out() {
            return Ok(());
        }
        let asked_at = Instant::now();
        let age = attempts::read_age(&connection.run(attempts::age::<DB>(message)).await?)?;
        self.progress.lock().record_of(message).age = Some((asked_at, age));
        self.progress
            .lock()
            .record_of(&self.message)
            .write_beside(&self.log);
        self.recorded().await
    }

    /// Gives a record that is on its way the chance to commit before the call is made. The wait is
    /// limited, because the run itself may hold the connection that the record needs.
    pub(crate) async fn recorded(&self) -> Result<()> {
        if !self.log.writes_beside_a_transaction() {
            return Ok(());
        }
        let written = self
            .progress
            .lock()
            .record_of(&self.message)
            .write(&self.log);
        match tokio::time::timeout(Duration::from_secs(1), written).await {
            Ok(written) => written.map(drop),
            Err(_) => Ok(()),
        }
    }

    pub(crate) fn show_key(&self, key: &str, origin: fmt::Arguments<'_>) {
        if let Some(observer) = &self.observer {
            observer.took_key(&self.message, key, origin);
        }
    }

    pub(super) fn was_refused_a_key(&self) -> bool {
        self.progress.lock().refused_a_key
    }

    /// Ends the run, and returns what is left to do in the log.
    fn close(&self, resolved: bool) -> Option<impl Future<Output = ()> + use<>> {
        let mut progress = self.progress.lock();
        progress.closed = true;
        let records: Vec<_> = progress.records.drain().map(|(_, record)| record).collect();
        (!records.is_empty()).then(|| conclude(Arc::clone(&self.log), records, resolved))
    }
}

/// Leaves the rows that are still needed after a run, and removes the rest. `resolved` says that
/// its outermost message has committed, in this run or an earlier one.
async fn conclude(log: Arc<dyn Log>, records: Vec<Record>, resolved: bool) {
    // The message's own fate is settled, so a failure here must not change it.
    let warn =
        |error: Error| tracing::warn!(%error, "could not update the record of an outbound attempt");
    let mut statements = Vec::new();
    for mut record in records {
        let written = match record.written.take() {
            Some(written) => written.await.is_ok(),
            None => false,
        };
        if record.took_a_key && !written {
            // It may have timed out behind the run's own transaction.
            let _ = Arc::clone(&log).record(record.clone()).await.map_err(warn);
        }
        if (resolved || written) && !record.took_a_key {
            statements.push(attempts::delete_run(&record.message, record.run));
        }
        if resolved {
            statements.extend(attempts::resolve(&record.message, record.took_a_key));
        }
    }
    if !statements.is_empty() {
        log.commit(statements).await.unwrap_or_else(warn);
    }
}

/// The run's own hold on its attempt. Dropping it ends the run as a failure.
pub(crate) struct OpenAttempt(Arc<Attempt>);

impl OpenAttempt {
    /// If the handler is known to call out, commits its record before its transaction begins.
    pub(super) async fn record<DB: Backend>(
        store: &Store<DB>,
        message: &Arc<Message>,
        grouped: bool,
    ) -> Result<Self> {
        let attempt = Self(Arc::new(Attempt {
            message: Arc::clone(message),
            log: store.db.clone(),
            observer: store.observer.clone(),
            grouped,
            progress: Mutex::default(),
        }));
        if !grouped && message.may_call_out() {
            let found = store
                .db
                .read(handlers::find_calling_out(message.handler))
                .await?;
            message.state.asked(!found.rows.is_empty());
        }
        if !grouped && message.calls_out() {
            let written = attempt
                .0
                .progress
                .lock()
                .record_of(message)
                .write(&attempt.0.log);
            written.await?;
        }
        Ok(attempt)
    }

    pub(super) fn shared(&self) -> Arc<Attempt> {
        Arc::clone(&self.0)
    }

    /// Ends the run of a message that has now committed, in this run or an earlier one.
    pub(crate) async fn resolve(self) {
        if let Some(conclude) = self.0.close(true) {
            conclude.await;
        }
    }
}

impl Drop for OpenAttempt {
    fn drop(&mut self) {
        if let Some(conclude) = self.0.close(false) {
            in_background(conclude);
        }
    }
}

/// The table, whichever database it is in.
trait Log: Send + Sync {
    /// Commits a run's row, and returns the age of the message's oldest one.
    fn record(self: Arc<Self>, record: Record) -> BoxFuture<'static, Result<Age>>;
    fn commit(self: Arc<Self>, statements: Vec<Sql>) -> BoxFuture<'static, Result<()>>;
    fn writes_beside_a_transaction(&self) -> bool;
}

impl<DB: Backend> Log for Database<DB> {
    fn record(self: Arc<Self>, record: Record) -> BoxFuture<'static, Result<Age>> {
        Box::pin(async move {
            let (message, mut statements) = (&record.message, Vec::new());
            if !message.state.calls_out_is_stored.load(Relaxed) {
                statements.push(handlers::mark_calling_out(message.handler));
            }
            statements.push(attempts::insert::<DB>(
                message,
                record.run,
                record.started.elapsed(),
            ));
            statements.push(attempts::age::<DB>(message));
            let asked_at = Instant::now();
            let age = attempts::read_age(&self.write(&statements).await?)?;
            message.state.calls_out_is_stored.store(true, Relaxed);
            Ok((asked_at, age))
        })
    }

    fn commit(self: Arc<Self>, statements: Vec<Sql>) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move { self.write(&statements).await.map(drop) })
    }

    fn writes_beside_a_transaction(&self) -> bool {
        !DB::ONE_WRITER && self.pool.options().get_max_connections() > 1
    }
}
