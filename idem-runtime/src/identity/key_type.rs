//! The type of a key's part, which tells what text an id from elsewhere has as a key.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::num::NonZero;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use uuid::Uuid;

/// The type of one part of a handler's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyType {
    /// A string, or an id with one spelling.
    Text,
    /// A signed integer.
    Signed,
    /// An unsigned integer.
    Unsigned,
    /// A UUID.
    Uuid,
    /// A ULID.
    Ulid,
    /// Bytes, such as an `ObjectId`.
    Hex,
    /// A type whose text idem does not know, such as one that implements `StableKey` by hand.
    Unknown,
}

impl KeyType {
    const ALL: [Self; 7] = [
        Self::Text,
        Self::Signed,
        Self::Unsigned,
        Self::Uuid,
        Self::Ulid,
        Self::Hex,
        Self::Unknown,
    ];

    /// The text that a handler has for the id that is `written`, or `None` if that is no value of this type.
    #[must_use]
    pub fn key_text(self, written: &str) -> Option<String> {
        // As MySQL and PostgreSQL print bytes.
        let bytes = || {
            written
                .strip_prefix("0x")
                .or(written.strip_prefix("\\x"))
                .unwrap_or(written)
        };
        match self {
            Self::Text | Self::Unknown => Some(written.to_owned()),
            Self::Signed => Some(written.parse::<i128>().ok()?.to_string()),
            Self::Unsigned => Some(written.parse::<u128>().ok()?.to_string()),
            Self::Uuid => Some(Uuid::try_parse(bytes()).ok()?.to_string()),
            Self::Hex => Some(hex::encode(hex::decode(bytes()).ok()?)),
            Self::Ulid => {
                let text = written.to_ascii_uppercase();
                let is_digit = |c: char| c.is_ascii_alphanumeric() && !"ILOU".contains(c);
                (text.len() == 26 && *text < *"8" && text.chars().all(is_digit)).then_some(text)
            }
        }
    }

    /// The stored spelling.
    fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Signed => "signed",
            Self::Unsigned => "unsigned",
            Self::Uuid => "uuid",
            Self::Ulid => "ulid",
            Self::Hex => "hex",
            Self::Unknown => "unknown",
        }
    }
}

/// As in "this is not …".
impl fmt::Display for KeyType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "text",
            Self::Signed => "an integer",
            Self::Unsigned => "an unsigned integer",
            Self::Uuid => "a UUID",
            Self::Ulid => "a ULID",
            Self::Hex => "bytes in hex",
            Self::Unknown => "of an unknown type",
        })
    }
}

/// The aspect under which `idem_identities` holds what [`record`] gives.
pub(crate) const ASPECT: &str = "key_types";

/// `source, id: text, uuid`.
pub(crate) fn record(paths: &str, types: impl Iterator<Item = KeyType>) -> String {
    let names: Vec<_> = types.map(KeyType::name).collect();
    format!("{paths}: {}", names.join(", "))
}

/// The type of each of `paths`. Any release may be running, so a type counts only if all `records` agree on it.
pub(crate) fn recorded(paths: &str, records: &[&str]) -> Vec<KeyType> {
    let lists = records
        .iter()
        .filter_map(|it| it.strip_prefix(paths)?.strip_prefix(": "));
    let part = |at| {
        let mut names = lists.clone().map(|list| list.split(", ").nth(at));
        let name = names
            .next()?
            .filter(|first| names.all(|other| other == Some(first)))?;
        KeyType::ALL.into_iter().find(|it| it.name() == name)
    };
    let parts = 0..paths.split(", ").count();
    parts
        .map(|at| part(at).unwrap_or(KeyType::Unknown))
        .collect()
}

/// A type whose text as a key idem knows. This is apart from `StableKey`, which must stay `dyn`-compatible.
pub trait TypedKey {
    /// What kind of text that is.
    const TYPE: KeyType;
}

macro_rules! typed {
    ($variant:ident: $($ty:ty),*) => {$(
        impl TypedKey for $ty {
            const TYPE: KeyType = KeyType::$variant;
        }
    )*};
}

