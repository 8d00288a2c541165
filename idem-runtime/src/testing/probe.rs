//! The kit's hold on the runtime. A store that carries a probe reports to it, and asks it before
//! each commit.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::store::{Message, Observer};
use crate::{Error, ErrorKind, Result};

/// Watches one delivery.
pub(super) struct Probe {
    failures: Option<Arc<Failures>>,
    calls: Mutex<Vec<Sighting>>,
    injected: AtomicBool,
    published: Mutex<Vec<Publication>>,
    pub(super) bad_reply: OnceLock<(&'static str, String)>,
}

/// The handlers whose commits have failed so far. Each fails once.
pub(super) type Failures = Mutex<HashSet<&'static str>>;

/// One call of an outermost handler.
pub(super) struct Sighting {
    pub(super) identity: Arc<Message>,
    /// The outbound keys of this handler and those nested in it, each with where it came from.
    pub(super) outbound: BTreeMap<String, String>,
}

/// One message that a handler published.
pub(super) struct Publication {
    pub(super) handler: &'static str,
    pub(super) id: Uuid,
    pub(super) destination: String,
}

impl Probe {
    pub(super) fn new(failures: Option<Arc<Failures>>) -> Self {
        Self {
            failures,
            calls: Mutex::default(),
            injected: AtomicBool::new(false),
            published: Mutex::default(),
            bad_reply: OnceLock::new(),
        }
    }

    fn before_commit(&self, handler: &'static str) -> Result<()> {
        if self
            .failures
            .as_ref()
            .is_some_and(|failed| failed.lock().insert(handler))
        {
            self.injected.store(true, Relaxed);
            let message = "the test kit failed this delivery between its body and its commit";
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        Ok(())
    }

    pub(super) fn failed_a_commit(&self) -> bool {
        self.injected.load(Relaxed)
    }

    pub(super) fn take_published(&self) -> Vec<Publication> {
        std::mem::take(&mut self.published.lock())
    }

    pub(super) fn take_calls(&self) -> Vec<Sighting> {
        std::mem::take(&mut self.calls.lock())
    }
}

impl Observer for Probe {
    fn called(&self, identity: &Arc<Message>) {
        self.calls.lock().push(Sighting {
            identity: Arc::clone(identity),
            outbound: BTreeMap::new(),
        });
    }

    fn took_key(&self, taker: &Arc<Message>, key: &str, origin: fmt::Arguments<'_>) {
        let mut calls = self.calls.lock();
        if let Some(call) = calls
            .iter_mut()
            .rfind(|call| Arc::ptr_eq(&call.identity, taker))
        {
            call.outbound
                .entry(key.to_owned())
                .or_insert_with(|| origin.to_string());
        }
    }

    fn cannot_replay(&self, handler: &'static str, why: String) {
        let _ = self.bad_reply.set((handler, why));
    }

    fn published(&self, handler: &'static str, id: Uuid, destination: &str) {
        self.published.lock().push(Publication {
            handler,
            id,
            destination: destination.to_owned(),
        });
    }

    fn flushing(self: Arc<Self>, handler: &'static str) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move { self.before_commit(handler) })
    }
}
