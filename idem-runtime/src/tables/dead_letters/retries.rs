//! The rows that wait for a run: postponed messages, and dead letters that are marked.

use std::fmt;
use std::time::Duration;

use uuid::Uuid;

use super::letter::{DeadLetter, Letter, Postponed};
use super::row::{self, CONTENT, MARKED, NewRow, POSTPONED, SUMMARY, from_now, with_ids};
use crate::db::{Db, Kind, Purpose, Sql, list, retry};
use crate::identity::Scope;
use crate::{Backend, Result};

/// One take stops at the first letter that brings its bodies to this many bytes.
const TAKE_BYTES: i64 = 8 << 20;
const OVERDUE: Duration = Duration::from_hours(1);
/// Few, since each has an error of up to 64 KiB.
const FAILURES_A_STATEMENT: usize = 32;
const IDS_A_STATEMENT: usize = 1000;

/// The messages that wait in the store for one consumer. `idem-consumer` is its user.
pub struct Retries<'a, DB: Backend> {
    pub(super) db: &'a Db<DB>,
    pub(super) consumer: String,
}

impl<DB: Backend> fmt::Debug for Retries<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retries")
            .field("consumer", &self.consumer)
            .finish_non_exhaustive()
    }
}

/// A message whose time has come.
#[derive(Debug)]
#[non_exhaustive]
pub struct Due {
    /// The message, and its last failure.
    pub dead: DeadLetter,
    /// Whether its consumer postponed it. If not, it is a dead letter that was marked.
    pub postponed: bool,
}

/// A change to the messages that wait.
#[derive(Debug)]
#[allow(missing_docs, reason = "the fields are those of a dead letter")]
pub enum Change {
    /// Adds a message, which may be acked once this has committed.
    Postpone {
        id: Uuid,
        letter: Letter,
        error: String,
        attempts: u32,
        wait: Duration,
    },
    /// Gives back a postponed message that failed again.
    Reschedule {
        id: Uuid,
        error: String,
        attempts: u32,
        wait: Duration,
    },
    /// Turns a postponed message into a dead letter.
    Park {
        id: Uuid,
        error: String,
        attempts: u32,
    },
    /// Hides a taken message from other takers for this much longer. Zero gives it back.
    Lease { id: Uuid, lease: Duration },
    /// Deletes a message that is finished.
    Remove { id: Uuid },
}

#[allow(
    clippy::missing_errors_doc,
    reason = "each fails only if the database does"
)]
impl<DB: Backend> Retries<'_, DB> {
    /// Takes at most `limit` messages that are due, and hides them from other callers for `lease`.
    pub async fn take(&self, limit: u32, lease: Duration) -> Result<Vec<Due>> {
        self.take_where(None, limit, lease).await
    }

    pub(super) async fn take_where(
        &self,
        condition: Option<&str>,
        limit: u32,
        lease: Duration,
    ) -> Result<Vec<Due>> {
        let candidates = self.due(condition.unwrap_or("1 = 1"), limit).await?;
        if candidates.is_empty() {
            return Ok(Vec::new());
        }
        let ids = retry(self.db.patience(), |wait| {
            self.lease(&candidates, lease, wait)
        })
        .await?;
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let select = format!("SELECT {SUMMARY}, {CONTENT} FROM idem_dead_letters WHERE");
        let mut taken = Vec::new();
        for row in self
            .db
            .read(with_ids(&select, &ids, "ORDER BY id"))
            .await?
            .rows
        {
            let postponed = row::is_postponed(&row)?;
            match row::dead_letter(self.db, row).await {
                Ok(dead) => taken.push(Due { dead, postponed }),
                // One damaged row must not hold back those that were taken with it.
                Err(error) => tracing::warn!(%error, "cannot read a dead letter"),
            }
        }
        Ok(taken)
    }

    async fn due(&self, condition: &str, limit: u32) -> Result<Vec<Uuid>> {
        // PostgreSQL compares with its clock by index only if a subquery reads the clock once.
        let select = Sql::new(format!(
            "SELECT id, coalesce(length(body), 0) FROM idem_dead_letters \
             WHERE retry_at <= (SELECT {}) AND consumer = ? AND {condition} ORDER BY retry_at, id LIMIT {limit}",
            DB::NOW_MS
        ));
        let (mut due, mut bytes) = (Vec::new(), 0);
        for row in self.db.read(select.bind(&*self.consumer)).await?.rows {
            if bytes < TAKE_BYTES {
                due.push(row.get(0)?);
                bytes += row.get::<i64>(1)?;
            }
        }
        Ok(due)
    }

    /// Leases those of `candidates` that no other taker got first.
    async fn lease(
        &self,
        candidates: &[Uuid],
        lease: Duration,
        wait: Duration,
    ) -> Result<Vec<Uuid>> {
        let lock = if DB::KIND == Kind::Sqlite {
            ""
        } else {
            "FOR UPDATE"
        };
        let still_due = format!("AND retry_at <= {} ORDER BY id {lock}", DB::NOW_MS);
        let mut transaction = self.db.transaction(Purpose::Write, None, wait).await?;
        let select = with_ids(
            "SELECT id FROM idem_dead_letters WHERE",
            candidates,
            &still_due,
        );
        let ids = transaction.run(select).await?.map(|row| row.get(0))?;
        if !ids.is_empty() {
            transaction
                .run(with_ids(&set_due::<DB>(lease), &ids, ""))
                .await?;
        }
        transaction.commit().await.map(|()| ids)
    }

    /// Commits the changes durably and together.
    pub async fn change(&self, changes: Vec<Change>) -> Result<()> {
        let (mut added, mut failed, mut leased, mut removed) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for change in changes {
            match change {
                Change::Postpone {
                    id,
                    letter,
                    error,
                    attempts,
                    wait,
                } => {
                    added.push(NewRow {
                        id,
                        letter,
                        error,
                        attempts,
                        postponed_for: Some(wait),
                    });
                }
                Change::Reschedule {
                    id,
                    error,
                    attempts,
                    wait,
                } => failed.push(Failed {
                    id,
                    error,
                    attempts,
                    wait: Some(wait),
                }),
                Change::Park {
                    id,
                    error,
                    attempts,
                } => failed.push(Failed {
                    id,
                    error,
                    attempts,
                    wait: None,
                }),
                Change::Lease { id, lease } => leased.push((lease, id)),
                Change::Remove { id } => removed.push(id),
            }
        }
        let delete = |ids| with_ids("DELETE FROM idem_dead_letters WHERE", ids, "");
        let mut statements: Vec<_> = leased
            .chunk_by(|one, other| one.0 == other.0)
            .flat_map(|alike| alike.chunks(IDS_A_STATEMENT))
            .map(extend_leases::<DB>)
            .chain(
                failed
                    .chunks(FAILURES_A_STATEMENT)
                    .map(record_failures::<DB>),
            )
            .chain(removed.chunks(IDS_A_STATEMENT).map(delete))
            .collect();
        statements.extend(row::inserts(self.db, &self.consumer, added).await?);
        if !statements.is_empty() {
            self.db.write(&statements).await?;
        }
        Ok(())
    }
}

