//! Publishing to an SQS queue.

use std::slice;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::error::ProvideErrorMetadata;
use aws_sdk_sqs::types::{BatchResultErrorEntry, SendMessageBatchRequestEntry as Entry};
use sha2::{Digest, Sha256};

use super::attributes::{self, Attributes};
use super::errors::{failure, is_lasting};
use super::receipt::SQS_LIMIT;
use crate::sink::send_prepared;
use crate::source::{CALL_LIMIT, within};
use crate::{Envelope, Message, Sink, SinkError, SourceError};

/// Publishes to an SQS queue, standard or FIFO. A message is confirmed by its entry in the reply.
///
/// Headers become attributes, of which SQS takes ten, `idem-id` and `idem-key` among them. A body must be
/// text. On a FIFO queue the key is the group, and the id is the `MessageDeduplicationId`.
///
/// ```no_run
/// # fn example(client: aws_sdk_sqs::Client, queue_url: String) {
/// let sink = idem_consumer::sqs::SqsSink::new(client, queue_url);
/// # }
/// ```
#[derive(Debug)]
pub struct SqsSink {
    client: Client,
    queue_url: String,
}

impl SqsSink {
    /// Publishes to the queue at `queue_url`.
    pub fn new(client: Client, queue_url: impl Into<String>) -> Self {
        Self {
            client,
            queue_url: queue_url.into(),
        }
    }

    pub(super) fn entry(
        &self,
        id: &str,
        message: &Message,
        attributes: Attributes,
    ) -> Result<Entry, SinkError> {
        let body = str::from_utf8(message.body.as_deref().unwrap_or_default()).ok();
        let Some(body) = body.filter(|text| !text.is_empty() && text.chars().all(is_xml)) else {
            return Err(SinkError::refused(
                "SQS takes only a body of text, with no control characters; encode it, as with base64",
            ));
        };
        if attributes.len() > SQS_LIMIT {
            return Err(SinkError::refused(format!(
                "SQS takes {SQS_LIMIT} attributes, and with idem's own it has {}",
                attributes.len()
            )));
        }
        let mut entry = Entry::builder()
            .id("")
            .message_body(body)
            .set_message_attributes(Some(attributes));
        if is_fifo(&self.queue_url) {
            entry = entry
                .message_group_id(group(message.key.as_deref().unwrap_or(id.as_bytes())))
                .message_deduplication_id(id);
        }
        entry.build().map_err(SinkError::refused)
    }

    fn entry_for(&self, Envelope { id, message }: &Envelope) -> Result<Entry, SinkError> {
        let attributes = attributes::from_headers(&message.headers);
        self.entry(&id.to_string(), message, attributes)
    }

    pub(super) async fn send_entry(&self, entry: &Entry) -> Result<(), SinkError> {
        self.request(slice::from_ref(entry)).await?.remove(0)
    }

    async fn send_entries(&self, entries: Vec<Entry>) -> Vec<Result<(), SinkError>> {
        if entries.is_empty() {
            return Vec::new();
        }
        match self.request(&entries).await {
            Ok(results) => results,
            // They may be too large together, or one may have spoilt the request.
            Err(SinkError::Refused(_)) => {
                let alone = entries.iter().map(|entry| self.send_entry(entry));
                futures_util::future::join_all(alone).await
            }
            Err(error) => error.for_all(entries.len()),
        }
    }

    async fn request(&self, entries: &[Entry]) -> Result<Vec<Result<(), SinkError>>, SinkError> {
        let ids = || (0..entries.len()).map(|index| index.to_string());
        let mut request = self.client.send_message_batch().queue_url(&self.queue_url);
        for (id, mut entry) in ids().zip(entries.iter().cloned()) {
            entry.id = id;
            request = request.entries(entry);
        }
        let output = match within(CALL_LIMIT, async { Ok(request.send().await) }).await {
            Ok(Ok(output)) => output,
            Ok(Err(error)) if error.code().is_some_and(is_about_content) => {
                return Err(SinkError::refused(error));
            }
            Ok(Err(error)) => return Err(of_source(failure(error))),
            Err(silence) => return Err(of_source(silence)),
        };
        let result = |id: String| match output.failed().iter().find(|it| it.id == id) {
            Some(failed) => Err(of_entry(failed)),
            None if output.successful().iter().any(|it| it.id == id) => Ok(()),
            None => Err(SinkError::unavailable("the reply does not mention it")),
        };
        Ok(ids().map(result).collect())
    }
}

impl Sink for SqsSink {
    async fn send(&self, envelope: &Envelope) -> Result<(), SinkError> {
        self.send_entry(&self.entry_for(envelope)?).await
    }

    fn concurrency(&self) -> usize {
        16
    }

    fn batch_size(&self) -> usize {
        SQS_LIMIT
    }

    async fn send_batch(&self, envelopes: &[Envelope]) -> Vec<Result<(), SinkError>> {
        let prepared = envelopes.iter().map(|it| self.entry_for(it)).collect();
        send_prepared(prepared, |entries| self.send_entries(entries)).await
    }
}

pub(super) fn is_fifo(queue: &str) -> bool {
    queue.strip_suffix(".fifo").is_some()
}

fn is_xml(character: char) -> bool {
    matches!(character, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

/// The key, or its hash if SQS would not take it.
fn group(key: &[u8]) -> String {
    if (1..=128).contains(&key.len()) && key.iter().all(u8::is_ascii_graphic) {
        return String::from_utf8_lossy(key).into_owned();
    }
    let hash = Sha256::digest(key);
    format!(
        "{:032x}",
        u128::from_be_bytes(std::array::from_fn(|index| hash[index]))
    )
}

fn is_about_content(code: &str) -> bool {
    let code = code.strip_prefix("AWS.SimpleQueueService.").unwrap_or(code);
    matches!(
        code,
        "BatchRequestTooLong"
            | "InvalidParameterValue"
            | "InvalidMessageContents"
            | "MessageAttributesInvalid"
    )
}

fn of_source(error: SourceError) -> SinkError {
    match error {
        SourceError::Unavailable(cause) => SinkError::Unavailable(cause),
        SourceError::Fatal(cause) => SinkError::Fatal(cause),
    }
}

fn of_entry(failed: &BatchResultErrorEntry) -> SinkError {
    let (code, why) = (failed.code(), failed.message().unwrap_or_default());
    let cause = format!("{code}: {why}");
    if is_lasting(code) {
        SinkError::fatal(cause)
    } else if failed.sender_fault && !code.contains("Throttl") {
        SinkError::refused(cause)
    } else {
        SinkError::unavailable(cause)
    }
}
