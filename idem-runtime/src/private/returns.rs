//! What a handler may return, as traits whose diagnostics word the mistakes.

use crate::Error;

/// Takes an alias of `Result` apart.
#[diagnostic::on_unimplemented(
    message = "a handler must return a `Result`, and `{Self}` is not one",
    label = "not a `Result`",
    note = "the claim or the commit can fail, and a caller that is not told would ack a message that was never applied",
    note = "return `Result<{Self}, E>`, where `E` is `anyhow::Error`, `sqlx::Error` or any `From<idem_runtime::Error>`"
)]
pub trait HandlerResult {
    /// What it holds on success.
    type Value;
    /// What it holds on failure.
    type Error;
}

#[diagnostic::do_not_recommend]
impl<T, E> HandlerResult for Result<T, E> {
    type Value = T;
    type Error = E;
}

/// An error type that can hold idem's own errors.
#[diagnostic::on_unimplemented(
    message = "the handler's error type `{Self}` cannot hold an `idem_runtime::Error`",
    label = "its error type lacks `From<idem_runtime::Error>`",
    note = "the claim or the commit can fail, and a caller that is not told would ack a message that was never applied",
    note = "implement `From<idem_runtime::Error>` for it (with thiserror: `Idem(#[from] idem_runtime::Error)`), or return `anyhow::Error` or `sqlx::Error`"
)]
pub trait HandlerError {
    /// Wraps `error`.
    fn from_idem(error: Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<E: From<Error>> HandlerError for E {
    fn from_idem(error: Error) -> Self {
        error.into()
    }
}
