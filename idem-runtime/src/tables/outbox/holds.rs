//! `idem_outbox_holds`: the messages that are out of line, each with the later ones of its key.
//!
//! Only a destination's relay moves rows. An operator makes a hold due, and the relay *lifts* it.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use uuid::Uuid;

use super::leases::Tenure;
use super::script::{Script, Tag};
use super::{Published, messages};
use crate::db::{self, Db, Sql, literal};
use crate::tables::time;
use crate::{Backend, Result};

const ERROR_BYTES: usize = 2048;
const LIFTS_A_SCRIPT: usize = 200;

/// A hold whose message was dropped is of no interest, though it lasts until it is lifted.
const WITH_MESSAGES: &str = "FROM idem_outbox_holds h JOIN idem_outbox o \
                             ON o.destination = h.destination AND o.held_by = h.seq AND o.seq = h.seq";

/// A message that a sink refused for good, or that keeps failing. Later ones with its key wait for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Held {
    /// Its row's number.
    pub number: i64,
    /// The message's id.
    pub id: Uuid,
    /// Where it is going.
    pub destination: String,
    /// What the sink said.
    pub error: String,
    /// When it was taken out of line, by the database's clock.
    pub held_at: SystemTime,
    /// When its relay will try it again. `None` if it is *set aside*, until an operator decides.
    pub retry_at: Option<SystemTime>,
    /// How many messages wait behind it.
    pub behind: u64,
}

/// Adds a hold for a row in line.
pub(crate) fn add<DB: Backend>(
    script: &mut Script,
    tenure: Tenure,
    number: i64,
    error: &str,
    retry_after: Option<Duration>,
) {
    let now = DB::NOW_MS;
    let retry_at = retry_after.map_or("NULL".to_owned(), |wait| {
        format!("{now} + {}", wait.as_millis().min(i64::MAX as u128 / 2))
    });
    script.push(format!(
        "INSERT INTO idem_outbox_holds (seq, destination, held_at, retry_at, message_key, error) \
         SELECT seq, destination, {now}, {retry_at}, message_key, {} FROM idem_outbox \
         WHERE {} AND held_by = 0 AND seq = {number}",
        literal::bytes::<DB>(&error.as_bytes()[..error.floor_char_boundary(ERROR_BYTES)]),
        tenure.fence()
    ));
}

/// Answers with [`Tag::DueHold`].
pub(crate) fn find_due<DB: Backend>(script: &mut Script, tenure: Tenure) {
    // As a subquery the clock is read once, so the index can be used.
    script.push(format!(
        "SELECT {}, seq FROM idem_outbox_holds WHERE destination = {} AND retry_at <= (SELECT {}) LIMIT {LIFTS_A_SCRIPT}",
        Tag::DueHold,
        tenure.destination,
        DB::NOW_MS
    ));
}

/// Puts a hold's messages back in line.
pub(crate) fn lift<DB: Backend>(script: &mut Script, tenure: Tenure, hold: i64) {
    messages::put_back::<DB>(script, tenure, hold);
    script.push(format!(
        "DELETE FROM idem_outbox_holds WHERE {} AND seq = {hold}",
        tenure.fence()
    ));
}

/// The first holds whose numbers are in `range`, of one destination or of all.
pub(crate) async fn list<DB: Backend>(
    db: &Db<DB>,
    destination: Option<i64>,
    range: RangeInclusive<i64>,
    limit: u32,
) -> Result<Vec<Held>> {
    let of_destination =
        destination.map_or(String::new(), |id| format!("AND h.destination = {id}"));
    let select = format!(
        "SELECT h.seq, o.id, o.name, h.error, h.held_at, h.retry_at, \
         (SELECT count(*) - 1 FROM idem_outbox b WHERE b.destination = h.destination AND b.held_by = h.seq) \
         {WITH_MESSAGES} WHERE h.seq BETWEEN {} AND {} {of_destination} ORDER BY h.seq LIMIT {limit}",
        range.start(),
        range.end()
    );
    db.read(Sql::new(select)).await?.map(|row| {
        Ok(Held {
            number: row.get(0)?,
            id: row.get(1)?,
            destination: row.get(2)?,
            error: String::from_utf8_lossy(&row.get::<Vec<u8>>(3)?).into_owned(),
            held_at: time(row.get(4)?),
            retry_at: row.optional(5)?.map(time),
            behind: row.get::<i64>(6)?.unsigned_abs(),
        })
    })
}

pub(crate) async fn message<DB: Backend>(
    db: &Db<DB>,
    destination: i64,
    number: i64,
) -> Result<Option<Published>> {
    let row = format!("destination = {destination} AND held_by = {number} AND seq = {number}");
    Ok(messages::select(db, &row).await?.pop())
}

/// How many messages each destination has set aside.
pub(crate) async fn count_set_aside<DB: Backend>(db: &Db<DB>) -> Result<Vec<(String, u64)>> {
    let select =
        format!("SELECT o.name, count(*) {WITH_MESSAGES} WHERE h.retry_at IS NULL GROUP BY o.name");
    let reply = db.read(Sql::new(select)).await?;
    reply.map(|row| Ok((row.get(0)?, row.get::<i64>(1)?.unsigned_abs())))
}

/// Makes holds due, given with their destinations, and returns how many still had their messages.
/// Without those, if `drops`, only the rest go back in line.
pub(crate) async fn make_due<DB: Backend>(
    db: &Db<DB>,
    holds: &[(i64, i64)],
    drops: bool,
) -> Result<u64> {
    let (now, numbers) = (DB::NOW_MS, db::list(holds, |(_, number)| number));
    let mut statements = vec![
        format!("UPDATE idem_outbox_holds SET retry_at = {now} WHERE seq IN ({numbers})"),
        format!("SELECT count(*) {WITH_MESSAGES} WHERE h.seq IN ({numbers})"),
    ];
    for &(destination, number) in holds.iter().filter(|_| drops) {
        statements.push(messages::remove_held::<DB>(destination, number));
    }
    let reply = db.write(&[Sql::new(statements.join(";"))]).await?;
    Ok(reply.row()?.get::<i64>(0)?.unsigned_abs())
}
