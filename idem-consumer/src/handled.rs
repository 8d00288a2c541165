//! What a handler returns for a message that is safe to acknowledge.

use idem_runtime::{Outcome, Reply};

/// An [`Outcome`], or the [`Reply`] of a handler with `replay`. It cannot be implemented.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not show that an `#[idempotent]` handler has committed",
    label = "neither an `Outcome` nor a `Reply`",
    note = "pass the slot to an `#[idempotent]` function, and return its result as it is"
)]
pub trait Handled: sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        fn is_applied(&self) -> bool;
    }
}

impl<T> Handled for Outcome<T> {}

impl<T> sealed::Sealed for Outcome<T> {
    fn is_applied(&self) -> bool {
        matches!(self, Self::Applied(_))
    }
}

impl<T> Handled for Reply<T> {}

impl<T> sealed::Sealed for Reply<T> {
    fn is_applied(&self) -> bool {
        matches!(self, Self::Applied(_))
    }
}
