//! The refusals, as RFC 9457 problem details.

use std::error::Error as StdError;
use std::fmt::Display;
use std::iter;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use idem_runtime::ErrorKind;
use serde_json::json;

/// Why an endpoint answered in its handler's place. The body is `application/problem+json` with
/// fixed words, so it reveals nothing of the database or of other requests.
///
/// It is also among the response's extensions, for a layer that restyles errors or links to your
/// documentation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Problem {
    /// 400: the request has no `Idempotency-Key`.
    KeyMissing,
    /// 400: the key is not printable ASCII, its quotes do not close, or there are two.
    KeyMalformed,
    /// 400: the key is over 255 bytes.
    KeyTooLong,
    /// 400: the key is empty, or a placeholder such as `undefined`.
    KeyUnset,
    /// 400: the body ended early.
    BodyIncomplete,
    /// 400: the body is JSON nested more than 64 deep.
    BodyTooDeep,
    /// 413: the body is over the server's limit.
    BodyTooLarge,
    /// 409, with `Retry-After`: a copy is still running after the guard's wait, or another
    /// transaction was in the way.
    Outstanding,
    /// 410: the request was carried out, and its response is no longer kept.
    Forgotten,
    /// 422: the key was used for another request.
    KeyReused,
    /// 500: the handler failed. Why is logged.
    Internal,
    /// 503, with `Retry-After`: the database is away.
    Unavailable,
}

impl Problem {
    /// The status, a code for programs, and a sentence for people.
    fn parts(self) -> (StatusCode, &'static str, &'static str) {
        match self {
            Self::KeyMissing => (
                StatusCode::BAD_REQUEST,
                "idempotency_key_missing",
                "This request needs an Idempotency-Key header. Send a new UUID with each request, and the same one with its retries.",
            ),
            Self::KeyMalformed => (
                StatusCode::BAD_REQUEST,
                "idempotency_key_malformed",
                "Send one Idempotency-Key of printable ASCII, bare or in double quotes.",
            ),
            Self::KeyTooLong => (
                StatusCode::BAD_REQUEST,
                "idempotency_key_too_long",
                "The Idempotency-Key is over 255 bytes. Send a shorter one, such as a UUID.",
            ),
            Self::KeyUnset => (
                StatusCode::BAD_REQUEST,
                "idempotency_key_unset",
                "The Idempotency-Key is empty, or a placeholder such as 0 or undefined. Send a new UUID with each request.",
            ),
            Self::BodyIncomplete => (
                StatusCode::BAD_REQUEST,
                "body_incomplete",
                "The body could not be read to its end. Send the request again.",
            ),
            Self::BodyTooDeep => (
                StatusCode::BAD_REQUEST,
                "body_too_deep",
                "The body nests arrays and objects more than 64 deep. Send a flatter one.",
            ),
            Self::BodyTooLarge => (
                StatusCode::PAYLOAD_TOO_LARGE,
                "body_too_large",
                "The body is larger than this endpoint accepts. Send a smaller one.",
            ),
            Self::Outstanding => (
                StatusCode::CONFLICT,
                "request_outstanding",
                "This request, or one in its way, is still being processed. Retry with the same Idempotency-Key.",
            ),
            Self::Forgotten => (
                StatusCode::GONE,
                "response_forgotten",
                "A request with this Idempotency-Key was carried out, and its response is no longer kept. A new key would carry it out again.",
            ),
            Self::KeyReused => (
                StatusCode::UNPROCESSABLE_ENTITY,
                "idempotency_key_reused",
                "This Idempotency-Key was used with another method, path, query or body. Send a new key with a new request.",
            ),
            Self::Internal => (
                StatusCode::INTERNAL_SERVER_ERROR,
                "internal_error",
                "The request failed. It is safe to retry with the same Idempotency-Key.",
            ),
            Self::Unavailable => (
                StatusCode::SERVICE_UNAVAILABLE,
                "unavailable",
                "The request may or may not have been carried out. Retry with the same Idempotency-Key.",
            ),
        }
    }

    pub(crate) fn response(self) -> Response<Bytes> {
        let (status, code, detail) = self.parts();
        let body = json!({
            "type": "about:blank",
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "detail": detail,
            "code": code,
        });
        let mut response = Response::new(body.to_string().into());
        *response.status_mut() = status;
        response.extensions_mut().insert(self);
        let headers = response.headers_mut();
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static("application/problem+json"),
        );
        if matches!(self, Self::Outstanding | Self::Unavailable) {
            headers.insert(RETRY_AFTER, HeaderValue::from(1));
        }
        response
    }

    /// The answer to a handler's error, unless that is the application's own to answer for.
    pub(crate) fn of(error: &(dyn StdError + 'static)) -> Option<Self> {
        match ErrorKind::of(error)? {
            ErrorKind::Database => None,
            ErrorKind::KeyConflict => Some(Self::KeyReused),
            ErrorKind::Busy => Some(Self::Outstanding),
            ErrorKind::Unavailable => {
                tracing::warn!(error = describe(error), "answered 503");
                Some(Self::Unavailable)
            }
            _ => Some(Self::internal(&describe(error))),
        }
    }

    /// Logs the cause that the client is not told.
    pub(crate) fn internal(cause: &dyn Display) -> Self {
        tracing::error!(error = cause.to_string(), "answered 500");
        Self::Internal
    }
}

/// An error with its causes.
pub(crate) fn describe(error: &(dyn StdError + 'static)) -> String {
    let chain = iter::successors(Some(error), |&error| error.source());
    chain
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}
