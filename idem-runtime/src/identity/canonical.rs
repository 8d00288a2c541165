//! One text for equal values, whatever the order of their maps and sets.
//!
//! Fingerprints are made of it, so it is frozen: see `docs/stored-format.md`. JSON would not do, since it
//! has no keys but strings, takes NaN for `null`, and keeps the order of a `HashSet`.

use std::any::type_name;
use std::fmt::Error;

use serde::Serializer;
use serde::ser::{self, Serialize};

/// # Errors
///
/// Only if the value's own `Serialize` fails. Its message may quote the value, and is dropped.
pub(super) fn text<T: Serialize + ?Sized>(value: &T) -> Result<String, Error> {
    let text = value.serialize(Canonical)?;
    Ok(text.unwrap_or_else(|| "null".to_owned()))
}

/// `None` stands for Rust's `None`, which a struct leaves out.
type Text = Result<Option<String>, Error>;

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

fn tagged(variant: &str, content: &str) -> String {
    format!("{{{}:{content}}}", quoted(variant))
}

struct Canonical;

macro_rules! displayed {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(self, value: $type) -> Text {
            Ok(Some(value.to_string()))
        }
    )*};
}

/// Methods that begin a value of several parts.
macro_rules! compounds {
    ($($method:ident($($argument:tt: $type:ty),*) => $variant:expr;)*) => {$(
        fn $method(self, $($argument: $type),*) -> Result<Parts, Error> {
            Ok(Parts { variant: $variant, texts: Vec::new() })
        }
    )*};
}

impl Serializer for Canonical {
    type Ok = Option<String>;
    type Error = Error;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    displayed!(
        serialize_bool: bool, serialize_f32: f32, serialize_f64: f64,
        serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128,
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128
    );

