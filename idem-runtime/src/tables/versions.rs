//! `idem_versions`: for each entity of a stream, its highest version and the message that set it.

use std::time::Duration;

use super::fingerprints;
use super::sample::Sample;
use super::sweep::Selection;
use crate::db::{Connection, Db, Kind, Sql, list, milliseconds};
use crate::identity::{Advance, Digest};
use crate::{Backend, Result};

/// A stored version, and the digest of the message that carried it.
pub(crate) type Held = (Vec<u8>, Digest);

/// Locks entities in the given order, raises each version that is lower, and returns what each
/// entity held before.
pub(crate) async fn advance<DB: Backend>(
    connection: &mut Connection<DB>,
    advances: &[&Advance],
    wait: Duration,
) -> Result<Vec<(Digest, Option<Held>)>> {
    let (tag, wait_ms) = (connection.token(), milliseconds(wait));
    let script = match (DB::KIND, advances) {
        // Each assignment sees those before it, so `version` changes last.
        (Kind::MySql, _) => format!(
            "INSERT {} ON DUPLICATE KEY UPDATE prior_version = version, prior_claim = claim, \
             claim = IF(VALUES(version) > version, VALUES(claim), claim), version = GREATEST(VALUES(version), version); \
             SELECT entity, prior_version, prior_claim FROM idem_versions FORCE INDEX (PRIMARY) \
             WHERE entity IN ({}) FOR UPDATE",
            values(advances),
            list(advances, |advance| format!(
                "x'{}'",
                advance.entity.simple()
            )),
        ),
        (Kind::Postgres, [one]) => {
            let (entity, version, claim) = (one.entity, hex::encode(&one.version), one.claim);
            let call = format!(
                "SELECT idem_advance_one_in($schema,{tag},'{entity}','{}','{}',decode('{version}','hex'),'{claim}','{wait_ms}')",
                one.stream, one.scope
            );
            let prior: Option<Vec<u8>> = connection.guard(call, wait).await?.row()?.optional(0)?;
            let held = prior.as_deref().and_then(<[u8]>::split_first_chunk);
            let held = held.map(|(claim, version)| (version.to_vec(), Digest::from_bytes(*claim)));
            return Ok(vec![(entity, held)]);
        }
        (Kind::Postgres, _) => format!(
            "SELECT * FROM idem_advance_in($schema,{tag}, '{{{}}}', '{{{}}}', '{{{}}}', '{{{}}}', '{{{}}}', '{wait_ms}')",
            list(advances, |advance| advance.entity.simple()),
            list(advances, |advance| advance.stream),
            list(advances, |advance| advance.scope),
            list(advances, |advance| hex::encode(&advance.version)),
            list(advances, |advance| advance.claim.simple()),
        ),
        (Kind::Sqlite, _) => format!(
            "INSERT {} ON CONFLICT DO UPDATE SET prior_version = version, prior_claim = claim, \
             claim = iif(excluded.version > version, excluded.claim, claim), version = max(excluded.version, version) \
             RETURNING entity, prior_version, prior_claim",
            values(advances),
        ),
    };
    let priors = connection.guard(script, wait).await?;
    priors.map(|row| Ok((row.get(0)?, row.optional(1)?.zip(row.optional(2)?))))
}

/// What follows `INSERT` where bytes are written `x'00'`.
fn values(advances: &[&Advance]) -> String {
    let rows = list(advances, |it| {
        let (entity, version, claim) = (
            it.entity.simple(),
            hex::encode(&it.version),
            it.claim.simple(),
        );
        format!(
            "(x'{entity}',{},{},x'{version}',x'{claim}')",
            it.stream, it.scope
        )
    });
    format!("INTO idem_versions (entity, stream, scope, version, claim) VALUES {rows}")
}

pub(crate) async fn get<DB: Backend>(db: &Db<DB>, entity: Digest) -> Result<Option<Held>> {
    let select = Sql::new("SELECT version, claim FROM idem_versions WHERE entity = ?").bind(entity);
    let mut held = db
        .read(select)
        .await?
        .map(|row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(held.pop())
}

/// How many entities each stream has in one sample, scaled to the share that it stands for.
pub(crate) async fn count<DB: Backend>(db: &Db<DB>, sample: &Sample) -> Result<Vec<(i64, u64)>> {
    let count =
        "SELECT stream, count(*) FROM idem_versions WHERE entity BETWEEN ? AND ? GROUP BY stream";
    let reply = db.read(sample.bind(count)).await?;
    reply.map(|row| Ok((row.get(0)?, sample.scale(row.get(1)?))))
}

pub(crate) fn all() -> Selection {
    Selection::all("idem_versions", "entity")
}

/// The entities of a stream, in one scope or in all.
pub(crate) fn of_stream(stream: i64, scope: Option<i64>) -> Selection {
    let rows = all().narrowed(&format!("stream = {stream}"));
    match scope {
        Some(scope) => rows.narrowed(&format!("scope = {scope}")),
        None => rows,
    }
}

/// Deletes a few hundred of `rows` that follow `from`. Returns the last, and how many there were.
pub(crate) async fn delete_page<DB: Backend>(
    db: &Db<DB>,
    rows: &Selection,
    from: Digest,
) -> Result<Option<(Digest, u64)>> {
    let page = format!(
        "SELECT entity FROM idem_versions WHERE entity >= ? AND {} ORDER BY entity LIMIT 500",
        rows.condition
    );
    let entities: Vec<Digest> = db
        .read(Sql::new(page).bind(from))
        .await?
        .map(|row| row.get(0))?;
    let Some(&last) = entities.last() else {
        return Ok(None);
    };
    let fingerprints = fingerprints::delete::<DB>(&entities);
    let marks = list(&entities, |_| "?");
    let delete = Sql::new(format!(
        "DELETE FROM idem_versions WHERE entity IN ({marks})"
    ));
    let delete = entities.into_iter().fold(delete, Sql::bind);
    Ok(Some((
        last,
        db.write(&[fingerprints, delete]).await?.affected,
    )))
}
