//! What a store has learned about each of the program's handlers.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use super::{GroupSize, SetUp};
use crate::identity::Identity;

pub(crate) struct HandlerState {
    pub(crate) group_size: GroupSize,
    calls_out: AtomicBool,
    needs_fence: AtomicBool,
    /// For how many more groups duplicates are expected. They come in bursts.
    wary_for: AtomicU8,
    /// How many calls in a row have asked for a reply, and met a claim.
    repeats: AtomicU8,
}

impl HandlerState {
    pub(super) fn new(calls_out: bool) -> Self {
        Self {
            group_size: GroupSize::default(),
            calls_out: calls_out.into(),
            needs_fence: false.into(),
            wary_for: 0.into(),
            repeats: 0.into(),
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

    /// Whether a group should first try the guard that is quickest when all of its claims are new.
    pub(crate) fn expects_new(&self) -> bool {
        self.wary_for.load(Relaxed) == 0
    }

    pub(crate) fn note_group(&self, all_were_new: bool) {
        let next = |wary: u8| {
            Some(if all_were_new {
                wary.saturating_sub(1)
            } else {
                16
            })
        };
        let _ = self.wary_for.fetch_update(Relaxed, Relaxed, next);
    }

    /// Whether a lone call will probably be replayed, as when clients retry after an outage.
    pub(crate) fn expects_repeat(&self) -> bool {
        self.repeats.load(Relaxed) >= 4
    }

    pub(crate) fn note_call(&self, was_repeat: bool) {
        let next = |run: u8| Some(if was_repeat { run.saturating_add(1) } else { 0 });
        let _ = self.repeats.fetch_update(Relaxed, Relaxed, next);
    }

    pub(crate) fn asked_for_a_key(&self) {
        self.calls_out.store(true, Relaxed);
    }
}

/// A message in a store.
pub(crate) struct Message {
    pub(super) identity: Identity,
    pub(crate) state: Arc<HandlerState>,
    pub(super) set_up: SetUp,
}

impl Message {
    /// Whether one transaction can serve both.
    pub(crate) fn has_tenant_of(&self, other: &Self) -> bool {
        self.scope == other.scope && self.set_up == other.set_up
    }
}

impl Deref for Message {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.identity
    }
}
