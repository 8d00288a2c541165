//! One run of an outermost handler, and the outbound keys that it has taken.
//!
//! A provider remembers a key for a limited time. If a run calls out and then fails, and the
//! message returns after that time, the same key would charge again. So no key is handed out before
//! the run is on record, or once the message's oldest record is too old.
//!
//! A nested handler's keys derive from its own message, which may return under any caller or none,
//! so that message has a record too.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use uuid::Uuid;

use super::late;
use crate::identity::Digest;
use crate::store::{Message, Observer};
use crate::{Error, ErrorKind, Result};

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
    pub(super) message: Arc<Message>,
    observer: Option<Arc<dyn Observer>>,
    /// Absent in a group, where no call may be made.
    ledger: Option<Arc<dyn Ledger>>,
    /// Whether the run has staged rows that the database has yet to accept.
    has_unflushed: AtomicBool,
    pub(super) progress: Mutex<Progress>,
}

/// Where records are kept, whichever database that is.
pub(super) trait Ledger: Send + Sync {
    /// Tries to put a message on record beside the run's transaction.
    fn catch_up<'a>(
        self: Arc<Self>,
        attempt: &'a Attempt,
        message: &'a Arc<Message>,
    ) -> BoxFuture<'a, Result<()>>;
}

#[derive(Default)]
pub(super) struct Progress {
    /// By digest and version. Empty while no handler in the run is known to call out.
    pub(super) records: BTreeMap<(Digest, Vec<u8>), Record>,
    keys: BTreeMap<String, Use>,
    /// The handlers that asked for a key with no record. The run cannot commit then.
    pub(super) unrecorded: Vec<Arc<Message>>,
    pub(super) is_closed: bool,
}

/// One message's row in one run.
#[derive(Clone)]
pub(super) struct Record {
    pub(super) message: Arc<Message>,
    pub(super) run: Uuid,
    pub(super) started: Instant,
    /// How old the message's oldest run was then. `None` until that has been read.
    pub(super) age: Option<Duration>,
    pub(super) row: Row,
    pub(super) took_a_key: bool,
    /// Whether the transaction's commit, if it comes, leaves nothing to do for it.
    pub(super) is_flushed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Row {
    Absent,
    /// Its commit was sent, and no reply came.
    Unknown,
    Written,
}

impl Progress {
    pub(super) fn record_of(&mut self, message: &Arc<Message>) -> &mut Record {
        self.records.entry(id(message)).or_insert_with(|| Record {
            message: Arc::clone(message),
            run: Uuid::new_v4(),
            started: Instant::now(),
            age: None,
            row: Row::Absent,
            took_a_key: false,
            is_flushed: false,
        })
    }

    fn age(&self, message: &Message) -> Option<Duration> {
        let record = self.records.get(&id(message))?;
        Some(record.age? + record.started.elapsed())
    }
}

fn id(message: &Message) -> (Digest, Vec<u8>) {
    (message.digest, message.version.sortable())
}

impl Attempt {
    pub(super) fn new(
        message: &Arc<Message>,
        observer: Option<Arc<dyn Observer>>,
        ledger: Option<Arc<dyn Ledger>>,
    ) -> Self {
        Self {
            message: Arc::clone(message),
            observer,
            ledger,
            has_unflushed: false.into(),
            progress: Mutex::default(),
        }
    }

    pub(super) fn note_unflushed(&self, has_unflushed: bool) {
        self.has_unflushed.store(has_unflushed, Relaxed);
    }

    pub(super) fn is_recorded(&self) -> bool {
        let progress = self.progress.lock();
        !progress.records.is_empty() && progress.age(&self.message).is_some()
    }

    /// For a taker that can wait: writes the records that [`permit`](Self::permit) would miss, if
    /// the database has room for that.
    pub(crate) async fn catch_up(&self, taker: &Arc<Message>) -> Result<()> {
        for message in [&self.message, taker] {
            let is_missing = {
                let progress = self.progress.lock();
                !progress.is_closed && progress.age(message).is_none()
            };
            if let Some(ledger) = self.ledger.clone().filter(|_| is_missing) {
                ledger.catch_up(self, message).await?;
            }
        }
        Ok(())
    }

    /// Refuses `taker`, this run's message or one nested in it, the key that it would have `sent`,
    /// unless both are on record and neither is late.
    pub(crate) fn permit(&self, taker: &Arc<Message>, sent: &str) -> Result<()> {
        let mut progress = self.progress.lock();
        if progress.is_closed {
            let name = taker.handler.name;
            let message = format!(
                "an outbound key was asked for after `{name}` returned; await the call in its body"
            );
            return Err(Error::new(ErrorKind::Misuse, message));
        }
        if self.has_unflushed.load(Relaxed) {
            let message = format!(
                "`{}` asked for an outbound key with rows staged, which the database could still reject after the \
                 call; call `tx.flush().await?` first",
                taker.handler.name
            );
            return Err(Error::new(ErrorKind::Misuse, message));
        }
        // The outermost record counts too: a killed run may not have written a nested one.
        let mut concerned = vec![&self.message, taker];
        concerned.dedup_by(|a, b| Arc::ptr_eq(a, b));
        if concerned
            .iter()
            .any(|message| progress.age(message).is_none())
        {
            progress.unrecorded.extend(concerned.into_iter().cloned());
            return Err(self.unrecorded());
        }
        let window = taker.handler.outbound_window();
        concerned.retain(|message| progress.age(message) >= Some(window));
        if concerned.is_empty() {
            return Ok(());
        }
        Err(late::refusal(taker, sent, &concerned))
    }

    /// Notes that `taker` puts `key` to use. False if it is in use already.
    pub(crate) fn take(&self, taker: &Arc<Message>, key: &str, purpose: Use) -> bool {
        let mut progress = self.progress.lock();
        for message in [&self.message, taker] {
            progress.record_of(message).took_a_key = true;
        }
        let free = match (progress.keys.get(key), purpose) {
            (Some(&Use::Failed(before)), Use::Sending(now)) => before == now,
            (earlier, _) => earlier.is_none(),
        };
        if free {
            progress.keys.insert(key.to_owned(), purpose);
        }
        free
    }

    #[cfg(feature = "reqwest")]
    pub(crate) fn update(&self, key: String, purpose: Use) {
        self.progress.lock().keys.insert(key, purpose);
    }

    pub(crate) fn show_key(&self, key: &str, origin: fmt::Arguments<'_>) {
        if let Some(observer) = &self.observer {
            observer.took_key(&self.message, key, origin);
        }
    }

    pub(super) fn was_refused(&self) -> bool {
        !self.progress.lock().unrecorded.is_empty()
    }

    pub(super) fn unrecorded(&self) -> Error {
        let message = format!(
            "`{}` asked for an outbound key where the attribute could not see it, so the attempt was not on record \
             and no key was given. From now on it will be: deliver the message again. To spare each new database \
             this, add `calls_out = true` to the attribute",
            self.message.handler.name
        );
        Error::new(ErrorKind::Busy, message)
    }
}