    compounds! {
        serialize_seq(_: Option<usize>) => None;
        serialize_tuple(_: usize) => None;
        serialize_tuple_struct(_: &'static str, _: usize) => None;
        serialize_tuple_variant(_: &'static str, _: u32, variant: &'static str, _: usize) => Some(variant);
        serialize_map(_: Option<usize>) => None;
        serialize_struct(_: &'static str, _: usize) => None;
        serialize_struct_variant(_: &'static str, _: u32, variant: &'static str, _: usize) => Some(variant);
    }

    fn serialize_char(self, value: char) -> Text {
        self.collect_str(&value)
    }

    fn serialize_str(self, value: &str) -> Text {
        Ok(Some(quoted(value)))
    }

    fn serialize_bytes(self, value: &[u8]) -> Text {
        self.collect_seq(value)
    }

    fn serialize_none(self) -> Text {
        Ok(None)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Text {
        text(value).map(Some)
    }

    fn serialize_unit(self) -> Text {
        Ok(Some("null".to_owned()))
    }

    fn serialize_unit_struct(self, _: &'static str) -> Text {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Text {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Text {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Text {
        Ok(Some(tagged(variant, &text(value)?)))
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Text {
        let mut parts = self.serialize_seq(None)?;
        items.into_iter().try_for_each(|item| parts.push(&item))?;
        // serde has no notion of a set, so only its type's name shows that the order is chance.
        let collection = type_name::<I>().split('<').next().unwrap_or_default();
        if collection.ends_with("Set") {
            parts.texts.sort_unstable();
        }
        Ok(Some(parts.list()))
    }
}

/// The items of a list, or the `name:value` entries of a map or a struct.
struct Parts {
    variant: Option<&'static str>,
    texts: Vec<String>,
}

impl Parts {
    fn push<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), Error> {
        text(item).map(|text| self.texts.push(text))
    }

    fn list(self) -> String {
        self.between('[', ']')
    }

    fn map(mut self) -> String {
        self.texts.sort_unstable();
        self.between('{', '}')
    }

    fn between(self, open: char, close: char) -> String {
        let content = format!("{open}{}{close}", self.texts.join(","));
        match self.variant {
            Some(variant) => tagged(variant, &content),
            None => content,
        }
    }
}

macro_rules! lists {
    ($($list:ident::$method:ident),*) => {$(
        impl ser::$list for Parts {
            type Ok = Option<String>;
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), Error> {
                self.push(item)
            }

            fn end(self) -> Text {
                Ok(Some(self.list()))
            }
        }
    )*};
}

lists!(
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field,
    SerializeTupleVariant::serialize_field
);

macro_rules! structs {
    ($($struct:ident),*) => {$(
        impl ser::$struct for Parts {
            type Ok = Option<String>;
            type Error = Error;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<(), Error> {
                // So that a new optional field changes nothing for the messages that lack it.
                let entry = value.serialize(Canonical)?.map(|value| format!("{}:{value}", quoted(name)));
                self.texts.extend(entry);
                Ok(())
            }

            fn end(self) -> Text {
                Ok(Some(self.map()))
            }
        }
    )*};
}

structs!(SerializeStruct, SerializeStructVariant);

impl ser::SerializeMap for Parts {
    type Ok = Option<String>;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        self.push(key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        let entry = self.texts.last_mut().ok_or(Error)?;
        entry.push(':');
        entry.push_str(&text(value)?);
        Ok(())
    }

    fn end(self) -> Text {
        Ok(Some(self.map()))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, HashMap, HashSet};

    use serde::Serialize;
    use serde_json::{Value, json};

    use super::text;

    #[derive(Serialize)]
    enum Shape {
        Unit,
        Newtype(Option<u8>),
        Tuple(char, f64),
        Struct { z: u128, a: Option<bool>, m: () },
    }

    /// Stored fingerprints depend on it.
    #[test]
    fn the_text_is_frozen() {
        let value = (
            [Shape::Unit, Shape::Newtype(None), Shape::Tuple('"', 2.0)],
            Shape::Struct {
                z: u128::MAX,
                a: None,
                m: (),
            },
            HashMap::from([((2, "b\\"), f64::NAN), ((10, "é\n"), 0.1)]),
            HashSet::from([3, 20, 1]),
            vec![3, 20, 1],
        );
        assert_eq!(
            text(&value).unwrap(),
            "[[\"Unit\",{\"Newtype\":null},{\"Tuple\":[\"\\\"\",2]}],\
             {\"Struct\":{\"m\":null,\"z\":340282366920938463463374607431768211455}},\
             {[10,\"é\n\"]:0.1,[2,\"b\\\\\"]:NaN},[1,20,3],[3,20,1]]"
        );
    }

    #[test]
    fn maps_and_sets_read_the_same_in_any_order() {
        let mut random = fastrand::Rng::with_seed(16);
        let mut entries: Vec<_> = (0..30).map(|key| (key, random.u8(..))).collect();
        let mut nested = || {
            random.shuffle(&mut entries);
            let map: HashMap<_, _> = entries.iter().copied().collect();
            let set: HashSet<_> = entries.iter().copied().collect();
            text(&vec![BTreeMap::from([("in", (map, set))])]).unwrap()
        };
        let first = nested();
        (0..100).for_each(|_| assert_eq!(nested(), first));
    }

    /// From few parts, so that values which differ only in their punctuation come up.
    fn any_value(random: &mut fastrand::Rng, depth: u32) -> Value {
        const WORDS: [&str; 8] = ["", "1", "null", "\"", "\\", "\",\"", "\":\"", "\\\",\""];
        let word = |random: &mut fastrand::Rng| WORDS[random.usize(..WORDS.len())];
        let count = 0..random.u8(..3);
        match random.u8(..if depth == 0 { 3 } else { 5 }) {
            0 => Value::Null,
            1 => json!(random.u8(..3)),
            2 => json!(word(random)),
            3 => count.map(|_| any_value(random, depth - 1)).collect(),
            _ => count
                .map(|_| (word(random), any_value(random, depth - 1)))
                .collect(),
        }
    }

    #[test]
    fn different_values_have_different_texts() {
        let (mut random, mut seen) = (fastrand::Rng::with_seed(16), HashMap::new());
        for _ in 0..20_000 {
            let value = any_value(&mut random, 2);
            let first = seen.entry(text(&value).unwrap());
            assert_eq!(*first.or_insert_with(|| value.clone()), value);
        }
        assert!(seen.len() > 1000);
    }
}
