//! `idem_claims`: one row for each message that a `dedup_table` handler applied.

use std::borrow::Cow;
use std::collections::HashSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::retentions::{self, outlived};
use super::sample::Sample;
use super::schema::Layout;
use super::sweep::Selection;
use crate::db::{Connection, Db, Kind, Sql, list, literal, milliseconds};
use crate::identity::{Claim, Digest, Fingerprint};
use crate::{Backend, Error, ErrorKind, Result};

/// The database's clock as `claimed_at` holds it: seconds since 2025-01-01 UTC.
pub(super) fn clock<DB: Backend>() -> &'static str {
    match DB::KIND {
        Kind::MySql => "(unix_timestamp() - 1735689600)",
        Kind::Postgres => "idem_clock()",
        Kind::Sqlite => "(unixepoch() - 1735689600)",
    }
}

fn time(claimed_at: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs((1_735_689_600 + claimed_at).unsigned_abs())
}

/// Inserts claims in the given order, and returns the digests of those that were taken already.
/// Several must be the first thing in their transaction. `expects_new` changes only the speed.
pub(crate) async fn insert<DB: Backend>(
    connection: &mut Connection<DB>,
    claims: &[&Claim],
    expects_new: bool,
    wait: Duration,
) -> Result<Vec<Digest>> {
    match DB::KIND {
        Kind::MySql => insert_and_count(connection, claims, expects_new, wait).await,
        Kind::Postgres => insert_by_function(connection, claims, expects_new, wait).await,
        Kind::Sqlite => insert_or_sort_out(connection, claims, expects_new, wait).await,
    }
}

fn lost(claims: &[&Claim], won: &HashSet<Digest>) -> Vec<Digest> {
    let digests = claims.iter().map(|claim| claim.digest);
    digests.filter(|digest| !won.contains(digest)).collect()
}

async fn insert_by_function<DB: Backend>(
    connection: &mut Connection<DB>,
    claims: &[&Claim],
    expects_new: bool,
    wait: Duration,
) -> Result<Vec<Digest>> {
    let (tag, wait_ms) = (connection.token(), milliseconds(wait));
    if let [claim] = claims {
        let (digest, handler, fingerprint) = (claim.digest, claim.handler, fingerprint(claim));
        let call = format!(
            "SELECT idem_claim_one_in($schema,{tag},'{digest}',{handler},{fingerprint},'{wait_ms}')"
        );
        let won: String = connection.guard(call, wait).await?.row()?.get(0)?;
        return Ok(Vec::from_iter((won != "t").then_some(digest)));
    }
    let has_one_handler = claims
        .windows(2)
        .all(|pair| pair[0].handler == pair[1].handler);
    let handlers = if has_one_handler {
        claims.len().min(1)
    } else {
        claims.len()
    };
    let last_verified = claims.iter().rposition(|claim| claim.fingerprint.is_some());
    let call = format!(
        "SELECT encode( idem_claim_in($schema,{tag},'{{{}}}','{{{}}}','{{{}}}','{wait_ms}',{expects_new}), 'hex')",
        list(claims, |claim| claim.digest.simple()),
        list(&claims[..handlers], |claim| claim.handler),
        list(
            &claims[..last_verified.map_or(0, |last| last + 1)],
            |claim| fingerprint(claim)
        ),
    );
    let Some(won) = connection
        .guard(call, wait)
        .await?
        .row()?
        .optional::<String>(0)?
    else {
        return Ok(Vec::new());
    };
    let won = won
        .as_bytes()
        .chunks(32)
        .map(Digest::try_parse_ascii)
        .collect::<Result<_, _>>();
    Ok(lost(
        claims,
        &won.map_err(|error| sqlx::Error::Decode(error.into()))?,
    ))
}

/// Each row of a reply crosses threads on SQLite, so a group first tries without any.
async fn insert_or_sort_out<DB: Backend>(
    connection: &mut Connection<DB>,
    claims: &[&Claim],
    expects_new: bool,
    wait: Duration,
) -> Result<Vec<Digest>> {
    if let [claim] = claims {
        let insert = format!(
            "INSERT INTO idem_claims (digest, handler, claimed_at, fingerprint) VALUES (?, ?, {}, ?) ON CONFLICT DO NOTHING",
            clock::<DB>()
        );
        let insert = Sql::new(insert)
            .kept()
            .bind(claim.digest)
            .bind(i64::from(claim.handler));
        let reply = connection
            .run(insert.bind(claim.fingerprint.map(|it| it.0)))
            .await?;
        return Ok(Vec::from_iter(
            (reply.affected == 0).then_some(claim.digest),
        ));
    }
    let values = values::<DB>(claims);
    if expects_new {
        match connection.guard(format!("INSERT {values}"), wait).await {
            Err(error) if error.is_unique_violation() => {}
            inserted => return inserted.map(|_| Vec::new()),
        }
    }
    let insert = format!("INSERT {values} ON CONFLICT DO NOTHING RETURNING digest");
    let reply = connection.guard(insert, wait).await?;
    Ok(lost(
        claims,
        &HashSet::from_iter(reply.map(|row| row.get(0))?),
    ))
}

