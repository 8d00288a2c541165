//! The rows that guards write and read. They hold only digests and numbers, which are safe to
//! spell out in SQL; that is what lets a guard travel in one round trip with its `BEGIN`.

use super::{Driver, Row};
use crate::Error;
use crate::key::{Digest, Fingerprint};

/// A row of `idem_claims`.
pub struct Claim {
    pub(crate) digest: Digest,
    pub(crate) handler: i32,
    pub(crate) fingerprint: Option<Fingerprint>,
}

/// A candidate for a row of `idem_versions`.
pub struct Advance {
    pub(crate) entity: Digest,
    pub(crate) stream: i64,
    pub(crate) scope: i64,
    pub(crate) version: Vec<u8>,
    /// The message that carries this version.
    pub(crate) claim: Digest,
}

/// What an entity's row held before an [`Advance`].
pub struct Prior {
    pub(crate) entity: Digest,
    pub(crate) held: Option<(Vec<u8>, Digest)>,
}

impl Claim {
    pub(super) fn fingerprint_sql(&self) -> String {
        self.fingerprint.map_or_else(
            || "NULL".to_owned(),
            |fingerprint| fingerprint.0.to_string(),
        )
    }

    /// What follows `INSERT` where bytes are written `x'00'`.
    pub(super) fn into_values(claims: &[&Self], clock: &str) -> String {
        let rows = list(claims, |claim| {
            let (digest, fingerprint) = (claim.digest.simple(), claim.fingerprint_sql());
            format!("(x'{digest}',{},{clock},{fingerprint})", claim.handler)
        });
        format!("INTO idem_claims (digest, handler, claimed_at, fingerprint) VALUES {rows}")
    }
}

impl Advance {
    /// What follows `INSERT` where bytes are written `x'00'`.
    pub(super) fn into_values(advances: &[&Self]) -> String {
        let rows = list(advances, |advance| {
            let Self {
                entity,
                stream,
                scope,
                version,
                claim,
            } = advance;
            format!(
                "(x'{}',{stream},{scope},x'{}',x'{}')",
                entity.simple(),
                hex::encode(version),
                claim.simple()
            )
        });
        format!("INTO idem_versions (entity, stream, scope, version, claim) VALUES {rows}")
    }
}

impl Prior {
    /// Reads `entity, prior_version, prior_claim`.
    pub(super) fn read<DB: Driver>(row: &Row<DB>) -> Result<Self, Error> {
        Ok(Self {
            entity: row.get(0)?,
            held: row.optional(1)?.zip(row.optional(2)?),
        })
    }
}

pub(super) fn list<T>(items: &[T], spell: impl Fn(&T) -> String) -> String {
    items.iter().map(spell).collect::<Vec<_>>().join(",")
}
