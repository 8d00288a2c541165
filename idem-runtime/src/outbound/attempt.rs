//! One run of an outermost handler, and the outbound keys that it has taken.
//!
//! A provider remembers a key for a limited time. If a run calls out and then fails, and the
//! message returns after that time, the same key would charge again. So a run is written down
//! before it calls out, and a key is refused once the message's oldest run is too old.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use super::attempt_log::{AttemptLog, Entry};
use crate::call::Identity;
use crate::handler::Handler;
use crate::lease::in_background;
use crate::{Backend, Error, ErrorKind, OutboundKey, Store};

/// What a key was taken for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    /// A call that succeeded, or whose fate idem cannot see. The step cannot be taken again.
    Spent,
    /// A request in flight, by the hash of its content.
    #[cfg(feature = "reqwest")]
    Sending([u8; 32]),
    /// A request that failed, and may be sent again unchanged.
    #[cfg(feature = "reqwest")]
    Failed([u8; 32]),
}

impl Use {
    fn may_follow(self, earlier: Self) -> bool {
        match (earlier, self) {
            #[cfg(feature = "reqwest")]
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
    record: Record,
    keys: HashMap<OutboundKey, Use>,
}

enum Record {
    /// The handler is not known to call out.
    None,
    /// Committed before the transaction began. At `read_at`, the oldest run was `age` old.
    Before {
        entry: Entry,
        age: Duration,
        read_at: Instant,
    },
    /// The handler turned out to call out, and the record is on its way beside the transaction.
    Beside {
        entry: Entry,
        written: Shared<BoxFuture<'static, ()>>,
    },
    /// The run shares a group's transaction, where no call may be made.
    Grouped {
        refused_a_key: bool,
    },
    Closed,
}

impl Attempt {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that `taker`, this handler or one nested in it, takes a key. False if it is in use.
    pub(super) fn take(
        &self,
        key: &OutboundKey,
        purpose: Use,
        taker: &Handler,
    ) -> Result<bool, Error> {
        let mut progress = self.progress();
        match &mut progress.record {
            Record::Before { age, read_at, .. }
                if *age + read_at.elapsed() >= taker.outbound_window() =>
            {
                return Err(self.too_late(key, taker));
            }
            Record::Before { .. } | Record::Beside { .. } => {}
            Record::None => progress.record = self.record_beside(),
            Record::Grouped { refused_a_key } => {
                *refused_a_key = true;
                self.message.registered.calls_out.discovered();
                return Err(Error::new(
                    ErrorKind::Busy,
                    "a handler that calls out runs again outside its group",
                ));
            }
            Record::Closed => {
                let message = format!(
                    "an outbound key was asked for after `{}` returned; await the call in its body",
                    taker.name
                );
                return Err(Error::new(ErrorKind::Misuse, message));
            }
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

    #[cfg(feature = "reqwest")]
    pub(super) fn update(&self, key: OutboundKey, purpose: Use) {
        self.progress().keys.insert(key, purpose);
    }

    /// Gives a record that is on its way the chance to commit before the call is made. The wait is
    /// limited, because the run itself may hold the connection that the record needs.
    pub(super) async fn recorded(&self) {
        let written = match &self.progress().record {
            Record::Beside { written, .. } if self.log.writes_beside_a_transaction() => {
                written.clone()
            }
            _ => return,
        };
        let _ = tokio::time::timeout(Duration::from_secs(1), written).await;
    }

    #[cfg(feature = "testing")]
    pub(super) fn show_to_probe(&self, key: &str, origin: std::fmt::Arguments<'_>) {
        if let Some(probe) = &self.probe {
            probe.took_key(&self.message, key, origin);
        }
    }

    fn record_beside(&self) -> Record {
        self.message.registered.calls_out.discovered();
        let entry = Entry::new(&self.message);
        let written = Arc::clone(&self.log)
            .record(entry.clone())
            .map(|age| warn_if_failed(age.map(drop)))
            .boxed()
            .shared();
        in_background(written.clone());
        Record::Beside { entry, written }
    }

    fn too_late(&self, key: &OutboundKey, taker: &Handler) -> Error {
        let message = format!(
            "`{name}` first tried {message} more than {window} ago without finishing. The provider may have \
             forgotten outbound key {key} and would repeat the call, so none was made. Look for that key at the \
             provider and reconcile, then let the message through with `idem release {name} KEY`",
            name = self.message.handler.name,
            message = self.message,
            window = humantime::format_duration(taker.outbound_window()),
        );
        Error::new(ErrorKind::LateRedelivery, message)
    }

    /// Ends the run, and returns what is left to do in the log.
    fn close(&self, resolved: bool) -> Option<BoxFuture<'static, ()>> {
        let mut progress = self.progress();
        let took_a_key = !progress.keys.is_empty();
        let (entry, written) = match std::mem::replace(&mut progress.record, Record::Closed) {
            Record::Before { entry, .. } => (entry, None),
            Record::Beside { entry, written } => (entry, Some(written)),
            Record::None | Record::Grouped { .. } | Record::Closed => return None,
        };
        let log = Arc::clone(&self.log);
        Some(Box::pin(async move {
            if let Some(written) = written {
                written.await;
            }
            warn_if_failed(log.conclude(entry, resolved, took_a_key).await);
        }))
    }
}

/// The message's own fate is settled, so a failure here must not change it.
fn warn_if_failed(written: Result<(), Error>) {
    if let Err(error) = written {
        tracing::warn!(%error, "could not update the record of an outbound attempt");
    }
}

/// The run's own hold on its attempt. Dropping it ends the run as a failure.
pub(crate) struct OpenAttempt(Arc<Attempt>);

impl OpenAttempt {
    pub(crate) async fn alone<DB: Backend>(
        store: &Store<DB>,
        message: &Arc<Identity>,
    ) -> Result<Self, Error> {
        let attempt = Self::new(store, message, Record::None);
        if message
            .registered
            .calls_out
            .check(message, &store.leases)
            .await?
        {
            let (entry, read_at) = (Entry::new(message), Instant::now());
            let age = Arc::clone(&attempt.0.log).record(entry.clone()).await?;
            attempt.0.progress().record = Record::Before {
                entry,
                age,
                read_at,
            };
        }
        Ok(attempt)
    }

    pub(crate) fn grouped<DB: Backend>(store: &Store<DB>, message: &Arc<Identity>) -> Self {
        Self::new(
            store,
            message,
            Record::Grouped {
                refused_a_key: false,
            },
        )
    }

    fn new<DB: Backend>(store: &Store<DB>, message: &Arc<Identity>, record: Record) -> Self {
        let progress = Mutex::new(Progress {
            record,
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
            self.0.progress().record,
            Record::Grouped {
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
