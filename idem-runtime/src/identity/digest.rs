//! The frozen identity format, as `docs/stored-format.md` describes it.
//!
//! Stored claims and keys that providers remember were made here. A change to any byte of a
//! result makes every old message look new.

use std::sync::Arc;

use sha2::{Digest as _, Sha256};
use uuid::Uuid;

use super::Version;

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

    fn with_optional(self, field: Option<&str>) -> Self {
        match field {
            Some(field) => self.with("some").with(field),
            None => self.with("none"),
        }
    }

    fn first<const N: usize>(self) -> [u8; N] {
        let hash = self.0.finalize();
        std::array::from_fn(|index| hash[index])
    }
}

fn length_prefix(field: &[u8]) -> [u8; 8] {
    (field.len() as u64).to_be_bytes()
}

/// Why some text cannot identify anything.
pub(crate) struct InvalidKey(pub(crate) String);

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

    pub(crate) fn checked(self: &Arc<Self>) -> Result<&Arc<Self>, InvalidKey> {
        let blank = "the store's scope is blank or the nil UUID, so tenants would share claims; pass \
                     `Store::scoped` a name";
        let usable = self.0.iter().all(|name| is_usable(name));
        usable
            .then_some(self)
            .ok_or_else(|| InvalidKey(blank.into()))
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

/// The id of a message that a handler publishes. No key is an empty one.
pub(crate) fn outgoing(
    claim: Digest,
    version: &Version,
    destination: &str,
    key: &str,
    body: &[u8],
) -> Uuid {
    let fields = Fields::tagged("idem/2/outgoing")
        .with(claim)
        .with(version.to_string());
    let content = fields.with(destination).with(key).with(body);
    uuid::Builder::from_custom_bytes(content.first()).into_uuid()
}

/// The id of one that follows so many `earlier` equal ones in its run, the first of which is `first`.
pub(crate) fn outgoing_again(first: Uuid, earlier: u64) -> Uuid {
    let fields = Fields::tagged("idem/2/outgoing-again").with(first);
    uuid::Builder::from_custom_bytes(fields.with(earlier.to_string()).first()).into_uuid()
}

pub(crate) fn destination_id(name: &str) -> i64 {
    i64::from_be_bytes(Fields::tagged("idem/2/destination").with(name).first())
}

/// Derived, not assigned, so that it means the same handler after a restore.
pub(crate) fn handler_id(name: &str) -> i32 {
    i32::from_be_bytes(Fields::tagged("idem/1/handler").with(name).first())
}

pub(crate) fn stream_id(name: &str) -> i64 {
    i64::from_be_bytes(Fields::tagged("idem/1/stream").with(name).first())
}

/// The `verify` fields of a message, with their paths, in as many bits as its claim.
pub(crate) fn full_fingerprint(fields: &[(&str, Option<String>)]) -> Digest {
    let add = |hash: Fields, (path, value): &(&str, Option<String>)| {
        hash.with(path).with_optional(value.as_deref())
    };
    Uuid::from_bytes(
        fields
            .iter()
            .fold(Fields::tagged("idem/2/reply"), add)
            .first(),
    )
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
            values = values.with_optional(value.as_deref());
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
