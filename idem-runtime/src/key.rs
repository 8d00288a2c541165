//! The frozen identity format, as `docs/stored-format.md` describes it.
//!
//! Stored claims and keys that providers remember were made here. A change to any byte of a
//! result makes every old message look new.

use std::fmt;

use sha2::{Digest as _, Sha256};
use uuid::Uuid;

/// 128 bits of SHA-256. `Uuid` is the 16-byte type that sqlx binds on every database.
pub(crate) type Digest = Uuid;

/// SHA-256 over length-prefixed fields, so that no two lists of fields give one input.
struct Fields(Sha256);

impl Fields {
    fn tagged(tag: &str) -> Self {
        Self(Sha256::new()).with(tag)
    }

    fn with(mut self, field: impl AsRef<[u8]>) -> Self {
        self.0.update(length_prefix(field.as_ref()));
        self.0.update(field);
        self
    }

    fn with_each(self, fields: &[impl AsRef<str>]) -> Self {
        fields
            .iter()
            .fold(self, |hash, field| hash.with(field.as_ref()))
    }

    fn first<const N: usize>(self) -> [u8; N] {
        let hash = self.0.finalize();
        std::array::from_fn(|index| hash[index])
    }
}

fn length_prefix(field: &[u8]) -> [u8; 8] {
    (field.len() as u64).to_be_bytes()
}

/// Whether text can identify anything. Producers send these values when they have no id, and
/// two messages without an id are not one message.
pub(crate) fn is_usable(part: &str) -> bool {
    !part.trim().is_empty() && Uuid::try_parse(part) != Ok(Uuid::nil())
}

/// The names given to `Store::scoped`, outermost first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scope(Vec<String>);

impl Scope {
    pub(crate) fn within(&self, name: &str) -> Self {
        Self([self.0.as_slice(), &[name.to_owned()]].concat())
    }

    pub(crate) fn names(&self) -> &[String] {
        &self.0
    }

    pub(crate) fn id(&self) -> i64 {
        i64::from_be_bytes(Fields::tagged("idem/1/scope").with(self.field()).first())
    }

    fn field(&self) -> Vec<u8> {
        let names = self.0.iter().map(String::as_bytes);
        names
            .flat_map(|name| length_prefix(name).into_iter().chain(name.iter().copied()))
            .collect()
    }
}

pub(crate) fn claim(scope: &Scope, handler: &str, key: &[impl AsRef<str>]) -> Digest {
    scoped_digest("idem/1/claim", scope, handler, key)
}

pub(crate) fn entity(scope: &Scope, stream: &str, entity: &[impl AsRef<str>]) -> Digest {
    scoped_digest("idem/1/entity", scope, stream, entity)
}

fn scoped_digest(tag: &str, scope: &Scope, name: &str, parts: &[impl AsRef<str>]) -> Digest {
    Uuid::from_bytes(
        Fields::tagged(tag)
            .with(scope.field())
            .with(name)
            .with_each(parts)
            .first(),
    )
}

pub(crate) fn outbound(claim: Digest, version: &Version, step: &[impl AsRef<str>]) -> Uuid {
    let fields = Fields::tagged("idem/1/outbound")
        .with(claim)
        .with(version.to_string());
    uuid::Builder::from_custom_bytes(fields.with_each(step).first()).into_uuid()
}

/// Derived, not assigned, so that it means the same handler after a restore.
pub(crate) fn handler_id(name: &str) -> i32 {
    i32::from_be_bytes(Fields::tagged("idem/1/handler").with(name).first())
}

pub(crate) fn stream_id(name: &str) -> i64 {
    i64::from_be_bytes(Fields::tagged("idem/1/stream").with(name).first())
}

/// The `verify` fields of a message: 16 bits for which fields they are, 48 for their values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint(pub(crate) i64);

impl Fingerprint {
    pub(crate) fn of(fields: &[(&str, Option<String>)]) -> Self {
        let mut paths = Fields::tagged("idem/1/verify-paths");
        let mut values = Fields::tagged("idem/1/verify-values");
        for (path, value) in fields {
            paths = paths.with(path);
            values = match value {
                Some(value) => values.with("some").with(value),
                None => values.with("none"),
            };
        }
        let mut bytes = [0; 8];
        bytes[..2].copy_from_slice(&paths.first::<2>());
        bytes[2..].copy_from_slice(&values.first::<6>());
        Self(i64::from_be_bytes(bytes))
    }

    /// A claim made while `verify` listed other fields says nothing about these.
    pub(crate) fn contradicts(self, other: Self) -> bool {
        self != other && self.0 >> 48 == other.0 >> 48
    }
}

/// One integer of a version, whatever its width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VersionPart {
    negative: bool,
    magnitude: u128,
}

macro_rules! version_part_from {
    ($($signed:ty, $unsigned:ty);*) => {$(
        impl From<$unsigned> for VersionPart {
            #[allow(clippy::cast_lossless, reason = "`usize` has no `From`")]
            fn from(value: $unsigned) -> Self {
                Self { negative: false, magnitude: value as u128 }
            }
        }

        impl From<$signed> for VersionPart {
            fn from(value: $signed) -> Self {
                Self { negative: value < 0, ..value.unsigned_abs().into() }
            }
        }
    )*};
}

version_part_from!(i8, u8; i16, u16; i32, u32; i64, u64; i128, u128; isize, usize);

/// The parts of a version, most significant first. Empty for a message that has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Version(pub(crate) Vec<VersionPart>);

impl Version {
    /// Bytes that sort as the numbers do, so that every database can compare versions.
    pub(crate) fn sortable(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for part in &self.0 {
            let digits = part
                .magnitude
                .to_be_bytes()
                .into_iter()
                .skip_while(|&digit| digit == 0);
            let length = digits.clone().fold(0x80, |length, _| length + 1);
            let flip = if part.negative { 0xff } else { 0 };
            bytes.extend([length].into_iter().chain(digits).map(|byte| byte ^ flip));
        }
        bytes
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, part) in self.0.iter().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            let sign = if part.negative { "-" } else { "" };
            write!(f, "{comma}{sign}{}", part.magnitude)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Version;

    #[test]
    fn sortable_bytes_order_versions_by_value() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut parts = || [(); 2].map(|()| rng.i128(..) >> rng.u32(..200).min(126));
        let sortable = |parts: [i128; 2]| Version(parts.map(Into::into).to_vec()).sortable();
        for _ in 0..20_000 {
            let (left, right) = (parts(), parts());
            assert_eq!(
                sortable(left).cmp(&sortable(right)),
                left.cmp(&right),
                "{left:?} {right:?}"
            );
        }
        assert!(
            Version(vec![u128::MAX.into()]).sortable() > Version(vec![i128::MAX.into()]).sortable()
        );
    }
}
