//! `idem_fingerprints`: for an entity, the `verify` fields of the message that set a version.
//!
//! The entity's row in `idem_versions` is its lock. A handler without `verify` leaves the row here
//! behind, so it says which version it is about.

use super::claims::latest;
use crate::db::{Connection, Kind, Sql, list, literal};
use crate::identity::{Digest, Fingerprint};
use crate::{Backend, Result};

/// An entity, one of its versions, and the fingerprint of the message that set it.
pub(crate) type Row = (Digest, (Vec<u8>, Fingerprint));

/// The latest rows, even if they were written after the transaction's snapshot was taken.
pub(crate) async fn load<DB: Backend>(
    connection: &mut Connection<DB>,
    entities: &[Digest],
) -> Result<Vec<Row>> {
    if entities.is_empty() {
        return Ok(Vec::new());
    }
    let latest = latest::<DB>();
    let select = format!(
        "SELECT entity, version, fingerprint FROM idem_fingerprints WHERE entity IN ({}) {latest}",
        list(entities, |entity| literal::id::<DB>(*entity))
    );
    let reply = connection.run(Sql::new(select)).await?;
    reply.map(|row| Ok((row.get(0)?, (row.get(1)?, Fingerprint(row.get(2)?)))))
}

pub(crate) async fn save<DB: Backend>(connection: &mut Connection<DB>, rows: &[Row]) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let overwrite = match DB::KIND {
        Kind::MySql => {
            "ON DUPLICATE KEY UPDATE version = VALUES(version), fingerprint = VALUES(fingerprint)"
        }
        Kind::Postgres | Kind::Sqlite => {
            "ON CONFLICT (entity) DO UPDATE SET version = excluded.version, fingerprint = excluded.fingerprint"
        }
    };
    let values = list(rows, |(entity, (version, Fingerprint(fingerprint)))| {
        let version = literal::bytes::<DB>(version);
        format!("({},{version},{fingerprint})", literal::id::<DB>(*entity))
    });
    let insert = format!(
        "INSERT INTO idem_fingerprints (entity, version, fingerprint) VALUES {values} {overwrite}"
    );
    connection.run(Sql::new(insert)).await.map(drop)
}

pub(super) fn delete<DB: Backend>(entities: &[Digest]) -> Sql {
    let entities = list(entities, |entity| literal::id::<DB>(*entity));
    Sql::new(format!(
        "DELETE FROM idem_fingerprints WHERE entity IN ({entities})"
    ))
}
