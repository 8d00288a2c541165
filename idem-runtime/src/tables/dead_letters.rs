//! `idem_dead_letters`: one row for each message that a consumer parked.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use uuid::Uuid;

use super::headers::{self, Header};
use crate::db::{Db, Row, Sql};
use crate::identity::Scope;
use crate::{Backend, Result};

/// A message as its broker delivered it. Its `Debug` output leaves out the key, headers and body.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Letter {
    /// Where the broker kept it, such as a partition and an offset.
    pub origin: String,
    /// Its topic, subject, routing key or queue.
    pub topic: String,
    /// The key by which the broker orders it. This is not a handler's key.
    pub key: Option<Vec<u8>>,
    /// Its headers, in order.
    pub headers: Vec<Header>,
    /// Its payload, or `None` for a tombstone.
    pub body: Option<Vec<u8>>,
}

impl fmt::Debug for Letter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Letter")
            .field("origin", &self.origin)
            .field("topic", &self.topic)
            .finish_non_exhaustive()
    }
}

/// What is known of a dead letter, without its content.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Identifies it. Ids sort by the time of parking.
    pub id: Uuid,
    /// The name of the consumer that parked it, followed by its store's scope if it had one.
    pub consumer: String,
    /// Where the broker kept it.
    pub origin: String,
    /// Why its last run failed. It can quote the payload.
    pub error: String,
    /// How many runs have failed.
    pub attempts: u32,
    /// When it was parked, by the database's clock.
    pub parked_at: SystemTime,
    /// Whether it waits for another run, or is in one.
    pub marked: bool,
}

/// A parked message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// Why and when it was parked.
    pub summary: Summary,
    /// The message.
    pub letter: Letter,
}

/// How many dead letters one consumer has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Count {
    /// The consumer, as in [`Summary::consumer`].
    pub consumer: String,
    /// All of its dead letters.
    pub parked: u64,
    /// Those that are marked for another run.
    pub marked: u64,
}

/// The dead-letter table of a store.
pub struct DeadLetters<'a, DB: Backend> {
    pub(crate) db: &'a Db<DB>,
    pub(crate) scope: &'a Arc<Scope>,
}

impl<DB: Backend> fmt::Debug for DeadLetters<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetters").finish_non_exhaustive()
    }
}

const SUMMARY: &str = "id, consumer, origin, error, attempts, parked_at, retry_at";
/// `retry_at` is NULL while a letter rests, this once it is marked, and the end of the lease once a
/// consumer has taken it.
const MARKED: i64 = 0;
const LONGEST_ERROR: usize = 64 << 10;