typed!(Text: str, String, Cow<'_, str>);
typed!(Signed: i8, i16, i32, i64, i128, isize);
typed!(Signed: NonZero<i8>, NonZero<i16>, NonZero<i32>, NonZero<i64>, NonZero<i128>, NonZero<isize>);
typed!(Unsigned: u8, u16, u32, u64, u128, usize);
typed!(Unsigned: NonZero<u8>, NonZero<u16>, NonZero<u32>, NonZero<u64>, NonZero<u128>, NonZero<usize>);
typed!(Uuid: Uuid);
typed!(Hex: [u8], Vec<u8>);
#[cfg(feature = "bson")]
typed!(Hex: bson::oid::ObjectId);
#[cfg(feature = "ksuid")]
typed!(Text: svix_ksuid::Ksuid, svix_ksuid::KsuidMs);
#[cfg(feature = "ulid")]
typed!(Ulid: ulid::Ulid);

impl<const N: usize> TypedKey for [u8; N] {
    const TYPE: KeyType = KeyType::Hex;
}

impl<T: TypedKey> TypedKey for Option<T> {
    const TYPE: KeyType = T::TYPE;
}

macro_rules! by_pointee {
    ($($pointer:ty),*) => {$(
        impl<T: TypedKey + ?Sized> TypedKey for $pointer {
            const TYPE: KeyType = T::TYPE;
        }
    )*};
}

by_pointee!(&T, &mut T, Box<T>, Rc<T>, Arc<T>);

/// Finds a field's [`KeyType`] with no message at hand, by method lookup.
///
/// It is contravariant, so it can outlive a field that borrows from the message.
pub struct TypeOf<T: ?Sized>(PhantomData<fn(*const T)>);

/// Answers for the types that are no [`TypedKey`].
pub struct Untyped;

impl<T: ?Sized> TypeOf<T> {
    /// For whichever type it has to be.
    pub const ANY: Self = Self(PhantomData);

    /// For the type of `_field`.
    #[must_use]
    pub fn field(_field: Option<&T>) -> Self {
        Self::ANY
    }
}

impl<T: ?Sized> Deref for TypeOf<T> {
    type Target = Untyped;

    fn deref(&self) -> &Untyped {
        &Untyped
    }
}

impl<T: TypedKey + ?Sized> TypeOf<T> {
    /// Its type.
    #[must_use]
    pub fn get(&self) -> KeyType {
        T::TYPE
    }
}

impl Untyped {
    /// No type.
    #[allow(clippy::unused_self, reason = "the methods must be alike")]
    #[must_use]
    pub fn get(&self) -> KeyType {
        KeyType::Unknown
    }
}

#[cfg(test)]
mod tests {
    use super::{KeyType, Uuid, record, recorded};
    use crate::StableKey;

    #[test]
    fn each_spelling_of_an_id_gives_the_handlers_text() {
        let mut rng = fastrand::Rng::with_seed(16);
        for _ in 0..500 {
            let (uuid, number) = (Uuid::from_u128(rng.u128(..)), rng.i64(..));
            for written in [
                format!("{uuid:X}"),
                format!("{:X}", uuid.braced()),
                format!("0x{:X}", uuid.simple()),
                format!("\\x{}", uuid.simple()),
                uuid.urn().to_string(),
            ] {
                assert_eq!(
                    KeyType::Uuid.key_text(&written).as_deref(),
                    uuid.key_text().as_deref()
                );
            }
            let padded = format!("{number:+025}");
            assert_eq!(
                KeyType::Signed.key_text(&padded).as_deref(),
                number.key_text().as_deref()
            );
            assert_eq!(KeyType::Unsigned.key_text(&padded).is_some(), number >= 0);
        }
        let ulid = "01ARZ3NDEKTSV4RRFFQ69G5FAV";
        assert_eq!(KeyType::Ulid.key_text(&ulid.to_lowercase()).unwrap(), ulid);
        assert_eq!(KeyType::Ulid.key_text(&ulid.replacen('0', "8", 1)), None);
    }

    #[test]
    fn a_type_counts_only_if_every_release_has_it() {
        let of = |paths, types: [KeyType; 2]| record(paths, types.into_iter());
        let records = [
            &*of("a, b", [KeyType::Uuid, KeyType::Text]),
            &*of("a, b", [KeyType::Uuid, KeyType::Signed]),
            &*of("a, c", [KeyType::Text, KeyType::Text]),
        ];
        assert_eq!(
            recorded("a, b", &records),
            [KeyType::Uuid, KeyType::Unknown]
        );
        assert_eq!(recorded("a", &records), [KeyType::Unknown]);
    }
}
