//! What settles a delivery, and the calls that take ten of those at a time.

use std::fmt;
use std::sync::Arc;

use aws_sdk_sqs::types::BatchResultErrorEntry;
use futures_util::future::join_all;

use super::group::Place;
use crate::SourceError;

/// The most messages in one call, and the most attributes on one message.
pub(super) const SQS_LIMIT: usize = 10;

/// Settles one SQS delivery.
#[derive(Clone)]
pub struct SqsReceipt(pub(super) Arc<Received>);

pub(super) struct Received {
    /// Without its body.
    pub message: aws_sdk_sqs::types::Message,
    pub place: Place,
}

crate::never_a_key!(SqsReceipt);

impl fmt::Debug for SqsReceipt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SqsReceipt").finish_non_exhaustive()
    }
}

/// Makes one call for every ten receipts. A call can succeed while some of its entries fail.
pub(super) async fn in_batches<Entry, Fut>(
    receipts: &[SqsReceipt],
    entry: impl Fn(String, Option<String>) -> Result<Entry, aws_sdk_sqs::error::BuildError>,
    succeeded: impl Fn(&Place),
    call: impl Fn(Vec<Entry>) -> Fut,
) -> Result<(), SourceError>
where
    Fut: Future<Output = Result<Vec<BatchResultErrorEntry>, SourceError>>,
{
    let mut calls = Vec::new();
    for batch in receipts.chunks(SQS_LIMIT) {
        let handles = batch
            .iter()
            .map(|receipt| receipt.0.message.receipt_handle.clone());
        let entries = handles
            .enumerate()
            .map(|(id, handle)| entry(id.to_string(), handle));
        calls.push(call(
            entries
                .collect::<Result<_, _>>()
                .map_err(SourceError::fatal)?,
        ));
    }
    let mut result = Ok(());
    for (batch, answer) in receipts.chunks(SQS_LIMIT).zip(join_all(calls).await) {
        let refused = match answer {
            Ok(refused) => refused,
            Err(error) => {
                result = Err(error);
                continue;
            }
        };
        for (id, receipt) in batch.iter().enumerate() {
            match refused.iter().find(|entry| entry.id == id.to_string()) {
                None => succeeded(&receipt.0.place),
                Some(entry) => {
                    let refusal = format!("SQS refused an entry: {}", entry.code);
                    result = result.and(Err(SourceError::unavailable(refusal)));
                }
            }
        }
    }
    result
}
