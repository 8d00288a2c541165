//! Writing and reading whole rows.

use std::time::Duration;

use uuid::Uuid;

use super::letter::{DeadLetter, Letter, Summary};
use super::parts;
use crate::db::{Db, Row, Sql, list};
use crate::identity::Scope;
use crate::tables::headers;
use crate::tables::time;
use crate::{Backend, Result};

pub(super) const SUMMARY: &str = "id, consumer, origin, error, attempts, parked_at, retry_at";
pub(super) const CONTENT: &str = "topic, message_key, headers, body";
/// `retry_at` is NULL while a letter rests, this once it is marked, and otherwise the time at which
/// its backoff or its taker's lease ends.
pub(super) const MARKED: i64 = 0;
/// A postponed message has the complement of its attempts, which is negative. Format 1's programs
/// let one rest when it fails, which makes it a dead letter.
pub(super) const POSTPONED: &str = "(attempts < 0 AND retry_at IS NOT NULL)";
const LONGEST_ERROR: usize = 64 << 10;
const ROWS_A_STATEMENT: usize = 100;

pub(super) struct NewRow {
    pub id: Uuid,
    pub letter: Letter,
    pub error: String,
    pub attempts: u32,
    pub postponed_for: Option<Duration>,
}

/// The statements that insert `rows`, several at a time while they are small.
pub(super) async fn inserts<DB: Backend>(
    db: &Db<DB>,
    consumer: &str,
    rows: Vec<NewRow>,
) -> Result<Vec<Sql>> {
    let (mut statements, mut parts) = (Vec::new(), Vec::new());
    let (mut together, mut bytes) = (Vec::new(), 0);
    for mut row in rows {
        parts.extend(parts::split(db, row.id, &mut row.letter).await?);
        let size = parts::size(&row.letter) + row.error.len();
        if together.len() == ROWS_A_STATEMENT || bytes + size > parts::ALWAYS_FITS {
            statements.extend(insert::<DB>(consumer, std::mem::take(&mut together)));
            bytes = 0;
        }
        bytes += size;
        together.push(row);
    }
    statements.extend(insert::<DB>(consumer, together));
    statements.extend(parts);
    Ok(statements)
}

fn insert<DB: Backend>(consumer: &str, rows: Vec<NewRow>) -> Option<Sql> {
    rows.first()?;
    let values = list(&rows, |row| {
        let retry_at = row.postponed_for.map_or("NULL".to_owned(), from_now::<DB>);
        format!("(?, ?, ?, ?, ?, ?, ?, ?, ?, {}, {retry_at})", DB::NOW_MS)
    });
    let insert = Sql::new(format!(
        "INSERT INTO idem_dead_letters \
         (id, consumer, origin, topic, message_key, headers, body, error, attempts, parked_at, retry_at) \
         VALUES {values}"
    ));
    Some(rows.into_iter().fold(insert, |insert, row| {
        let attempts = stored_attempts(row.attempts, row.postponed_for.is_some());
        insert
            .bind(row.id)
            .bind(consumer)
            .bind(storable(&row.letter.origin))
            .bind(storable(&row.letter.topic))
            .bind(row.letter.key)
            .bind(headers::encode(&row.letter.headers))
            .bind(row.letter.body)
            .bind(storable_error(&row.error))
            .bind(attempts)
    }))
}

pub(super) fn summary<DB: Backend>(row: &Row<DB>) -> Result<Summary> {
    let attempts: i64 = row.get(4)?;
    Ok(Summary {
        id: row.get(0)?,
        consumer: row.get(1)?,
        origin: row.get(2)?,
        error: row.get(3)?,
        attempts: attempts.max(!attempts).try_into().unwrap_or_default(),
        parked_at: time(row.get(5)?),
        marked: row.optional::<i64>(6)?.is_some(),
    })
}

pub(super) fn is_postponed<DB: Backend>(row: &Row<DB>) -> Result<bool> {
    Ok(row.get::<i64>(4)? < 0)
}

/// Reads a row of [`SUMMARY`] and [`CONTENT`].
pub(super) async fn dead_letter<DB: Backend>(db: &Db<DB>, row: Row<DB>) -> Result<DeadLetter> {
    let summary = summary(&row)?;
    let headers = headers::decode(&row.get::<Vec<u8>>(9)?).ok_or_else(|| {
        sqlx::Error::Decode(format!("the headers of dead letter {} are damaged", summary.id).into())
    })?;
    let mut letter = Letter {
        origin: summary.origin.clone(),
        topic: row.get(7)?,
        key: row.optional(8)?,
        headers,
        body: row.optional(10)?,
    };
    parts::join(db, summary.id, &mut letter).await?;
    Ok(DeadLetter { summary, letter })
}

/// A statement about the rows with these ids, which are its first parameters.
pub(super) fn with_ids(before: &str, ids: &[Uuid], after: &str) -> Sql {
    let places = list(ids, |_| "?");
    let statement = Sql::new(format!("{before} id IN ({places}) {after}"));
    ids.iter().copied().fold(statement, Sql::bind)
}

pub(super) fn from_now<DB: Backend>(wait: Duration) -> String {
    format!("{} + {}", DB::NOW_MS, milliseconds(wait))
}

/// Small enough to add to a time, or to take from one.
pub(super) fn milliseconds(duration: Duration) -> u128 {
    duration.as_millis().min(1 << 60)
}

/// What follows a consumer's name in its rows, and keeps one tenant's apart from another's.
pub(super) fn suffix(scope: &Scope) -> String {
    match scope.names() {
        [] => String::new(),
        names => format!(" in {names:?}"),
    }
}

pub(super) fn stored_name(consumer: &str, scope: &Scope) -> String {
    storable(consumer) + &suffix(scope)
}

pub(super) fn stored_attempts(attempts: u32, is_postponed: bool) -> i64 {
    let attempts = i64::from(attempts.min(i32::MAX.unsigned_abs() - 1));
    if is_postponed { !attempts } else { attempts }
}

/// PostgreSQL refuses a NUL in text, and a refused dead letter would stop its consumer.
pub(super) fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

pub(super) fn storable_error(error: &str) -> String {
    storable(&error[..error.floor_char_boundary(LONGEST_ERROR)])
}