#[allow(
    clippy::missing_errors_doc,
    reason = "each fails only if the database does"
)]
impl<DB: Backend> DeadLetters<'_, DB> {
    /// Commits a message durably, after which it may be acked, and returns its id. `error` is cut
    /// off at 64 KiB.
    pub async fn park(
        &self,
        consumer: &str,
        letter: Letter,
        error: &str,
        attempts: u32,
    ) -> Result<Uuid> {
        // In order within a process, so that the letters of one key run again as they came.
        let id = Uuid::now_v7();
        let insert = Sql::new(format!(
            "INSERT INTO idem_dead_letters \
             (id, consumer, origin, topic, message_key, headers, body, error, attempts, parked_at) \
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, {})",
            DB::NOW_MS
        ))
        .bind(id)
        .bind(self.scoped_name(consumer)?)
        .bind(storable(&letter.origin))
        .bind(storable(&letter.topic))
        .bind(letter.key)
        .bind(headers::encode(&letter.headers))
        .bind(letter.body)
        .bind(storable_error(error))
        .bind(i64::from(attempts.min(i32::MAX.unsigned_abs())));
        self.db.write(&[insert]).await?;
        Ok(id)
    }

    /// At most `limit` dead letters, oldest first, of one consumer or of all. For the next page, pass
    /// the last id as `after`.
    pub async fn list(
        &self,
        consumer: Option<&str>,
        after: Option<Uuid>,
        limit: u32,
    ) -> Result<Vec<Summary>> {
        let of_consumer = if consumer.is_some() {
            "AND consumer = ?"
        } else {
            ""
        };
        let select = Sql::new(format!(
            "SELECT {SUMMARY} FROM idem_dead_letters WHERE id > ? {of_consumer} ORDER BY id LIMIT {limit}"
        ));
        let select = consumer
            .into_iter()
            .fold(select.bind(after.unwrap_or_default()), Sql::bind);
        self.db.read(select).await?.map(summary)
    }

    /// One dead letter, with its content.
    pub async fn get(&self, id: Uuid) -> Result<Option<DeadLetter>> {
        let select = Sql::new(format!(
            "SELECT {SUMMARY}, topic, message_key, headers, body FROM idem_dead_letters WHERE id = ?"
        ));
        Ok(self.db.read(select.bind(id)).await?.map(dead_letter)?.pop())
    }

    /// How many dead letters each consumer has, in the order of their names.
    pub async fn counts(&self) -> Result<Vec<Count>> {
        let select = Sql::new(
            "SELECT consumer, count(*), count(retry_at) FROM idem_dead_letters GROUP BY consumer ORDER BY consumer",
        );
        self.db.read(select).await?.map(|row| {
            Ok(Count {
                consumer: row.get(0)?,
                parked: row.get::<i64>(1)?.unsigned_abs(),
                marked: row.get::<i64>(2)?.unsigned_abs(),
            })
        })
    }

    /// Marks a dead letter for another run, and returns whether it exists.
    pub async fn mark(&self, id: Uuid) -> Result<bool> {
        Ok(self.mark_where("id = ?", |sql| sql.bind(id)).await? > 0)
    }

    /// Marks all of a consumer's dead letters for another run, and returns how many there are.
    pub async fn mark_all(&self, consumer: &str) -> Result<u64> {
        self.mark_where("consumer = ?", |sql| sql.bind(consumer))
            .await
    }

    /// Counts them afresh, because MySQL may report only the rows that changed.
    async fn mark_where(&self, condition: &str, bind: impl Fn(Sql) -> Sql) -> Result<u64> {
        let statements = [
            format!("UPDATE idem_dead_letters SET retry_at = {MARKED} WHERE {condition}"),
            format!("SELECT count(*) FROM idem_dead_letters WHERE {condition}"),
        ];
        let reply = self.db.write(&statements.map(Sql::new).map(bind)).await?;
        Ok(reply.row()?.get::<i64>(0)?.unsigned_abs())
    }

    /// Takes at most `limit` of a consumer's marked letters, oldest first, and hides them from other
    /// callers for `lease`. After running one, [`remove`](Self::remove) it or
    /// [`record_failure`](Self::record_failure).
    pub async fn take_marked(
        &self,
        consumer: &str,
        limit: u32,
        lease: Duration,
    ) -> Result<Vec<DeadLetter>> {
        let now = DB::NOW_MS;
        let select = Sql::new(format!(
            "SELECT id FROM idem_dead_letters WHERE retry_at <= {now} AND consumer = ? ORDER BY id LIMIT {limit}"
        ));
        let due = self
            .db
            .read(select.bind(self.scoped_name(consumer)?))
            .await?;
        let lease_ms = u32::try_from(lease.as_millis()).unwrap_or(u32::MAX);
        let take = Sql::new(format!(
            "UPDATE idem_dead_letters SET retry_at = {now} + ? WHERE id = ? AND retry_at <= {now}"
        ))
        .bind(i64::from(lease_ms));
        let mut taken = Vec::new();
        for id in due.map(|row| row.get::<Uuid>(0))? {
            if self.db.write(&[take.clone().bind(id)]).await?.affected > 0 {
                taken.extend(self.get(id).await?);
            }
        }
        Ok(taken)
    }

    /// Lets a letter that was taken rest again, with its new error, unless it was marked anew.
    pub async fn record_failure(&self, id: Uuid, error: &str) -> Result<()> {
        let update = Sql::new(format!(
            "UPDATE idem_dead_letters SET error = ?, attempts = attempts + 1, \
             retry_at = CASE WHEN retry_at = {MARKED} THEN retry_at END WHERE id = ?"
        ));
        let update = update.bind(storable_error(error)).bind(id);
        self.db.write(&[update]).await.map(drop)
    }

    /// Deletes a dead letter for good, and returns whether it existed.
    pub async fn remove(&self, id: Uuid) -> Result<bool> {
        let delete = Sql::new("DELETE FROM idem_dead_letters WHERE id = ?").bind(id);
        Ok(self.db.write(&[delete]).await?.affected > 0)
    }

    /// Keeps one tenant's consumer from running another's letter.
    fn scoped_name(&self, consumer: &str) -> Result<String> {
        Ok(match self.scope.checked()?.names() {
            [] => storable(consumer),
            names => format!("{} in {names:?}", storable(consumer)),
        })
    }
}

fn summary<DB: Backend>(row: &Row<DB>) -> Result<Summary> {
    Ok(Summary {
        id: row.get(0)?,
        consumer: row.get(1)?,
        origin: row.get(2)?,
        error: row.get(3)?,
        attempts: row.get::<i64>(4)?.try_into().unwrap_or_default(),
        parked_at: UNIX_EPOCH + Duration::from_millis(row.get::<i64>(5)?.unsigned_abs()),
        marked: row.optional::<i64>(6)?.is_some(),
    })
}

fn dead_letter<DB: Backend>(row: &Row<DB>) -> Result<DeadLetter> {
    let summary = summary(row)?;
    let headers = headers::decode(&row.get::<Vec<u8>>(9)?).ok_or_else(|| {
        sqlx::Error::Decode(format!("the headers of dead letter {} are damaged", summary.id).into())
    })?;
    let letter = Letter {
        origin: summary.origin.clone(),
        topic: row.get(7)?,
        key: row.optional(8)?,
        headers,
        body: row.optional(10)?,
    };
    Ok(DeadLetter { summary, letter })
}

/// PostgreSQL refuses a NUL in text, and a refused dead letter would stop its consumer.
fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

fn storable_error(error: &str) -> String {
    storable(&error[..error.floor_char_boundary(LONGEST_ERROR)])
}
