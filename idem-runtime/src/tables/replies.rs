//! `idem_replies`: what a handler with `replay` returned, under its claim's digest.
//!
//! A program that knows nothing of replies may remove a claim, and make it again. So a reply counts
//! only beside a claim that is no younger than it.

use std::fmt;
use std::time::Duration;

use super::claims::{self, clock};
use super::sample::Sample;
use super::sweep::Selection;
use crate::db::{self, Connection, Db, Kind, Sql, list};
use crate::identity::{Digest, Fingerprint};
use crate::{Backend, Result};

/// Joins a reply `r` to its claim `c`.
const BELONGS: &str = "r.digest = c.digest AND r.stored_at >= c.claimed_at";

pub(crate) struct Row {
    pub(crate) digest: Digest,
    pub(crate) handler: i64,
    /// `None` is forever.
    pub(crate) kept_secs: Option<i64>,
    pub(crate) fingerprint: Digest,
    /// `None` if it was too large. The row then only replaces that of a former claim.
    pub(crate) reply: Option<Vec<u8>>,
}

/// Replies are bound, never spelled out, since drivers and servers log a statement's text.
pub(crate) async fn save<DB: Backend>(
    connection: &mut Connection<DB>,
    rows: Vec<Row>,
) -> Result<()> {
    const COLUMNS: [&str; 5] = ["handler", "stored_at", "kept_secs", "fingerprint", "reply"];
    let overwrite = match DB::KIND {
        Kind::MySql => format!(
            "ON DUPLICATE KEY UPDATE {}",
            list(&COLUMNS, |column| format!("{column} = VALUES({column})"))
        ),
        Kind::Postgres | Kind::Sqlite => format!(
            "ON CONFLICT (digest) DO UPDATE SET {}",
            list(&COLUMNS, |column| format!("{column} = excluded.{column}"))
        ),
    };
    let values = format!("(?, ?, {}, ?, ?, ?)", clock::<DB>());
    let insert = Sql::new(format!(
        "INSERT INTO idem_replies (digest, {}) VALUES {} {overwrite}",
        COLUMNS.join(", "),
        list(&rows, |_| &values)
    ));
    let insert = kept_if_single(insert, rows.len());
    let insert = rows.into_iter().fold(insert, |insert, row| {
        insert
            .bind(row.digest)
            .bind(row.handler)
            .bind(row.kept_secs)
            .bind(row.fingerprint)
            .bind(row.reply)
    });
    connection.run(insert).await.map(drop)
}

/// Each number of rows is another statement, in a cache that the application shares.
fn kept_if_single(statement: Sql, rows: usize) -> Sql {
    if rows == 1 {
        statement.kept()
    } else {
        statement
    }
}

/// A claim, with its reply if it has one.
pub(crate) struct Claimed {
    pub(crate) digest: Digest,
    pub(crate) fingerprint: Option<Fingerprint>,
    /// The full fingerprint of the request that it answered, and its bytes.
    pub(crate) reply: Option<(Digest, Vec<u8>)>,
}

impl Claimed {
    fn select(digests: Vec<Digest>, ending: &str) -> Sql {
        let select = Sql::new(format!(
            "SELECT c.digest, c.fingerprint, r.fingerprint, r.reply FROM idem_claims c \
             LEFT JOIN idem_replies r ON {BELONGS} WHERE c.digest IN ({}) {ending}",
            list(&digests, |_| "?"),
        ));
        let select = kept_if_single(select, digests.len());
        digests.into_iter().fold(select, Sql::bind)
    }

    fn read<DB: Backend>(row: &db::Row<DB>) -> Result<Self> {
        Ok(Self {
            digest: row.get(0)?,
            fingerprint: row.optional(1)?.map(Fingerprint),
            reply: row.optional(2)?.zip(row.optional(3)?),
        })
    }

    /// Its reply, if that answered the request with these fingerprints.
    pub(crate) fn reply_to(self, short: Option<Fingerprint>, full: Digest) -> Option<Vec<u8>> {
        let (answered, reply) = self.reply?;
        (answered == full && self.fingerprint == short).then_some(reply)
    }
}

/// The latest rows, even if they were written after the transaction's snapshot was taken.
pub(crate) async fn with_claims<DB: Backend>(
    connection: &mut Connection<DB>,
    digests: Vec<Digest>,
) -> Result<Vec<Claimed>> {
    if digests.is_empty() {
        return Ok(Vec::new());
    }
    let select = Claimed::select(digests, claims::latest::<DB>());
    connection.run(select).await?.map(Claimed::read)
}

