//! A reply as JSON, and whether it comes back the same.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// A larger reply is not stored.
pub(super) const MOST_BYTES: usize = 256 * 1024;

/// What a handler with `replay` may return.
#[diagnostic::on_unimplemented(
    message = "`replay` stores what the handler returns, and `{Self}` cannot be stored",
    label = "not both `Serialize` and `DeserializeOwned`",
    note = "add `#[derive(serde::Serialize, serde::Deserialize)]` to it, and let it own its data"
)]
pub trait Replayable: Sized {
    /// How it is stored.
    const CODEC: Codec<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Replayable for T {
    const CODEC: Codec<Self> = Codec {
        encode: serde_json::to_vec,
        decode: |json| serde_json::from_slice(json),
    };
}

/// Functions in place of bounds, so that a type without serde is one error in the expansion.
pub struct Codec<T> {
    pub(super) encode: fn(&T) -> serde_json::Result<Vec<u8>>,
    pub(super) decode: fn(&[u8]) -> serde_json::Result<T>,
}

/// The ways in which the test kit can compare two values of a type.
pub struct Likeness<T> {
    /// Its `PartialEq`.
    pub equals: Option<fn(&T, &T) -> bool>,
    /// Its `Debug`, with each field on a line.
    pub shows: Option<fn(&T) -> String>,
}

impl<T> Codec<T> {
    /// Why a replay of `json` would not be `first`, if it would not.
    pub(super) fn flaw(&self, first: &T, json: &[u8], likeness: &Likeness<T>) -> Option<String> {
        if json.len() > MOST_BYTES {
            let size = json.len();
            return Some(format!(
                "it takes {size} bytes, and one over 256 KiB is not stored"
            ));
        }
        let replayed = match (self.decode)(json) {
            Ok(replayed) => replayed,
            Err(error) => return Some(format!("its own JSON does not decode: {error}")),
        };
        // A value that holds a NaN does not equal itself.
        let equals = likeness.equals.filter(|equals| equals(first, first));
        let show = |value| {
            likeness
                .shows
                .map_or_else(|| self.as_json(value), |shows| shows(value))
        };
        let (before, after) = (show(first), show(&replayed));
        let is_same = equals.map_or_else(
            || sorted_lines(&before) == sorted_lines(&after),
            |equals| equals(first, &replayed),
        );
        (!is_same).then(|| format!("it comes back changed\nfirst: {before}\nreplayed: {after}"))
    }

    fn as_json(&self, value: &T) -> String {
        let json = (self.encode)(value).and_then(|json| serde_json::from_slice::<Value>(&json));
        json.map_or_else(|error| error.to_string(), |json| format!("{json:#}"))
    }
}

/// Equal sets and maps show their entries in any order.
fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text
        .lines()
        .map(|line| line.trim_end_matches(','))
        .collect();
    lines.sort_unstable();
    lines
}
