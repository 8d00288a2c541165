//! Messages that may have called out and are not behind a claim.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use uuid::Uuid;

use super::version;
use crate::backend::{Row, Sql};
use crate::{Backend, Error, Store};

/// The runs of one message that may have made an outbound call.
///
/// Once the first is older than the handler's `outbound_window`, the message is refused its keys
/// until it is [released](Store::release).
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

impl<DB: Backend> Store<DB> {
    /// The oldest `limit` messages, of any scope, that may have called out and never committed.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn unresolved_attempts(&self, limit: u32) -> Result<Vec<Attempt>, Error> {
        let select = format!("{SELECT} WHERE a.settled = 0 {OLDEST_FIRST} LIMIT {limit}");
        self.leases.read(Sql::new(select)).await?.map(attempt)
    }

    /// The attempts of one message: at `version`, or one for each version that has any.
    ///
    /// # Errors
    ///
    /// If `version` is not integers with commas between, or the database fails.
    pub async fn attempts_of(
        &self,
        message_id: Uuid,
        version: Option<&str>,
    ) -> Result<Vec<Attempt>, Error> {
        let select = |condition| {
            Sql::new(format!("{SELECT} WHERE {condition} {OLDEST_FIRST}")).bind(message_id)
        };
        let select = match version {
            Some(text) => select("a.claim = ? AND a.version = ?").bind(sortable(Some(text))?),
            None => select("a.claim = ?"),
        };
        self.leases.read(select).await?.map(attempt)
    }

    /// Lets a late message take its outbound keys again, so that **its next delivery repeats its
    /// calls**. Reconcile with the provider first. False if it was already released.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn release(&self, attempt: &Attempt) -> Result<bool, Error> {
        // A run that began since the operator looked keeps its record.
        let delete = Sql::new(
            "DELETE FROM idem_attempts WHERE claim = ? AND version = ? AND started_at <= ?",
        )
        .bind(attempt.message_id)
        .bind(sortable(attempt.version.as_deref())?)
        .bind(attempt.last_tried_ms);
        Ok(self.leases.write(&[delete]).await?.affected > 0)
    }
}

fn sortable(version: Option<&str>) -> Result<Vec<u8>, Error> {
    let version = version.map(version::parse).transpose()?;
    Ok(version.unwrap_or_default().sortable())
}

fn attempt<DB: Backend>(row: &Row<DB>) -> Result<Attempt, Error> {
    let version: Vec<u8> = row.get(1)?;
    Ok(Attempt {
        message_id: row.get(0)?,
        version: (!version.is_empty()).then(|| version::stored_text(&version)),
        handler: row.get(2)?,
        label: row.get(3)?,
        first_tried: UNIX_EPOCH + Duration::from_millis(row.get::<i64>(4)?.unsigned_abs()),
        runs: row.get::<i64>(5)?.unsigned_abs(),
        settled: row.get::<i64>(6)? != 0,
        last_tried_ms: row.get(7)?,
    })
}
