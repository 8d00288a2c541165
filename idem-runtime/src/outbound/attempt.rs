//! One run of an outermost handler, and the outbound keys that it has taken.
//!
//! A provider remembers a key for a limited time. If a run calls out and then fails, and the
//! message returns after that time, the same key would charge again. So a run is written down
//! before it calls out, and a key is refused once the message's oldest run is too old.
//!
//! A nested handler's keys derive from its own message, which may return under any caller or none,
//! so that message has a record too.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::attempt_log::{self, AttemptLog};
use super::late;
use super::record::{self, Record};
use crate::backend::Session;
use crate::call::Identity;
use crate::key::Digest;
use crate::lease::in_background;
use crate::{Backend, Error, ErrorKind, OutboundKey, Store};

/// What a key was taken for.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "reqwest"), allow(dead_code))]
pub(super) enum Use {
    /// A call that succeeded, or whose fate idem cannot see. The step cannot be taken again.
    Spent,
    /// A request in flight, by the hash of its content.
    Sending([u8; 32]),
    /// A request that failed, and may be sent again unchanged.
    Failed([u8; 32]),
}

impl Use {
    fn may_follow(self, earlier: Self) -> bool {
        match (earlier, self) {
            (Self::Failed(before), Self::Sending(now)) => before == now,
            _ => false,
        }
    }
}

pub(super) struct Attempt {
    message: Arc<Identity>,
    log: Arc<dyn AttemptLog>,
    progress: Mutex<Progress>,
    #[cfg(feature = "testing")]
    probe: Option<Arc<crate::testing::Probe>>,
}

struct Progress {
    phase: Phase,
    /// By digest and version. Empty while no handler in the run is known to call out.
    records: HashMap<(Digest, Vec<u8>), Record>,
    keys: HashMap<OutboundKey, Use>,
}

enum Phase {
    Alone,
    /// The run shares a group's transaction, where no call may be made.
    Grouped {
        refused_a_key: bool,
    },
    Closed,
}

impl Progress {
    fn record_of(&mut self, message: &Arc<Identity>) -> &mut Record {
        let id = (message.digest, message.version.sortable());
        let records = self.records.entry(id);
        records.or_insert_with(|| Record::new(message))
    }
}

impl Attempt {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that `taker`, this run's message or one nested in it, takes `key`, for which the
    /// provider will see `sent`. False if the key is in use.
    pub(super) fn take(
        &self,
        key: &OutboundKey,
        sent: &OutboundKey,
        purpose: Use,
        taker: &Arc<Identity>,
    ) -> Result<bool, Error> {
        let mut progress = self.progress();
        self.require_alone(&mut progress.phase, taker)?;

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
            progress.record_of(message).take_key(&self.log);
        }
        let free = progress
            .keys
            .get(key)
            .is_none_or(|&earlier| purpose.may_follow(earlier));
        if free {
            progress.keys.insert(key.clone(), purpose);
        }
        Ok(free)
    }

    fn require_alone(&self, phase: &mut Phase, taker: &Identity) -> Result<(), Error> {
        match phase {
            Phase::Alone => Ok(()),
            Phase::Grouped { refused_a_key } => {
                *refused_a_key = true;
                self.message.registered.calls_out.discovered();
                let message = "a handler that calls out runs again outside its group";
                Err(Error::new(ErrorKind::Busy, message))
            }
            Phase::Closed => {
                let message = format!(
                    "an outbound key was asked for after `{}` returned; await the call in its body",
                    taker.handler.name
                );
                Err(Error::new(ErrorKind::Misuse, message))
            }
        }
    }

    #[cfg(feature = "reqwest")]
    pub(super) fn update(&self, key: OutboundKey, purpose: Use) {
        self.progress().keys.insert(key, purpose);
    }

    /// Before the body of a nested handler that calls out, learns when its message was first tried.
    pub(super) async fn admit_nested<DB: Backend>(
        &self,
        message: &Arc<Identity>,
        session: &mut Session<DB>,
    ) -> Result<(), Error> {
        if !matches!(self.progress().phase, Phase::Alone) {
            return Ok(());
        }
        let calls_out = &message.registered.calls_out;
        if let Some(question) = calls_out.question(message) {
            calls_out.answer(&session.run(question).await?);
        }
        if !calls_out.is_known() {
            return Ok(());
        }
        let age = attempt_log::age(message, session).await?;
        self.progress().record_of(message).learn(age);
        self.progress()
            .record_of(&self.message)
            .write_beside(&self.log);
        self.recorded().await
    }

    /// Gives a record that is on its way the chance to commit before the call is made. The wait is
    /// limited, because the run itself may hold the connection that the record needs.
    pub(super) async fn recorded(&self) -> Result<(), Error> {
        if !self.log.writes_beside_a_transaction() {
            return Ok(());
        }
        let written = self.progress().record_of(&self.message).write(&self.log);
        match tokio::time::timeout(Duration::from_secs(1), written).await {
            Ok(written) => written.map(drop),
            Err(_) => Ok(()),
        }
    }

    #[cfg(feature = "testing")]
    pub(super) fn show_to_probe(&self, key: &str, origin: std::fmt::Arguments<'_>) {
        if let Some(probe) = &self.probe {
            probe.took_key(&self.message, key, origin);
        }
    }

    /// Ends the run, and returns what is left to do in the log.
    fn close(&self, resolved: bool) -> Option<BoxFuture<'static, ()>> {
        let mut progress = self.progress();
        progress.phase = Phase::Closed;
        if progress.records.is_empty() {
            return None;
        }
        let records = progress.records.drain().map(|(_, record)| record).collect();
        let log = Arc::clone(&self.log);
        Some(Box::pin(record::conclude(log, records, resolved)))
    }
}

/// The run's own hold on its attempt. Dropping it ends the run as a failure.
pub(crate) struct OpenAttempt(Arc<Attempt>);

impl OpenAttempt {
    /// If the handler is known to call out, commits its record before its transaction begins.
    pub(crate) async fn alone<DB: Backend>(
        store: &Store<DB>,
        message: &Arc<Identity>,
    ) -> Result<Self, Error> {
        let attempt = Self::new(store, message, Phase::Alone);
        let calls_out = &message.registered.calls_out;
        if let Some(question) = calls_out.question(message) {
            calls_out.answer(&store.leases.read(question).await?);
        }
        if calls_out.is_known() {
            let log = &attempt.0.log;
            let written = attempt.0.progress().record_of(message).write(log);
            written.await?;
        }
        Ok(attempt)
    }

    pub(crate) fn grouped<DB: Backend>(store: &Store<DB>, message: &Arc<Identity>) -> Self {
        let refused_a_key = false;
        Self::new(store, message, Phase::Grouped { refused_a_key })
    }

    fn new<DB: Backend>(store: &Store<DB>, message: &Arc<Identity>, phase: Phase) -> Self {
        let progress = Mutex::new(Progress {
            phase,
            records: HashMap::new(),
            keys: HashMap::new(),
        });
        Self(Arc::new(Attempt {
            message: Arc::clone(message),
            log: store.leases.clone(),
            progress,
            #[cfg(feature = "testing")]
            probe: store.probe.clone(),
        }))
    }

    pub(super) fn shared(&self) -> Arc<Attempt> {
        Arc::clone(&self.0)
    }

    pub(crate) fn was_refused_a_key(&self) -> bool {
        matches!(
            self.0.progress().phase,
            Phase::Grouped {
                refused_a_key: true
            }
        )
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
