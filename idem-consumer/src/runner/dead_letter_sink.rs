//! Sends a consumer's dead letters to a sink.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::timeout;
use uuid::Uuid;

use crate::error::panic_text;
use crate::sink::was_taken;
use crate::source::error_header;
use crate::{Envelope, Message, Sink, SinkError};

/// A sink that is away must not hold up the consumer for long.
const CONFIRM_LIMIT: Duration = Duration::from_secs(5);

/// Takes a message and its error, and returns whether the sink has confirmed it.
pub(crate) type DeadLetterSink = dyn Fn(&Message, &str) -> BoxFuture<'static, bool> + Send + Sync;

pub(crate) fn erase(sink: impl Sink) -> Box<DeadLetterSink> {
    let sink = Arc::new(sink);
    Box::new(move |message, error| {
        let ((name, error), sink) = (error_header(error), Arc::clone(&sink));
        let message = message
            .clone()
            .with_header("idem-topic", message.topic.escape_debug().to_string())
            .with_header(name, error.replace(char::is_control, " "));
        // A broker that had seen the original's id could take the dead letter for a copy.
        let envelope = Envelope::new(Uuid::new_v4(), message);
        Box::pin(async move {
            let call = AssertUnwindSafe(async { sink.send(&envelope).await }).catch_unwind();
            was_taken(match timeout(CONFIRM_LIMIT, call).await {
                Ok(Ok(sent)) => sent,
                Ok(Err(panic)) => Err(SinkError::unavailable(panic_text(&*panic))),
                Err(late) => Err(SinkError::unavailable(late)),
            })
        })
    })
}