/// On PostgreSQL, before any transaction: a committed claim, if to be seen is to be durable. It
/// is not where commits wait for a standby, since that wait can be ended.
pub(crate) async fn with_durable_claim<DB: Backend>(
    connection: &mut Connection<DB>,
    digest: Digest,
) -> Result<Option<Claimed>> {
    let has_no_standby = "AND current_setting('synchronous_standby_names') = ''";
    let (select, site) = (
        Claimed::select(vec![digest], has_no_standby),
        connection.site(),
    );
    let (raw, activity) = connection.raw_mut();
    let found = activity
        .watch(select.run::<DB>(raw, Some(&site.schema)))
        .await?;
    Ok(found.map(Claimed::read)?.pop())
}

/// What a handler with `replay` returned for one message.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredReply {
    /// The value, as JSON. It may hold anything that the handler knew.
    pub json: Vec<u8>,
    /// How long pruning still leaves it. `None` is as long as its claim.
    pub expires_in: Option<Duration>,
}

impl fmt::Debug for StoredReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredReply")
            .field("bytes", &self.json.len())
            .field("expires_in", &self.expires_in)
            .finish()
    }
}

pub(crate) async fn get<DB: Backend>(db: &Db<DB>, digest: Digest) -> Result<Option<StoredReply>> {
    let select = Sql::new(format!(
        "SELECT reply, stored_at + kept_secs - {} FROM idem_replies r JOIN idem_claims c ON {BELONGS} \
         WHERE r.digest = ? AND reply IS NOT NULL",
        clock::<DB>()
    ));
    let seconds = |left: i64| Duration::from_secs(left.try_into().unwrap_or(0));
    let mut found = db.read(select.bind(digest)).await?.map(|row| {
        Ok(StoredReply {
            json: row.get(0)?,
            expires_in: row.optional(1)?.map(seconds),
        })
    })?;
    Ok(found.pop())
}

pub(crate) fn delete(digests: &[Digest]) -> Sql {
    let marks = list(digests, |_| "?");
    let delete = Sql::new(format!(
        "DELETE FROM idem_replies WHERE digest IN ({marks})"
    ));
    digests.iter().copied().fold(delete, Sql::bind)
}

/// Fails if this role may not read the table.
pub(crate) async fn check_access<DB: Backend>(db: &Db<DB>) -> Result<()> {
    let select = Sql::new("SELECT digest FROM idem_replies WHERE 1 = 0");
    db.read(select).await.map(drop)
}

/// One handler's replies in one sample, scaled to the share of the table that it stands for.
pub(crate) struct Count {
    pub(crate) handler: String,
    pub(crate) replies: u64,
    pub(crate) bytes: u64,
    pub(crate) overdue: u64,
}

pub(crate) async fn count<DB: Backend>(db: &Db<DB>, sample: &Sample) -> Result<Vec<Count>> {
    let integer = if DB::KIND == Kind::MySql {
        "SIGNED"
    } else {
        "BIGINT"
    };
    let count = format!(
        "SELECT h.name, count(*), CAST(sum(length(reply)) AS {integer}), count(CASE WHEN {} THEN 1 END) \
         FROM idem_replies JOIN idem_handlers h ON h.id = handler \
         WHERE digest BETWEEN ? AND ? AND reply IS NOT NULL GROUP BY h.id, h.name",
        past_its_time::<DB>()
    );
    db.read(sample.bind(&count)).await?.map(|row| {
        Ok(Count {
            handler: row.get(0)?,
            replies: sample.scale(row.get(1)?),
            bytes: sample.scale(row.get(2)?),
            overdue: sample.scale(row.get(3)?),
        })
    })
}

pub(crate) fn all() -> Selection {
    Selection::all("idem_replies", "digest")
}

/// Those that are past their own time, or whose claim has expired or gone.
pub(crate) fn expired<DB: Backend>() -> Selection {
    // PostgreSQL tests a row that was replaced meanwhile against the claims of its old snapshot,
    // which lack the new one.
    let is_unchanged = match DB::KIND {
        Kind::Postgres => {
            "AND ctid = (SELECT ctid FROM idem_replies seen WHERE seen.digest = idem_replies.digest)"
        }
        Kind::MySql | Kind::Sqlite => "",
    };
    all().narrowed(&format!(
        "({} OR NOT EXISTS (SELECT 1 FROM idem_claims c WHERE c.digest = idem_replies.digest \
         AND claimed_at <= stored_at AND {}) {is_unchanged})",
        past_its_time::<DB>(),
        claims::live::<DB>().condition
    ))
}

fn past_its_time<DB: Backend>() -> String {
    format!("(SELECT {}) - stored_at > kept_secs", clock::<DB>())
}
