//! An event's data, read the same whichever way it came.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::value::{Error, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Visitor};
use serde_json::Value;

use crate::{BoxError, Message, json};

pub(super) type Attributes = BTreeMap<String, String>;

pub(super) enum Payload<'a> {
    /// A body, or `data_base64`. Empty if the event has no data.
    Bytes(Cow<'a, [u8]>),
    /// A `data` member that is a string.
    Text(String),
    /// Any other `data` member. It is read from the message again, since a `Value` rounds long numbers.
    Member(&'a Message),
}

#[derive(Deserialize)]
struct Member<T> {
    data: T,
}

impl Payload<'_> {
    pub(super) fn read<T: DeserializeOwned>(self, attributes: &Attributes) -> Result<T, BoxError> {
        let declared = attributes.get("datacontenttype").map(|it| media_type(it));
        let is_json = declared.is_none_or(|it| it.ends_with("/json") || it.ends_with("+json"));
        Ok(match self {
            Self::Member(message) => json::<Member<T>>(message)?.data,
            Self::Text(text) if is_json => T::deserialize(Value::String(text))?,
            Self::Text(text) => T::deserialize(Raw(text.as_bytes()))?,
            Self::Bytes(bytes) if !is_json => T::deserialize(Raw(&bytes))?,
            Self::Bytes(bytes) if bytes.is_empty() => T::deserialize(Value::Null)?,
            Self::Bytes(bytes) => json(&Message::new(bytes.into_owned()))?,
        })
    }
}

/// A content type in lower case, without its parameters.
pub(super) fn media_type(content_type: &str) -> String {
    let (media_type, _) = content_type.split_once(';').unwrap_or((content_type, ""));
    media_type.trim().to_ascii_lowercase()
}

/// Data that is not JSON, as text or as bytes.
struct Raw<'a>(&'a [u8]);

impl<'de> Deserializer<'de> for Raw<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        // serde's own error would quote all of the data.
        let result: Result<_, Error> = match str::from_utf8(self.0) {
            Ok("") => visitor.visit_unit(),
            Ok(text) => visitor.visit_str(text),
            Err(_) => visitor.visit_bytes(self.0),
        };
        result.map_err(|_| {
            serde::de::Error::custom(
                "its content type is not JSON; have the producer declare `application/json`, or take a `String` or a \
                 `Vec<u8>`",
            )
        })
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(str::from_utf8(self.0).map_err(serde::de::Error::custom)?)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new(self.0.iter().copied()))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            [] => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct map struct enum identifier ignored_any
    }
}
