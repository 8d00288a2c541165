//! What a store has learned about each of the program's handlers.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use super::GroupSize;
use crate::identity::Identity;

pub(crate) struct HandlerState {
    pub(crate) group_size: GroupSize,
    /// Whether it is known to call out: from its source, or from any process's earlier run.
    pub(crate) calls_out: AtomicBool,
    /// Whether the database knows that too.
    pub(crate) calls_out_is_stored: AtomicBool,
    asked_at: Mutex<Instant>,
}

impl HandlerState {
    pub(super) fn new(calls_out: bool) -> Self {
        Self {
            group_size: GroupSize::default(),
            calls_out: calls_out.into(),
            calls_out_is_stored: calls_out.into(),
            asked_at: Mutex::new(Instant::now()),
        }
    }

    /// Takes the database's word on whether another process has seen it call out.
    pub(crate) fn asked(&self, calls_out: bool) {
        self.calls_out.fetch_or(calls_out, Relaxed);
        *self.asked_at.lock() = Instant::now();
    }
}

/// A message in a store.
pub(crate) struct Message {
    pub(super) identity: Identity,
    pub(crate) state: Arc<HandlerState>,
}

impl Message {
    pub(crate) fn calls_out(&self) -> bool {
        self.state.calls_out.load(Relaxed)
    }

    /// Whether to ask the database about that again. An answer stays good for part of the window:
    /// whatever another process began since then is not late yet.
    pub(crate) fn may_call_out(&self) -> bool {
        let asked_at = *self.state.asked_at.lock();
        !self.calls_out() && asked_at.elapsed() >= self.handler.outbound_window() / 4
    }
}

impl Deref for Message {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.identity
    }
}
