//! Responses that tell a client to try again. Stored, one would answer every try.
//!
//! A handler may return one like any other. It then refuses to be stored, which rolls the handler
//! back, and leaves itself here for the client.

use std::cell::Cell;

use bytes::Bytes;
use http::{Response, StatusCode};

tokio::task_local! {
    static REFUSED: Cell<Option<Response<Bytes>>>;
}

pub(super) fn is_transient(status: StatusCode) -> bool {
    status.is_server_error()
        || matches!(
            status,
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_EARLY | StatusCode::TOO_MANY_REQUESTS
        )
}

pub(super) fn leave(response: &Response<Bytes>) {
    let _ = REFUSED.try_with(|refused| refused.set(Some(response.clone())));
}

/// The result of `work`, and the last response that was left meanwhile.
pub(super) fn catch<T>(
    work: impl Future<Output = T>,
) -> impl Future<Output = (T, Option<Response<Bytes>>)> {
    REFUSED.scope(Cell::new(None), async {
        (work.await, REFUSED.with(Cell::take))
    })
}
