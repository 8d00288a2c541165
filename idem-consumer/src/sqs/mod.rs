//! Amazon SQS, through [`aws_sdk_sqs`].

mod attributes;
mod errors;
mod group;
mod receipt;
mod sink;

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{
    ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry,
    MessageAttributeValue, MessageSystemAttributeName as System, QueueAttributeName,
};
use futures_util::future::join_all;

use self::attributes::Attributes;
use self::errors::failure;
use self::group::Place;
pub use self::receipt::SqsReceipt;
use self::receipt::{Received, SQS_LIMIT, in_batches};
pub use self::sink::SqsSink;
use self::sink::is_fifo;
use crate::sink::was_taken;
use crate::source::{CALL_LIMIT, RECEIVE_BYTES, error_header, within};
use crate::{Delivery, History, Message, Position, SinkError, Source, SourceError};

const LONG_POLL_SECONDS: u16 = 10;
/// How many more calls may follow, side by side, one that came back full.
const BURST: usize = 7;
/// The most messages that a queue lets its consumers hold.
const IN_FLIGHT_LIMIT: usize = 120_000;

/// Reads an SQS queue, standard or FIFO. The messages of a FIFO group run in order.
///
/// ```no_run
/// # fn example(client: aws_sdk_sqs::Client, queue_url: String) {
/// let source = idem_consumer::sqs::SqsSource::new(client, queue_url);
/// # }
/// ```
#[derive(Debug)]
pub struct SqsSource {
    client: Client,
    queue_url: String,
    dead_letter_sink: Option<SqsSink>,
    visibility_seconds: u16,
}

impl SqsSource {
    /// Reads the queue at `queue_url`.
    pub fn new(client: Client, queue_url: impl Into<String>) -> Self {
        Self {
            client,
            queue_url: queue_url.into(),
            dead_letter_sink: None,
            visibility_seconds: 30,
        }
    }

    /// How long after a crash the messages that were held come again. While the consumer lives it
    /// keeps extending this. The default is 30 seconds, whatever the queue's own setting, and SQS
    /// takes whole seconds from 1 to 12 hours.
    #[must_use]
    pub fn visibility_timeout(mut self, timeout: Duration) -> Self {
        let seconds = u16::try_from(timeout.as_secs()).unwrap_or(u16::MAX);
        self.visibility_seconds = seconds.clamp(1, 12 * 60 * 60);
        self
    }

    /// Sends dead letters to this queue instead of the store. The error goes in an `idem-error`
    /// attribute, unless the message has ten attributes already. A message that is too large for
    /// the queue is parked in the store after all.
    #[must_use]
    pub fn dead_letter_queue(mut self, queue_url: impl Into<String>) -> Self {
        self.dead_letter_sink = Some(SqsSink::new(self.client.clone(), queue_url));
        self
    }

    async fn fetch(
        &self,
        count: usize,
        wait_seconds: u16,
    ) -> Result<Vec<Delivery<SqsReceipt>>, SourceError> {
        let request = self
            .client
            .receive_message()
            .queue_url(&self.queue_url)
            .max_number_of_messages(count.min(SQS_LIMIT).try_into().unwrap_or(1))
            .wait_time_seconds(wait_seconds.into())
            .visibility_timeout(self.visibility_seconds.into())
            .message_attribute_names("All")
            .message_system_attribute_names(System::All);
        let limit = CALL_LIMIT + Duration::from_secs(wait_seconds.into());
        let output = within(limit, async { request.send().await.map_err(failure) }).await?;
        let mut deliveries = Vec::new();
        for message in output.messages.into_iter().flatten() {
            deliveries.push(self.delivery(message, &deliveries));
        }
        Ok(deliveries)
    }

    fn delivery(
        &self,
        mut received: aws_sdk_sqs::types::Message,
        earlier: &[Delivery<SqsReceipt>],
    ) -> Delivery<SqsReceipt> {
        let queue = self.queue_url.rsplit('/').next().unwrap_or_default();
        let id = received.message_id().unwrap_or_default();
        let attributes = received.message_attributes.iter().flatten();
        // A standard queue can have groups too, for fairness, but keeps no order within them.
        let group = system(&received, &System::MessageGroupId).filter(|_| is_fifo(queue));
        let message = Message {
            topic: queue.to_owned(),
            key: group.map(|group| group.to_owned().into()),
            headers: attributes
                .map(|(name, value)| attributes::header(name, value))
                .collect(),
            position: Position::new(format!("sqs queue {queue} message {id}")),
            body: received.body.take().map(Into::into),
        };
        let ahead = earlier
            .iter()
            .rfind(|earlier| message.key.is_some() && earlier.message.key == message.key);
        let place = ahead.map_or_else(Place::default, |ahead| ahead.receipt.0.place.next());
        let receipt = SqsReceipt(Arc::new(Received {
            message: received,
            place,
        }));
        Delivery { message, receipt }
    }

    async fn delete(&self, receipts: &[SqsReceipt]) -> Result<(), SourceError> {
        let entry = |id, handle| {
            DeleteMessageBatchRequestEntry::builder()
                .id(id)
                .set_receipt_handle(handle)
                .build()
        };
        in_batches(receipts, entry, Place::was_deleted, async |entries| {
            let request = self
                .client
                .delete_message_batch()
                .queue_url(&self.queue_url);
            Ok(request
                .set_entries(Some(entries))
                .send()
                .await
                .map_err(failure)?
                .failed)
        })
        .await
    }

