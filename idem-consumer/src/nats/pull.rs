//! One pull request at a time, read as its messages arrive.
//!
//! A request stays open between calls. Waiting for its end would hold back the messages that it has
//! brought whenever the server cannot fill it.

use std::collections::VecDeque;
use std::time::Duration;

use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::consumer::pull::Batch;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;

use super::config::Limits;
use crate::BoxError;

#[derive(Default)]
pub(super) struct Puller {
    /// Messages that have arrived and were not yet handed over.
    pub arrived: VecDeque<Message>,
    request: Option<Request>,
    /// Set when the next message alone is over a request's limit in bytes.
    next_is_large: bool,
}

struct Request {
    messages: Batch,
    overdue: Instant,
    is_answered: bool,
}

impl Puller {
    /// Waits until a message has arrived, or a whole request has brought none.
    pub async fn wait(
        &mut self,
        consumer: &PullConsumer,
        wanted: usize,
        limits: Limits,
    ) -> Result<(), BoxError> {
        self.collect()?;
        if !self.arrived.is_empty() {
            return Ok(());
        }
        let request = if let Some(open) = &mut self.request {
            open
        } else {
            let request = consumer.batch().expires(limits.request_expiry);
            let request = if std::mem::take(&mut self.next_is_large) {
                request.max_messages(1)
            } else {
                request
                    .max_messages(wanted.min(limits.request_messages))
                    .max_bytes(limits.request_bytes)
            };
            self.request.insert(Request {
                messages: request.messages().await?,
                overdue: Instant::now() + limits.request_expiry + Duration::from_secs(4),
                is_answered: false,
            })
        };
        let next = request.messages.next().await;
        // The client ends a request that got no answer just as it ends an empty one, only later.
        let was_silent = next.is_none() && !request.is_answered && request.overdue < Instant::now();
        self.accept(next)?;
        if was_silent {
            return Err("the server did not answer a pull request".into());
        }
        self.collect()
    }

    /// Takes what the open request has brought, without waiting.
    pub fn collect(&mut self) -> Result<(), BoxError> {
        while let Some(request) = &mut self.request
            && let Some(next) = request.messages.next().now_or_never()
        {
            self.accept(next)?;
        }
        Ok(())
    }

    /// Gets `count` messages, or as many as there are, and sorts them as their stream has them.
    pub async fn gather_in_order(
        &mut self,
        consumer: &PullConsumer,
        count: usize,
        limits: Limits,
    ) -> Result<(), BoxError> {
        let (mut gathered, mut empty_waits) = (Vec::new(), 0);
        // A wait also ends empty when a request is used up, or its next message is too large.
        while gathered.len() < count && empty_waits < 3 {
            self.wait(consumer, count - gathered.len(), limits).await?;
            empty_waits = if self.arrived.is_empty() {
                empty_waits + 1
            } else {
                0
            };
            gathered.extend(self.arrived.drain(..));
        }
        gathered.sort_by_cached_key(|message| message.info().map(|it| it.stream_sequence).ok());
        self.arrived = gathered.into();
        Ok(())
    }

    fn accept(&mut self, next: Option<Result<Message, BoxError>>) -> Result<(), BoxError> {
        let request = self.request.take();
        match next {
            Some(Ok(message)) => {
                self.arrived.push_back(message);
                self.request = request.map(|request| Request {
                    is_answered: true,
                    ..request
                });
            }
            // The client has no type for this status.
            Some(Err(error)) if error.to_string().contains("Exceeds MaxBytes") => {
                self.next_is_large = request.is_some_and(|request| !request.is_answered);
            }
            Some(Err(error)) => return Err(error),
            None => {}
        }
        Ok(())
    }
}