/// A postponed message that failed again. With no wait, it becomes a dead letter.
struct Failed {
    id: Uuid,
    error: String,
    attempts: u32,
    wait: Option<Duration>,
}

fn set_due<DB: Backend>(wait: Duration) -> String {
    format!(
        "UPDATE idem_dead_letters SET retry_at = {} WHERE",
        from_now::<DB>(wait)
    )
}

/// For leases of one length. A letter that rests, or was marked anew, is no longer its taker's.
fn extend_leases<DB: Backend>(leases: &[(Duration, Uuid)]) -> Sql {
    let ids: Vec<_> = leases.iter().map(|&(_, id)| id).collect();
    with_ids(
        &set_due::<DB>(leases[0].0),
        &ids,
        &format!("AND retry_at > {MARKED}"),
    )
}

fn record_failures<DB: Backend>(failures: &[Failed]) -> Sql {
    let by_id = |value: &dyn Fn(&Failed) -> String| {
        let arms: Vec<_> = failures
            .iter()
            .map(|each| format!("WHEN ? THEN {}", value(each)))
            .collect();
        format!("CASE id {} END", arms.join(" "))
    };
    let update = Sql::new(format!(
        "UPDATE idem_dead_letters SET error = {}, attempts = {}, retry_at = {now} + {}, parked_at = {now} WHERE id IN ({})",
        by_id(&|_| "?".into()),
        by_id(&|each| row::stored_attempts(each.attempts, each.wait.is_some()).to_string()),
        // PostgreSQL takes a bare NULL for text.
        by_id(&|each| each
            .wait
            .map_or("NULL + 0".into(), |wait| row::milliseconds(wait)
                .to_string())),
        list(failures, |_| "?"),
        now = DB::NOW_MS,
    ));
    let errors =
        |update: Sql, each: &Failed| update.bind(each.id).bind(row::storable_error(&each.error));
    let ids = failures
        .iter()
        .map(|each| each.id)
        .cycle()
        .take(failures.len() * 3);
    ids.fold(failures.iter().fold(update, errors), Sql::bind)
}

pub(super) async fn count_postponed<DB: Backend>(
    db: &Db<DB>,
    scope: &Scope,
) -> Result<Vec<Postponed>> {
    let select = format!(
        "SELECT consumer, count(*), count(CASE WHEN retry_at < {} - {} THEN 1 END) FROM idem_dead_letters \
         WHERE {POSTPONED} GROUP BY consumer ORDER BY consumer",
        DB::NOW_MS,
        OVERDUE.as_millis()
    );
    let mut counts = db.read(Sql::new(select)).await?.map(|row| {
        Ok(Postponed {
            consumer: row.get(0)?,
            messages: row.get::<i64>(1)?.unsigned_abs(),
            overdue: row.get::<i64>(2)?.unsigned_abs(),
        })
    })?;
    counts.retain(|count| count.consumer.ends_with(&row::suffix(scope)));
    Ok(counts)
}