/// MySQL has no `RETURNING`, and a row count tells who won only if all or none did.
async fn insert_and_count<DB: Backend>(
    connection: &mut Connection<DB>,
    claims: &[&Claim],
    expects_new: bool,
    wait: Duration,
) -> Result<Vec<Digest>> {
    let (mut wanted, mut taken) = (claims.to_vec(), Vec::new());
    if claims.len() > 1 && !expects_new {
        let digests = list(claims, |claim| format!("x'{}'", claim.digest.simple()));
        let select = format!("SELECT digest FROM idem_claims WHERE digest IN ({digests})");
        // Before the transaction, so that it locks no gaps.
        taken = connection
            .look(Sql::new(select))
            .await?
            .map(|row| row.get(0))?;
        let is_taken = HashSet::<&Digest>::from_iter(&taken);
        wanted.retain(|claim| !is_taken.contains(&claim.digest));
    }
    if wanted.is_empty() {
        return Ok(taken);
    }
    // Unlike an upsert's, this count does not depend on the client's `found_rows` flag.
    let insert = format!("INSERT IGNORE {}", values::<DB>(&wanted));
    match connection.guard(insert, wait).await?.affected {
        0 => Ok(claims.iter().map(|claim| claim.digest).collect()),
        won if won == wanted.len() as u64 => Ok(taken),
        _ => Err(Error::new(
            ErrorKind::Busy,
            "another transaction claimed some of these keys meanwhile",
        )),
    }
}

fn fingerprint(claim: &Claim) -> Cow<'static, str> {
    claim
        .fingerprint
        .map_or("NULL".into(), |it| it.0.to_string().into())
}

/// What follows `INSERT` where bytes are written `x'00'`.
fn values<DB: Backend>(claims: &[&Claim]) -> String {
    let rows = list(claims, |claim| {
        let (digest, clock) = (claim.digest.simple(), clock::<DB>());
        format!(
            "(x'{digest}',{},{clock},{})",
            claim.handler,
            fingerprint(claim)
        )
    });
    format!("INTO idem_claims (digest, handler, claimed_at, fingerprint) VALUES {rows}")
}

/// Ends a guard's `SELECT` so that it sees the rows that the guard ran into, however old its snapshot.
pub(super) fn latest<DB: Backend>() -> &'static str {
    match DB::KIND {
        Kind::MySql => "LOCK IN SHARE MODE",
        Kind::Postgres | Kind::Sqlite => "",
    }
}

/// The fingerprints of claims that the guard ran into, even after its snapshot was taken.
pub(crate) async fn fingerprints<DB: Backend>(
    connection: &mut Connection<DB>,
    digests: Vec<Digest>,
) -> Result<Vec<(Digest, Option<Fingerprint>)>> {
    let latest = latest::<DB>();
    let marks = list(&digests, |_| "?");
    let select = Sql::new(format!(
        "SELECT digest, fingerprint FROM idem_claims WHERE digest IN ({marks}) {latest}"
    ));
    let reply = connection
        .run(digests.into_iter().fold(select, Sql::bind))
        .await?;
    reply.map(|row| Ok((row.get(0)?, row.optional(1)?.map(Fingerprint))))
}

pub(crate) async fn claimed_at<DB: Backend>(
    db: &Db<DB>,
    digest: Digest,
) -> Result<Option<SystemTime>> {
    let select = Sql::new("SELECT min(claimed_at) FROM idem_claims WHERE digest = ?").bind(digest);
    Ok(db.read(select).await?.row()?.optional(0)?.map(time))
}

/// A statement for each, since MySQL may scan a small table for a list, and lock all of it.
pub(crate) fn delete<DB: Backend>(digests: &[Digest]) -> Sql {
    let delete = |&digest: &Digest| {
        format!(
            "DELETE FROM idem_claims WHERE digest = {}",
            literal::id::<DB>(digest)
        )
    };
    Sql::new(digests.iter().map(delete).collect::<Vec<_>>().join(";"))
}

/// One handler's claims in one sample, scaled to the share of the table that it stands for.
pub(crate) struct Count {
    pub(crate) handler: String,
    pub(crate) claims: u64,
    pub(crate) oldest: SystemTime,
    pub(crate) overdue: u64,
}

pub(crate) async fn count<DB: Backend>(
    db: &Db<DB>,
    layout: Layout,
    sample: &Sample,
) -> Result<Vec<Count>> {
    // Around a rollover a claim is in two partitions, and it stays until its partition goes.
    let (distinct, grace) = match layout {
        Layout::Flat => ("", ""),
        Layout::Partitioned => ("DISTINCT", "+ h.retention_secs / 7 + 2 * 86400"),
    };
    let count = format!(
        "SELECT h.name, count({distinct} c.digest), min(c.claimed_at), count({distinct} CASE \
         WHEN (SELECT {}) - c.claimed_at - h.retention_secs > 0 {grace} THEN c.digest END) \
         FROM idem_claims c JOIN {} h ON h.id = c.handler \
         WHERE c.digest BETWEEN ? AND ? GROUP BY h.id, h.name",
        clock::<DB>(),
        retentions::of_handlers()
    );
    db.read(sample.bind(&count)).await?.map(|row| {
        Ok(Count {
            handler: row.get(0)?,
            claims: sample.scale(row.get(1)?),
            oldest: time(row.get(2)?),
            overdue: sample.scale(row.get(3)?),
        })
    })
}

pub(crate) fn all() -> Selection {
    Selection::all("idem_claims", "digest")
}

pub(crate) fn expired<DB: Backend>() -> Selection {
    // One comparison passes over most rows, without a look at their handler.
    let old = format!(
        "claimed_at < (SELECT {} - min(retention_secs) FROM idem_handlers)",
        clock::<DB>()
    );
    all().narrowed(&old).narrowed(&outlived(&age::<DB>()))
}

pub(crate) fn live<DB: Backend>() -> Selection {
    all().narrowed(&format!("NOT {}", outlived(&age::<DB>())))
}

/// The expired claims of handlers whose retention is under `limit_secs`.
pub(crate) fn short_lived<DB: Backend>(limit_secs: i64) -> Selection {
    all().narrowed(&outlived(&format!("least({}, {limit_secs})", age::<DB>())))
}

fn age<DB: Backend>() -> String {
    format!("(SELECT {}) - claimed_at", clock::<DB>())
}
