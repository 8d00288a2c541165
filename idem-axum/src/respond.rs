//! Between axum's responses and the protocol's.

use std::error::Error as StdError;
use std::ops::Deref;

use axum::body::{self, Body};
use axum::response::{IntoResponse, Response};
use idem_runtime::sqlx;

use crate::protocol::{Problem, StoredResponse, describe};

impl StoredResponse {
    /// Any response of axum's, with its body read to the end. If that fails, it is a 500.
    pub async fn of(response: impl IntoResponse) -> Self {
        let (head, body) = response.into_response().into_parts();
        match body::to_bytes(body, usize::MAX).await {
            Ok(bytes) => http::Response::from_parts(head, bytes).into(),
            Err(error) => Problem::internal(&error).response().into(),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        self.response().map(Body::from)
    }
}

/// An error that an endpoint's handler may return. `Via` is inferred.
///
/// A key that was used for another request, or a database that is away, gets its [`Problem`] from
/// the idem or sqlx error among the sources. For the rest:
///
/// | The error is | The client gets |
/// |---|---|
/// | A [`std::error::Error`] that is `IntoResponse` | Its own response |
/// | `anyhow::Error`, a boxed error, `sqlx::Error` or idem's | [`Problem::Internal`] |
///
/// For a type that wraps `anyhow::Error`, and so is no `Error` itself, implement it:
///
/// ```
/// # use axum::response::{IntoResponse, Response};
/// struct AppError(anyhow::Error);
/// # impl IntoResponse for AppError { fn into_response(self) -> Response { ().into_response() } }
///
/// impl idem_axum::HandlerError for AppError {
///     fn as_error(&self) -> &(dyn std::error::Error + 'static) {
///         self.0.as_ref()
///     }
///
///     fn own_response(self) -> Option<Response> {
///         Some(self.into_response())
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "an endpoint cannot answer for the error type `{Self}`",
    note = "implement both `std::error::Error` and `IntoResponse` for it, or `idem_axum::HandlerError`; or return `anyhow::Error` or `sqlx::Error`"
)]
pub trait HandlerError<Via = ()>: Sized {
    /// The error, with idem's or sqlx's among its sources if it came from one.
    fn as_error(&self) -> &(dyn StdError + 'static);

    /// Its response, if it has one.
    fn own_response(self) -> Option<Response> {
        None
    }
}

/// Markers that keep the implementations of [`HandlerError`] apart.
mod via {
    pub enum Response {}
    pub enum Pointer {}
}

#[diagnostic::do_not_recommend]
impl<E: StdError + IntoResponse + 'static> HandlerError<via::Response> for E {
    fn as_error(&self) -> &(dyn StdError + 'static) {
        self
    }

    fn own_response(self) -> Option<Response> {
        Some(self.into_response())
    }
}

#[diagnostic::do_not_recommend]
impl<E: Deref<Target = dyn StdError + Send + Sync>> HandlerError<via::Pointer> for E {
    fn as_error(&self) -> &(dyn StdError + 'static) {
        &**self
    }
}

impl HandlerError for sqlx::Error {
    fn as_error(&self) -> &(dyn StdError + 'static) {
        self
    }
}

impl HandlerError for idem_runtime::Error {
    fn as_error(&self) -> &(dyn StdError + 'static) {
        self
    }
}

pub(crate) fn to_error<Via>(error: impl HandlerError<Via>) -> Response {
    if let Some(problem) = Problem::of(error.as_error()) {
        return problem.into_response();
    }
    let text = describe(error.as_error());
    let unanswered = || Problem::internal(&text).into_response();
    error.own_response().unwrap_or_else(unanswered)
}
