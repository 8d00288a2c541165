//! `idem_attempts`: one row for each run that may have called out and is not yet behind a claim.
//!
//! Each run has its own row, so that one which took no key can remove its row without removing
//! that of a concurrent copy which did.

use std::time::{Duration, SystemTime};

use uuid::Uuid;

use super::retentions::outlived;
use super::sweep::Selection;
use crate::db::literal::{bytes, id};
use crate::db::{Connection, Db, Kind, Reply, Row, Sql};
use crate::identity::{Guard, Identity, Version};
use crate::{Backend, Result};

/// Inserts the row of a run that began `ago`, unless it is there. Like the statements below it has
/// no parameters, so that several can share a round trip. The key's text is spelled in hex.
pub(crate) fn insert<DB: Backend>(message: &Identity, run: Uuid, ago: Duration) -> String {
    let label = bytes::<DB>(message.to_string().as_bytes());
    let label = match DB::KIND {
        Kind::MySql => format!("CONVERT({label} USING utf8mb4)"),
        Kind::Postgres => format!("convert_from({label}, 'UTF8')"),
        Kind::Sqlite => format!("CAST({label} AS TEXT)"),
    };
    format!(
        "INSERT INTO idem_attempts (claim, version, run, handler, label, started_at, settled) \
         VALUES ({}, {}, {}, {}, {label}, {} - {}, 0) {}",
        id::<DB>(message.digest),
        bytes::<DB>(&message.version.sortable()),
        id::<DB>(run),
        message.handler.id(),
        DB::NOW_MS,
        ago.as_millis(),
        Sql::skip_existing::<DB>("run")
    )
}

/// Selects what [`read_age`] reads: the age of the message's oldest run.
pub(crate) fn age<DB: Backend>(message: &Identity) -> String {
    let all_runs = all_runs::<DB>(message);
    format!(
        "SELECT {} - min(started_at) FROM idem_attempts WHERE {all_runs}",
        DB::NOW_MS
    )
}

fn all_runs<DB: Backend>(message: &Identity) -> String {
    let version = bytes::<DB>(&message.version.sortable());
    format!(
        "claim = {} AND version = {version}",
        id::<DB>(message.digest)
    )
}

pub(crate) fn read_age<DB: Backend>(reply: &Reply<DB>) -> Result<Duration> {
    let age_ms: i64 = reply.row()?.optional(0)?.unwrap_or(0);
    Ok(Duration::from_millis(age_ms.try_into().unwrap_or(0)))
}

pub(crate) fn delete_run<DB: Backend>(message: &Identity, run: Uuid) -> String {
    let (claim, run) = (id::<DB>(message.digest), id::<DB>(run));
    format!("DELETE FROM idem_attempts WHERE claim = {claim} AND run = {run}")
}

/// What a message's commit makes of the rows of all its runs. A nested handler can fail in a
/// transaction that commits, so unless it is `sure` to have applied, its guard's row is looked for.
pub(crate) fn resolve<DB: Backend>(message: &Identity, sure: bool) -> String {
    let (claim, version) = (
        id::<DB>(message.digest),
        bytes::<DB>(&message.version.sortable()),
    );
    let all_runs = all_runs::<DB>(message);
    let applied = match &message.guard {
        // With no claim, only these rows keep a late redelivery from calling again.
        Guard::None => return format!("UPDATE idem_attempts SET settled = 1 WHERE {all_runs}"),
        _ if sure => return format!("DELETE FROM idem_attempts WHERE {all_runs}"),
        Guard::Claim(_) => format!("idem_claims WHERE digest = {claim}"),
        Guard::Advance(advance) => {
            format!(
                "idem_versions v WHERE v.entity = {} AND v.version >= {version}",
                id::<DB>(advance.entity)
            )
        }
    };
    format!("DELETE FROM idem_attempts WHERE {all_runs} AND EXISTS (SELECT 1 FROM {applied})")
}

/// Runs one of the two in a handler's transaction, and returns whether it changed a row.
///
/// On PostgreSQL it must not fail that transaction: the body may have taken a role without rights
/// here, and a copy may have removed its row since the snapshot. Nor may it scan the table, since
/// serializable transactions would then conflict with each other.
pub(crate) async fn tidy<DB: Backend>(
    connection: &mut Connection<DB>,
    statement: &str,
) -> Result<bool> {
    if DB::KIND != Kind::Postgres {
        return Ok(connection.script(statement).await?.affected > 0);
    }
    let script = format!(
        "SET LOCAL idem.tidied = false; DO $tidy$ BEGIN SET LOCAL enable_seqscan = off; {statement}; \
         PERFORM set_config('idem.tidied', FOUND::text, true); SET LOCAL enable_seqscan = DEFAULT; \
         EXCEPTION WHEN insufficient_privilege OR serialization_failure THEN NULL; END $tidy$; SHOW idem.tidied"
    );
    Ok(connection.script(&script).await?.row()?.get::<String>(0)? == "true")
}

