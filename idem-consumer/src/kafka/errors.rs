//! What librdkafka's errors mean.

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

pub(super) fn is_fatal(error: &KafkaError) -> bool {
    matches!(
        error,
        KafkaError::MessageConsumptionFatal(_)
            | KafkaError::MessageConsumption(
                // librdkafka can skip records that it cannot read, and a later commit would lose them.
                Code::BadMessage
                    | Code::BadCompression
                    | Code::NotImplemented
                    | Code::AutoOffsetReset
                    | Code::TopicAuthorizationFailed
                    | Code::GroupAuthorizationFailed
                    | Code::Fatal
            )
    )
}

pub(super) fn is_nothing_to_commit(error: &KafkaError) -> bool {
    error.rdkafka_error_code() == Some(Code::NoOffset)
}

pub(super) fn is_missing_topic(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::InvalidTopic)
    )
}
