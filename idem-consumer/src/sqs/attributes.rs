//! Message attributes as headers, and back.

use std::collections::HashMap;

use aws_sdk_sqs::primitives::Blob;
use aws_sdk_sqs::types::MessageAttributeValue;

use crate::Header;

pub(super) type Attributes = HashMap<String, MessageAttributeValue>;

pub(super) fn header(name: &str, value: &MessageAttributeValue) -> Header {
    let binary = value.binary_value().map(AsRef::as_ref);
    Header {
        name: name.to_owned(),
        value: value
            .string_value()
            .map(str::as_bytes)
            .or(binary)
            .map(Vec::from),
    }
}

/// A header no longer knows its type, so it becomes a string if it can be one.
pub(super) fn from_headers(headers: &[Header]) -> Attributes {
    let attribute = |header: &Header| {
        let bytes = header.value.as_deref()?;
        let value = match str::from_utf8(bytes) {
            Ok(text) if !text.contains(char::is_control) => MessageAttributeValue::builder()
                .data_type("String")
                .string_value(text),
            _ => MessageAttributeValue::builder()
                .data_type("Binary")
                .binary_value(Blob::new(bytes)),
        };
        Some((header.name.clone(), value.build().ok()?))
    };
    headers.iter().filter_map(attribute).collect()
}
