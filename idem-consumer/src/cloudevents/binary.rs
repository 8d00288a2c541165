//! Binary mode: the attributes are headers, and the body is the data.

use percent_encoding::percent_decode_str;

use super::data::{Attributes, Payload};
use crate::{BoxError, Header, Message};

/// Of Kafka; of HTTP and NATS; and the two of AMQP.
const PREFIXES: [&str; 4] = ["ce_", ESCAPED, "cloudevents_", "cloudevents:"];

/// The one prefix whose values are quoted and percent-encoded.
const ESCAPED: &str = "ce-";

pub(super) fn content_type(message: &Message) -> Option<&str> {
    let names = ["content-type", "amqp.content_type"];
    let is_it = |header: &&Header| names.iter().any(|it| header.name.eq_ignore_ascii_case(it));
    str::from_utf8(message.headers.iter().rfind(is_it)?.value.as_deref()?).ok()
}

pub(super) fn has_attributes(message: &Message) -> bool {
    let mut attributes = message.headers.iter().filter_map(attribute);
    attributes.any(|(_, name)| name == "id" || name == "specversion")
}

pub(super) fn read(message: &Message) -> Result<(Attributes, Payload<'_>), BoxError> {
    let mut attributes = Attributes::new();
    for header in &message.headers {
        let Some(((prefix, name), value)) = attribute(header).zip(header.value.as_deref()) else {
            continue;
        };
        let text = str::from_utf8(value).ok().and_then(|text| match prefix {
            ESCAPED => unescaped(text),
            _ => Some(text.to_owned()),
        });
        let text = text.ok_or_else(|| format!("its attribute {name:?} is not UTF-8"))?;
        attributes.insert(name, text);
    }
    if let Some(content_type) = content_type(message) {
        let entry = attributes.entry("datacontenttype".to_owned());
        entry.or_insert_with(|| content_type.to_owned());
    }
    let body = message.body.as_deref().unwrap_or_default();
    Ok((attributes, Payload::Bytes(body.into())))
}

/// The header's prefix, and the attribute that it carries.
fn attribute(header: &Header) -> Option<(&'static str, String)> {
    let name = header.name.to_ascii_lowercase();
    let mut prefixes = PREFIXES.into_iter();
    prefixes.find_map(|prefix| Some((prefix, name.strip_prefix(prefix)?.to_owned())))
}

fn unescaped(value: &str) -> Option<String> {
    let value = value.trim_ascii();
    let quoted = value.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    let value = quoted.map_or_else(|| value.to_owned(), without_backslashes);
    Some(percent_decode_str(&value).decode_utf8().ok()?.into_owned())
}

fn without_backslashes(quoted: &str) -> String {
    let mut characters = quoted.chars();
    let next = || match characters.next()? {
        '\\' => characters.next(),
        plain => Some(plain),
    };
    std::iter::from_fn(next).collect()
}
