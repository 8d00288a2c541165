//! A message's properties as headers, and those of what is published.

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use crate::source::error_header;
use crate::{Envelope, Header, History};

const PERSISTENT: u8 = 2;

type Getter = fn(&BasicProperties) -> &Option<ShortString>;
type Setter = fn(BasicProperties, ShortString) -> BasicProperties;

/// The text properties that a dead letter keeps, with their names as headers.
const COPIED: [(&str, Getter, Setter); 7] = [
    (
        "amqp.app_id",
        BasicProperties::app_id,
        BasicProperties::with_app_id,
    ),
    (
        "amqp.content_encoding",
        BasicProperties::content_encoding,
        BasicProperties::with_content_encoding,
    ),
    (
        "amqp.content_type",
        BasicProperties::content_type,
        BasicProperties::with_content_type,
    ),
    (
        "amqp.correlation_id",
        BasicProperties::correlation_id,
        BasicProperties::with_correlation_id,
    ),
    (
        "amqp.message_id",
        BasicProperties::message_id,
        BasicProperties::with_message_id,
    ),
    (
        "amqp.reply_to",
        BasicProperties::reply_to,
        BasicProperties::with_reply_to,
    ),
    (
        "amqp.type",
        BasicProperties::kind,
        BasicProperties::with_type,
    ),
];

/// A client cannot learn a quorum queue's delivery limit, so it takes no chances past this.
const SAFE_RETURNS: u64 = 1;

pub(super) fn history(redelivered: bool, headers: &[Header]) -> History {
    let count = headers
        .iter()
        .find(|header| header.name == "x-delivery-count");
    let returns = count.and_then(number::<u64>).unwrap_or(0);
    match redelivered {
        true if returns > SAFE_RETURNS => History::Endangered,
        true => History::Repeated,
        false => History::First,
    }
}

fn number<T: std::str::FromStr>(header: &Header) -> Option<T> {
    str::from_utf8(header.value.as_deref()?).ok()?.parse().ok()
}

/// Undoes [`headers`] as far as it can: a typed value stays text.
pub(super) fn from_headers(headers: &[Header]) -> BasicProperties {
    let (mut properties, mut table) = (BasicProperties::default(), FieldTable::default());
    for header in headers {
        let copied = COPIED.iter().find(|(name, ..)| *name == header.name);
        let text = header
            .value
            .as_deref()
            .and_then(|value| ShortString::try_new(str::from_utf8(value).ok()?).ok());
        if let (Some((.., set)), Some(text)) = (copied, text) {
            properties = set(properties, text);
        } else if let ("amqp.priority", Some(priority)) = (&*header.name, number(header)) {
            properties = properties.with_priority(priority);
        } else if let ("amqp.timestamp", Some(timestamp)) = (&*header.name, number(header)) {
            properties = properties.with_timestamp(timestamp);
        } else if let Ok(name) = ShortString::try_new(header.name.as_str()) {
            let value = header
                .value
                .clone()
                .map(|value| AMQPValue::LongString(value.into()));
            table.insert(name, value.unwrap_or(AMQPValue::Void));
        }
    }
    properties.with_headers(table)
}

pub(super) fn of_outgoing(Envelope { id, message }: &Envelope) -> BasicProperties {
    let properties = from_headers(&message.headers).with_delivery_mode(PERSISTENT);
    match properties.message_id() {
        Some(_) => properties,
        None => properties.with_message_id(id.to_string().into()),
    }
}

pub(super) fn headers(properties: &BasicProperties) -> Vec<Header> {
    let text = |value: &Option<ShortString>| value.as_ref().map(ToString::to_string);
    let named = [
        ("amqp.app_id", text(properties.app_id())),
        ("amqp.content_encoding", text(properties.content_encoding())),
        ("amqp.content_type", text(properties.content_type())),
        ("amqp.correlation_id", text(properties.correlation_id())),
        ("amqp.expiration", text(properties.expiration())),
        ("amqp.message_id", text(properties.message_id())),
        (
            "amqp.priority",
            properties.priority().map(|value| value.to_string()),
        ),
        ("amqp.reply_to", text(properties.reply_to())),
        (
            "amqp.timestamp",
            properties.timestamp().map(|value| value.to_string()),
        ),
        ("amqp.type", text(properties.kind())),
        ("amqp.user_id", text(properties.user_id())),
    ];
    let table = properties.headers().iter().flatten();
    let own = table.map(|(name, value)| Header {
        name: name.to_string(),
        value: bytes(value),
    });
    let named = named
        .into_iter()
        .filter_map(|(name, value)| Some(Header::new(name, value?)));
    own.chain(named).collect()
}

/// Text and bytes as they are, and anything else as JSON, which for a number is its digits.
fn bytes(value: &AMQPValue) -> Option<Vec<u8>> {
    match value {
        AMQPValue::Void => None,
        AMQPValue::ShortString(text) => Some(text.as_str().into()),
        AMQPValue::LongString(text) => Some(text.as_bytes().into()),
        AMQPValue::ByteArray(bytes) => Some(bytes.as_slice().into()),
        // serde wraps the value in an object whose one member names its type.
        _ => {
            let tagged = serde_json::to_value(value).ok()?;
            Some(tagged.as_object()?.values().next()?.to_string().into())
        }
    }
}

/// The original's properties, less those that would expire the copy (`expiration`), get it refused
/// (`user_id`) or send it elsewhere too (`CC`).
pub(super) fn of_dead_letter(
    original: &BasicProperties,
    routing_key: &str,
    error: &str,
) -> BasicProperties {
    let mut headers = original
        .headers()
        .clone()
        .unwrap_or_default()
        .inner()
        .clone();
    headers.remove("CC");
    headers.insert(
        "idem-routing-key".into(),
        AMQPValue::LongString(routing_key.into()),
    );
    let (name, error) = error_header(error);
    headers.insert(name.into(), AMQPValue::LongString(error.into()));

    let mut copy = BasicProperties::default()
        .with_delivery_mode(PERSISTENT)
        .with_headers(headers.into());
    for (_, get, set) in COPIED {
        if let Some(value) = get(original) {
            copy = set(copy, value.clone());
        }
    }
    if let Some(priority) = original.priority() {
        copy = copy.with_priority(*priority);
    }
    if let Some(timestamp) = original.timestamp() {
        copy = copy.with_timestamp(*timestamp);
    }
    copy
}
