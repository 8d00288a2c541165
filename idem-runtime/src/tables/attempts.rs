//! `idem_attempts`: one row for each run that may have called out and is not yet behind a claim.
//!
//! Each run has its own row, so that one which took no key can remove its row without removing
//! that of a concurrent copy which did.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use uuid::Uuid;

use super::retentions::outlived;
use super::sweep::Selection;
use crate::db::{Db, Reply, Row, Sql};
use crate::identity::{Guard, Identity, Version};
use crate::{Backend, Result};

const ALL_RUNS: &str = "claim = ? AND version = ?";

fn on_all_runs(statement: String, message: &Identity) -> Sql {
    Sql::new(statement)
        .bind(message.digest)
        .bind(message.version.sortable())
}

/// Inserts the row of a run that began `ago`.
pub(crate) fn insert<DB: Backend>(message: &Identity, run: Uuid, ago: Duration) -> Sql {
    let insert = format!(
        "INSERT INTO idem_attempts (claim, version, run, handler, label, started_at, settled) \
         VALUES (?, ?, ?, ?, ?, {} - ?, 0)",
        DB::NOW_MS
    );
    let insert = on_all_runs(insert, message)
        .bind(run)
        .bind(message.handler.id());
    insert
        .bind(message.to_string())
        .bind(i64::try_from(ago.as_millis()).unwrap_or(0))
}

/// Selects what [`read_age`] reads: the age of the message's oldest run.
pub(crate) fn age<DB: Backend>(message: &Identity) -> Sql {
    let select = format!(
        "SELECT {} - min(started_at) FROM idem_attempts WHERE {ALL_RUNS}",
        DB::NOW_MS
    );
    on_all_runs(select, message)
}

pub(crate) fn read_age<DB: Backend>(reply: &Reply<DB>) -> Result<Duration> {
    let age_ms: i64 = reply.row()?.optional(0)?.unwrap_or(0);
    Ok(Duration::from_millis(age_ms.try_into().unwrap_or(0)))
}

pub(crate) fn delete_run(message: &Identity, run: Uuid) -> Sql {
    Sql::new("DELETE FROM idem_attempts WHERE claim = ? AND run = ?")
        .bind(message.digest)
        .bind(run)
}

/// What a commit makes of the message's rows. The guard's row is looked for, because a nested
/// handler can fail in a run that commits.
pub(crate) fn resolve(message: &Identity, took_a_key: bool) -> Option<Sql> {
    let delete_behind = |guard: &str| {
        on_all_runs(
            format!("DELETE FROM idem_attempts WHERE {ALL_RUNS} AND EXISTS ({guard})"),
            message,
        )
    };
    match &message.guard {
        Guard::Claim(claim) => {
            Some(delete_behind("SELECT 1 FROM idem_claims WHERE digest = ?").bind(claim.digest))
        }
        Guard::Advance(advance) => {
            let reached = "SELECT 1 FROM idem_versions v WHERE v.entity = ? AND v.version >= ?";
            Some(
                delete_behind(reached)
                    .bind(advance.entity)
                    .bind(advance.version.clone()),
            )
        }
        // With no claim, only these rows keep a late redelivery from calling again.
        Guard::None => took_a_key.then(|| {
            on_all_runs(
                format!("UPDATE idem_attempts SET settled = 1 WHERE {ALL_RUNS}"),
                message,
            )
        }),
    }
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
    let delete = Sql::new(format!(
        "DELETE FROM idem_attempts WHERE {ALL_RUNS} AND started_at <= ?"
    ));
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
        first_tried: UNIX_EPOCH + Duration::from_millis(row.get::<i64>(4)?.unsigned_abs()),
        runs: row.get::<i64>(5)?.unsigned_abs(),
        settled: row.get::<i64>(6)? != 0,
        last_tried_ms: row.get(7)?,
    })
}
