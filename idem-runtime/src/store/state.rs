//! What a store has learned about each of the program's handlers.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::GroupSize;
use crate::identity::Identity;

pub(crate) struct HandlerState {
    pub(crate) group_size: GroupSize,
    calls_out: AtomicBool,
    needs_fence: AtomicBool,
}

impl HandlerState {
    pub(super) fn new(calls_out: bool) -> Self {
        Self {
            group_size: GroupSize::default(),
            calls_out: calls_out.into(),
            needs_fence: false.into(),
        }
    }

    /// Whether it is known to call out: from its attribute, or because a run asked for a key.
    pub(crate) fn calls_out(&self) -> bool {
        self.calls_out.load(Relaxed)
    }

    /// Whether a body has ever done more than send plain statements on `tx`.
    pub(crate) fn needs_fence(&self) -> bool {
        self.needs_fence.load(Relaxed)
    }

    pub(crate) fn needed_fence(&self) {
        self.needs_fence.store(true, Relaxed);
    }

    pub(crate) fn asked_for_a_key(&self) {
        self.calls_out.store(true, Relaxed);
    }
}

/// A message in a store.
pub(crate) struct Message {
    pub(super) identity: Identity,
    pub(crate) state: Arc<HandlerState>,
}

impl Deref for Message {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.identity
    }
}