pub(crate) fn expired<DB: Backend>() -> Selection {
    let age = format!("((SELECT {}) - started_at) / 1000", DB::NOW_MS);
    Selection::all("idem_attempts", "claim")
        .narrowed(&format!("settled = 1 AND {}", outlived(&age)))
}

/// The runs of one message that may have made an outbound call.
///
/// Once the first is older than the handler's `outbound_window`, the message is refused its keys
/// until it is [released](crate::Store::release).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// The digest that stands for the message.
    pub message_id: Uuid,
    /// The message's version, if its handler is `versioned`.
    pub version: Option<String>,
    /// The handler's name.
    pub handler: String,
    /// The message's key, version and scope, escaped and cut short for people to read.
    pub label: String,
    /// When the first run began, by the database's clock.
    pub first_tried: SystemTime,
    /// How many runs there were, including any that is under way.
    pub runs: u64,
    /// Whether a run committed. Only a `natural` handler, which has no claim, keeps such a record.
    pub settled: bool,
    last_tried_ms: i64,
}

const SELECT: &str = "SELECT a.claim, a.version, min(h.name), min(a.label), min(a.started_at), count(*), \
                      max(a.settled), max(a.started_at) \
                      FROM idem_attempts a JOIN idem_handlers h ON h.id = a.handler";
const OLDEST_FIRST: &str = "GROUP BY a.claim, a.version ORDER BY min(a.started_at), a.claim";

pub(crate) async fn unresolved<DB: Backend>(db: &Db<DB>, limit: u32) -> Result<Vec<Attempt>> {
    let select = format!("{SELECT} WHERE a.settled = 0 {OLDEST_FIRST} LIMIT {limit}");
    db.read(Sql::new(select)).await?.map(attempt)
}

/// How many unresolved messages each handler has, by its name.
pub(crate) async fn count_unresolved<DB: Backend>(db: &Db<DB>) -> Result<Vec<(String, u64)>> {
    let count = "SELECT h.name, count(*) \
         FROM (SELECT DISTINCT handler, claim, version FROM idem_attempts WHERE settled = 0) a \
         JOIN idem_handlers h ON h.id = a.handler GROUP BY h.id, h.name";
    let reply = db.read(Sql::new(count)).await?;
    reply.map(|row| Ok((row.get(0)?, row.get::<i64>(1)?.unsigned_abs())))
}

pub(crate) async fn of_message<DB: Backend>(
    db: &Db<DB>,
    claim: Uuid,
    version: Option<Version>,
) -> Result<Vec<Attempt>> {
    let select =
        |condition| Sql::new(format!("{SELECT} WHERE {condition} {OLDEST_FIRST}")).bind(claim);
    let select = match version {
        Some(version) => select("a.claim = ? AND a.version = ?").bind(version.sortable()),
        None => select("a.claim = ?"),
    };
    db.read(select).await?.map(attempt)
}

/// A run that began since `attempt` was read keeps its row.
pub(crate) async fn release<DB: Backend>(
    db: &Db<DB>,
    attempt: &Attempt,
    version: &Version,
) -> Result<bool> {
    let delete =
        Sql::new("DELETE FROM idem_attempts WHERE claim = ? AND version = ? AND started_at <= ?");
    let delete = delete.bind(attempt.message_id).bind(version.sortable());
    Ok(db
        .write(&[delete.bind(attempt.last_tried_ms)])
        .await?
        .affected
        > 0)
}

fn attempt<DB: Backend>(row: &Row<DB>) -> Result<Attempt> {
    let version: Vec<u8> = row.get(1)?;
    Ok(Attempt {
        message_id: row.get(0)?,
        version: (!version.is_empty()).then(|| Version::stored_text(&version)),
        handler: row.get(2)?,
        label: row.get(3)?,
        first_tried: super::time(row.get(4)?),
        runs: row.get::<i64>(5)?.unsigned_abs(),
        settled: row.get::<i64>(6)? != 0,
        last_tried_ms: row.get(7)?,
    })
}
