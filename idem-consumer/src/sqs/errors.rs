//! Which of SQS's errors waiting can mend.

use std::error::Error as StdError;
use std::fmt;

use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};

use crate::SourceError;

pub(super) fn failure<E, R>(error: SdkError<E, R>) -> SourceError
where
    E: ProvideErrorMetadata + StdError + Send + Sync + 'static,
    R: fmt::Debug + Send + Sync + 'static,
{
    if error.code().is_some_and(is_lasting) || matches!(error, SdkError::ConstructionFailure(_)) {
        SourceError::fatal(error)
    } else {
        SourceError::unavailable(error)
    }
}

pub(super) fn is_lasting(code: &str) -> bool {
    match code {
        "AWS.SimpleQueueService.NonExistentQueue"
        | "QueueDoesNotExist"
        | "AccessDenied"
        | "AccessDeniedException"
        | "InvalidAddress" => true,
        "KMS.ThrottlingException" | "KmsThrottled" => false,
        // The queue's encryption key is disabled, gone or forbidden.
        _ => code.starts_with("KMS.") || code.starts_with("Kms"),
    }
}
