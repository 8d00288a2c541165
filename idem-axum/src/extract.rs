//! The extractor.

use std::borrow::Cow;
use std::fmt;

use axum::RequestExt;
use axum::body::{Body, HttpBody};
use axum::extract::{DefaultBodyLimit, FromRequest, OriginalUri, Request};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::StatusCode;
use idem_runtime::{Backend, Reply, Slot, StableKey, Store};

use crate::protocol::{Exchange, Keyed, Problem, StoredResponse, read_key};
use crate::respond::{self, HandlerError};

/// A request that may be a repeat. `T` extracts its body: `Json<_>`, `Form<_>`, `String` or `Bytes`.
///
/// Like `T`, it is the last argument of an axum handler. Name its [`caller`](Self::caller), and
/// then [`run`](Idempotent::run) it. There is no other way to its key.
#[must_use = "nothing is handled until `run` is awaited"]
pub struct Idempotent<T = Bytes, C = ()> {
    exchange: Exchange,
    body: T,
    caller: C,
}

/// Marks an [`Idempotent`] request whose caller has been named.
#[derive(Debug)]
pub struct Caller(Option<String>);

impl<T, C> Idempotent<T, C> {
    /// Lets a request without the header through, as one that no other repeats.
    pub fn key_optional(mut self) -> Self {
        self.exchange.make_up_missing_key();
        self
    }

    /// The body, for checks that need no transaction. A refusal from here is not stored.
    pub fn body(&self) -> &T {
        &self.body
    }
}

impl<T> Idempotent<T> {
    /// Says whom authentication has shown to be asking. Each caller has keys of their own.
    ///
    /// The id appears in logs, so it must not be a secret. One that [looks
    /// unset](idem_runtime::looks_unset) makes the request a 500.
    pub fn caller(self, id: impl StableKey) -> Idempotent<T, Caller> {
        Idempotent {
            exchange: self.exchange,
            body: self.body,
            caller: Caller(id.key_text().map(Cow::into_owned)),
        }
    }
}

impl<T> Idempotent<T, Caller> {
    /// Runs `handler`, or answers as it did when the caller first sent this request.
    ///
    /// `handler` is an `#[idempotent(key = "key", strategy = "dedup_table", replay = "…")]` function
    /// that takes the [`Keyed`] request, or a closure that passes the slot to one.
    ///
    /// It runs in a task of its own, which a client that hangs up does not cancel. That keeps the
    /// current span. A task-local value reaches it if the closure wraps its future in that scope.
    pub async fn run<DB, Fut, E, Via>(
        self,
        store: &Store<DB>,
        handler: impl FnOnce(Slot<DB>, Keyed<T>) -> Fut,
    ) -> Response
    where
        DB: Backend,
        Fut: Future<Output = Result<Reply<StoredResponse>, E>> + Send + 'static,
        E: HandlerError<Via> + Send + 'static,
    {
        let answer = self.exchange.run(store, self.caller.0, self.body, handler);
        match answer.await {
            Ok(response) => response.map(Body::from),
            Err(error) => respond::to_error(error),
        }
    }
}

impl<S: Send + Sync, T: FromRequest<S>> FromRequest<S> for Idempotent<T> {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let key = read_key(request.headers()).map_err(Problem::into_response)?;
        let declared = request.body().size_hint().lower();
        let (head, body) = request.with_limited_body().into_parts();
        // The limit shows in the hint, so a body that is announced as too large is never waited for.
        if body.size_hint().lower() < declared {
            return Err(Problem::BodyTooLarge.into_response());
        }
        let bytes = read(body).await.map_err(Problem::into_response)?;
        // `Router::nest` takes its prefix off the request's own.
        let original = head.extensions.get::<OriginalUri>();
        let uri = original.map_or(&head.uri, |original| &original.0);
        let exchange = Exchange::new(key, &head.method, uri, &head.headers, &bytes)
            .map_err(Problem::into_response)?;
        let body = T::from_request(Request::from_parts(head, bytes.into()), state).await;
        let body = body.map_err(IntoResponse::into_response)?;
        Ok(Self {
            exchange,
            body,
            caller: (),
        })
    }
}

/// Reads a body that has its limit already.
async fn read(body: Body) -> Result<Bytes, Problem> {
    let mut request = Request::new(body);
    DefaultBodyLimit::disable().apply(&mut request);
    let bytes = Bytes::from_request(request, &()).await;
    bytes.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => Problem::BodyTooLarge,
        _ => Problem::BodyIncomplete,
    })
}

impl<T, C> fmt::Debug for Idempotent<T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Idempotent").finish_non_exhaustive()
    }
}
