//! Reads a row's columns into a struct, and refuses one whose value Debezium did not have.
//!
//! PostgreSQL does not log a large value that an update left alone, and Debezium sends a placeholder for it.

use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, Error as _, MapAccess, Visitor};
use serde_json::{Error, Map, Value};

const PLACEHOLDER: &str = "__debezium_unavailable_value";

/// The placeholder as text, as `bytea` in base64 and in hex, and in a `uuid[]`.
const SPELLINGS: [&str; 4] = [
    PLACEHOLDER,
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
    "b68a35a7-17ad-35b3-af2a-ae46edb4545a",
];

pub(super) fn read<T: DeserializeOwned>(columns: &Map<String, Value>) -> Result<T, Error> {
    T::deserialize(MapAccessDeserializer::new(Columns(
        columns.iter().peekable(),
    )))
}

fn is_placeholder(value: &Value) -> bool {
    match value {
        // An `hstore` is a map, or JSON text, of the placeholder to itself.
        Value::String(text) => {
            SPELLINGS.contains(&&**text)
                || text
                    .strip_prefix("{\"")
                    .is_some_and(|it| it.starts_with(PLACEHOLDER))
        }
        Value::Object(map) => map.contains_key(PLACEHOLDER),
        Value::Array(items) if items.len() == 1 => is_placeholder(&items[0]),
        Value::Array(items) => items.iter().eq(PLACEHOLDER.as_bytes().iter().copied()),
        _ => false,
    }
}

struct Columns<'a>(std::iter::Peekable<serde_json::map::Iter<'a>>);

impl<'de> MapAccess<'de> for Columns<'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let name = self
            .0
            .peek()
            .map(|(name, _)| BorrowedStrDeserializer::new(name));
        name.map(|name| seed.deserialize(name)).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        match self.0.next() {
            Some((name, value)) if is_placeholder(value) => seed.deserialize(Unavailable(name)),
            Some((name, value)) => seed
                .deserialize(value)
                .map_err(|error| Error::custom(format!("column `{name}`: {error}"))),
            None => Err(Error::custom("no column is left")),
        }
    }
}

/// A column that can only be ignored.
struct Unavailable<'a>(&'a str);

impl<'de> Deserializer<'de> for Unavailable<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom(format!(
            "it has a placeholder for the column `{}`, which PostgreSQL did not log; run \
             `ALTER TABLE ... REPLICA IDENTITY FULL` at the source, then an incremental snapshot",
            self.0
        )))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier
    }
}
