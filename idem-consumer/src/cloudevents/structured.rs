//! Structured mode: the body is a JSON object of the attributes and the data.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::data::{Attributes, Payload};
use crate::{BoxError, Message, json};

pub(super) fn read(message: &Message) -> Result<(Attributes, Payload<'_>), BoxError> {
    let mut members: BTreeMap<String, Value> =
        json(message).map_err(|error| format!("it is no CloudEvent in JSON: {error}"))?;
    members.retain(|_, value| !value.is_null());
    let payload = match (members.remove("data"), members.remove("data_base64")) {
        (None, None) => Payload::Bytes((&[]).into()),
        (Some(Value::String(text)), None) => Payload::Text(text),
        (Some(_), None) => Payload::Member(message),
        (None, Some(encoded)) => {
            let bytes = encoded
                .as_str()
                .and_then(|it| BASE64_STANDARD.decode(it).ok());
            Payload::Bytes(bytes.ok_or("its `data_base64` is not base64")?.into())
        }
        (Some(_), Some(_)) => Err("it has both `data` and `data_base64`")?,
    };
    let mut attributes = Attributes::new();
    for (name, value) in members {
        let text = match value {
            Value::String(text) => text,
            // Read as a float, a long number could equal another event's.
            Value::Number(number) if name == "id" && !number.is_f64() => number.to_string(),
            _ if name == "id" || name == "source" => Err(format!("its `{name}` is not a string"))?,
            other => other.to_string(),
        };
        attributes.insert(name, text);
    }
    Ok((attributes, payload))
}
