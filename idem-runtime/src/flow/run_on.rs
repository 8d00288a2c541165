//! What a handler can be called on.

use std::fmt::Debug;

use super::{Slot, Tx};
use crate::identity::Call;
use crate::{Backend, Store};

/// The first argument of an annotated handler.
///
/// | Argument | The handler runs |
/// |---|---|
/// | `&Store` | In a transaction of its own |
/// | [`Slot`] | Where the batch, consumer or test kit that handed it out puts it |
/// | `&Slot` | In a transaction of its own, in the slot's turn, leaving the slot for another call |
/// | `&mut Tx` | Inside the calling handler's transaction, under a savepoint |
#[diagnostic::on_unimplemented(
    message = "a handler for `{DB}` cannot run on `{Self}`",
    label = "expected `&Store`, a `Slot`, or the calling handler's `&mut Tx`",
    note = "`Store::open(pool)` makes a store from a pool; pass it by reference"
)]
pub trait RunOn<DB: Backend>: IntoTarget<DB> + Debug + Send {}

pub trait IntoTarget<DB: Backend> {
    fn into_target<'a>(self) -> Target<'a, DB>
    where
        Self: 'a;
}

pub enum Target<'a, DB: Backend> {
    Outermost(Origin<'a, DB>),
    Outer(&'a mut Tx<DB>),
}

/// What an outermost handler was called on.
pub enum Origin<'a, DB: Backend> {
    Store(&'a Store<DB>),
    Slot(Slot<DB>),
    SharedSlot(&'a Slot<DB>),
}

impl<DB: Backend> Origin<'_, DB> {
    pub(super) fn store(&self) -> &Store<DB> {
        match self {
            Self::Store(store) => store,
            Self::Slot(slot) => &slot.store,
            Self::SharedSlot(slot) => &slot.store,
        }
    }

    /// Adds what its slot verifies.
    pub(super) fn complete(&self, call: Call) -> Call {
        let request = match self {
            Self::Store(_) => None,
            Self::Slot(slot) => slot.request.as_deref(),
            Self::SharedSlot(slot) => slot.request.as_deref(),
        };
        match request {
            Some(request) => call.verify("(request)", Some(request.into())),
            None => call,
        }
    }

    pub(super) fn note_success(&self) {
        match self {
            Self::Store(_) => {}
            Self::Slot(slot) => slot.note_success(),
            Self::SharedSlot(slot) => slot.note_success(),
        }
    }
}

macro_rules! run_on {
    ($($argument:ty => $target:expr),*) => {$(
        impl<DB: Backend> RunOn<DB> for $argument {}

        impl<DB: Backend> IntoTarget<DB> for $argument {
            fn into_target<'a>(self) -> Target<'a, DB>
            where
                Self: 'a,
            {
                $target(self)
            }
        }
    )*};
}

run_on!(
    &Store<DB> => |store| Target::Outermost(Origin::Store(store)),
    Slot<DB> => |slot| Target::Outermost(Origin::Slot(slot)),
    &Slot<DB> => |slot| Target::Outermost(Origin::SharedSlot(slot)),
    &mut Tx<DB> => Target::Outer
);