    async fn send_dead_letter(
        &self,
        message: &Message,
        mut attributes: Attributes,
        id: Option<&str>,
        error: &str,
    ) -> Result<bool, SourceError> {
        let Some(sink) = &self.dead_letter_sink else {
            return Ok(false);
        };
        if attributes.len() < SQS_LIMIT {
            let (name, error) = error_header(error);
            // Quoted, because SQS refuses some characters, and an empty value.
            let text = format!("{error:?}");
            let value = MessageAttributeValue::builder()
                .data_type("String")
                .string_value(text)
                .build();
            attributes.insert(name.to_owned(), value.map_err(SourceError::fatal)?);
        }
        let id = id.map_or_else(|| uuid::Uuid::new_v4().to_string(), str::to_owned);
        let call = async {
            sink.send_entry(&sink.entry(&id, message, attributes)?)
                .await
        };
        match call.await {
            Err(SinkError::Unavailable(cause)) => Err(SourceError::Unavailable(cause)),
            Err(SinkError::Fatal(cause)) => Err(SourceError::Fatal(cause)),
            // One message, too large for that queue, must not stop all the others.
            sent => Ok(was_taken(sent)),
        }
    }

    async fn hide(&self, receipts: &[SqsReceipt], seconds: u16) -> Result<(), SourceError> {
        let entry = |id, handle| {
            ChangeMessageVisibilityBatchRequestEntry::builder()
                .id(id)
                .set_receipt_handle(handle)
                .visibility_timeout(seconds.into())
                .build()
        };
        in_batches(
            receipts,
            entry,
            |_| (),
            async |entries| {
                let request = self
                    .client
                    .change_message_visibility_batch()
                    .queue_url(&self.queue_url);
                Ok(request
                    .set_entries(Some(entries))
                    .send()
                    .await
                    .map_err(failure)?
                    .failed)
            },
        )
        .await
    }
}

impl Source for SqsSource {
    type Receipt = SqsReceipt;

    async fn receive(&self, limit: usize) -> Result<Vec<Delivery<SqsReceipt>>, SourceError> {
        let mut deliveries = self.fetch(limit, LONG_POLL_SECONDS).await?;
        if deliveries.len() == SQS_LIMIT {
            // FIFO order holds, since SQS gives a group to one call at a time. A failure here will
            // show in the next long poll.
            let bytes: usize = deliveries.iter().map(|each| each.message.size()).sum();
            let calls = (limit.saturating_sub(SQS_LIMIT) / SQS_LIMIT)
                .min(BURST)
                .min(RECEIVE_BYTES / bytes.max(1));
            let more = join_all((0..calls).map(|_| self.fetch(SQS_LIMIT, 0))).await;
            deliveries.extend(more.into_iter().flatten().flatten());
        }
        Ok(deliveries)
    }

    async fn ack(&self, mut receipts: Vec<SqsReceipt>) -> Result<(), SourceError> {
        let mut result = Ok(());
        loop {
            let due: Vec<_> = receipts
                .extract_if(.., |receipt| receipt.0.place.may_be_deleted())
                .collect();
            if due.is_empty() {
                return result;
            }
            result = result.and(self.delete(&due).await);
        }
    }

    fn keep_alive_interval(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.visibility_seconds.into()) / 3)
    }

    async fn keep_alive(&self, receipts: Vec<SqsReceipt>) -> Result<(), SourceError> {
        self.hide(&receipts, self.visibility_seconds).await
    }

    fn unacked_limit(&self) -> Option<usize> {
        Some(IN_FLIGHT_LIMIT)
    }

    fn history(&self, receipt: &SqsReceipt) -> History {
        match system(&receipt.0.message, &System::ApproximateReceiveCount) {
            Some("1") => History::First,
            Some(_) => History::Repeated,
            None => History::Unknown,
        }
    }

    async fn lag(&self) -> Result<Option<u64>, SourceError> {
        let waiting = QueueAttributeName::ApproximateNumberOfMessages;
        let request = self
            .client
            .get_queue_attributes()
            .queue_url(&self.queue_url);
        let output = request
            .attribute_names(waiting.clone())
            .send()
            .await
            .map_err(failure)?;
        Ok(output
            .attributes()
            .and_then(|all| all.get(&waiting)?.parse().ok()))
    }

    async fn dead_letter(
        &self,
        receipt: &SqsReceipt,
        message: &Message,
        error: &str,
    ) -> Result<bool, SourceError> {
        let attributes = receipt
            .0
            .message
            .message_attributes
            .clone()
            .unwrap_or_default();
        self.send_dead_letter(message, attributes, receipt.0.message.message_id(), error)
            .await
    }

    async fn dead_letter_postponed(
        &self,
        message: &Message,
        error: &str,
    ) -> Result<bool, SourceError> {
        self.send_dead_letter(
            message,
            attributes::from_headers(&message.headers),
            None,
            error,
        )
        .await
    }

    async fn close(self, unfinished: Vec<SqsReceipt>) -> Result<(), SourceError> {
        self.hide(&unfinished, 0).await
    }
}

fn system<'a>(message: &'a aws_sdk_sqs::types::Message, name: &System) -> Option<&'a str> {
    message.attributes()?.get(name).map(String::as_str)
}
