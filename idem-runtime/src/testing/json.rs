//! The same JSON message, as another serialiser or a newer producer would write it.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

/// A document whose fields keep their order and whose scalars keep their spelling, neither of
/// which `Value` does.
#[derive(Clone)]
pub(super) enum Json<'a> {
    Object(Vec<(String, Self)>),
    Array(Vec<Self>),
    Scalar(&'a str),
}

impl<'a> Json<'a> {
    pub(super) fn parse(payload: &'a [u8]) -> Option<Self> {
        // Unlike `RawValue`, `Value` limits the depth.
        serde_json::from_slice::<Value>(payload).ok()?;
        serde_json::from_slice(payload).ok().map(Self::of)
    }

    fn of(raw: &'a RawValue) -> Self {
        if let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(raw.get()) {
            let mut fields = Vec::from_iter(fields);
            fields.sort_by_key(|(_, value)| value.get().as_ptr());
            Self::Object(
                fields
                    .into_iter()
                    .map(|(name, value)| (name, Self::of(value)))
                    .collect(),
            )
        } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(raw.get()) {
            Self::Array(items.into_iter().map(Self::of).collect())
        } else {
            Self::Scalar(raw.get())
        }
    }

    pub(super) fn reordered(mut self) -> Vec<u8> {
        self.edit_objects(0, &mut |_, fields| fields.reverse());
        self.text().into()
    }

    /// With one more field in the objects at each depth where `decodes` accepts it. At others, the
    /// objects are maps, enums or strict structs.
    pub(super) fn extended(mut self, decodes: impl Fn(&[u8]) -> bool) -> Vec<u8> {
        let mut deepest = 0;
        self.edit_objects(0, &mut |depth, _| deepest = deepest.max(depth));
        for chosen in 0..=deepest {
            let mut extended = self.clone();
            extended.edit_objects(0, &mut |depth, fields| {
                if depth == chosen {
                    fields.push(("idem_test_kit".to_owned(), Self::Scalar("\"extra\"")));
                }
            });
            if decodes(extended.text().as_bytes()) {
                self = extended;
            }
        }
        self.text().into()
    }

    fn edit_objects(
        &mut self,
        depth: usize,
        edit: &mut impl FnMut(usize, &mut Vec<(String, Self)>),
    ) {
        match self {
            Self::Object(fields) => {
                edit(depth, fields);
                for (_, value) in fields {
                    value.edit_objects(depth + 1, edit);
                }
            }
            Self::Array(items) => {
                for item in items {
                    item.edit_objects(depth, edit);
                }
            }
            Self::Scalar(_) => {}
        }
    }

    fn text(&self) -> String {
        match self {
            Self::Object(fields) => {
                let field = |(name, value): &(String, Self)| {
                    format!("{}:{}", Value::from(&**name), value.text())
                };
                let fields: Vec<_> = fields.iter().map(field).collect();
                format!("{{{}}}", fields.join(","))
            }
            Self::Array(items) => {
                let items: Vec<_> = items.iter().map(Self::text).collect();
                format!("[{}]", items.join(","))
            }
            Self::Scalar(text) => (*text).to_owned(),
        }
    }
}

/// Whether two payloads are one message, however each is laid out.
pub(super) fn is_same_message(one: &[u8], other: &[u8]) -> bool {
    let value = |payload| serde_json::from_slice::<Value>(payload).ok();
    one == other || value(one).is_some_and(|one| Some(one) == value(other))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MESSAGE: &[u8] =
        br#" {"z": 1.50, "a\"": [{"y": 340282366920938463463374607431768211455, "x": "{"}]}"#;

    #[test]
    fn reordering_reverses_every_object_and_respells_no_value() {
        assert_eq!(
            Json::parse(MESSAGE).unwrap().reordered(),
            br#"{"a\"":[{"x":"{","y":340282366920938463463374607431768211455}],"z":1.50}"#
        );
    }

    #[test]
    fn a_field_is_added_only_where_the_decoder_takes_it() {
        let strict_at_the_top = |payload: &[u8]| payload.ends_with(b"]}");
        assert_eq!(
            Json::parse(MESSAGE).unwrap().extended(strict_at_the_top),
            br#"{"z":1.50,"a\"":[{"y":340282366920938463463374607431768211455,"x":"{","idem_test_kit":"extra"}]}"#
        );
    }
}
