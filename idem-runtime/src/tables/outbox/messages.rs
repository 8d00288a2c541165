//! `idem_outbox`: the messages that no broker has confirmed.
//!
//! A row is *in line* while its `held_by` is 0. Otherwise that is the number of the held message
//! that it is, or waits behind, which takes it out of the range that a relay reads.

use std::time::SystemTime;

use uuid::Uuid;

use super::Published;
use super::leases::Tenure;
use super::script::{self, BE_DURABLE, Script, Tag, among};
use crate::db::{Db, Kind, Row, Sql, literal};
use crate::tables::{headers, time};
use crate::{Backend, Result};

/// The largest content that comes with a page, whose size in bytes is not known in advance.
const INLINE: usize = 4096;
/// MariaDB turns a longer list into a join.
const NUMBERS_A_STATEMENT: usize = 999;

const COLUMNS: &str = "o.seq, o.id, o.name, o.message_key, o.published_at";

/// A row in line.
pub(crate) struct Listed {
    pub(crate) message: Published,
    pub(crate) published_at: i64,
    pub(crate) size: usize,
    /// The held message that has its key.
    pub(crate) behind: Option<i64>,
}

impl Listed {
    pub(crate) fn lacks_content(&self) -> bool {
        self.size > INLINE
    }
}

/// The first rows in line from the number `from`, apart from those that are `known`.
pub(crate) async fn page<DB: Backend>(
    db: &Db<DB>,
    tenure: Tenure,
    from: i64,
    known: &[i64],
    limit: usize,
) -> Result<Vec<Listed>> {
    let size = match DB::KIND {
        Kind::MySql => "size",
        Kind::Postgres | Kind::Sqlite => "length(headers) + length(body)",
    };
    let inline = |column| format!("CASE WHEN {size} <= {INLINE} THEN {column} END");
    let holds = format!(
        "FROM idem_outbox_holds h WHERE h.destination = {}",
        tenure.destination
    );
    let unknown = match known {
        [] => String::new(),
        _ => format!("AND NOT {}", among::<DB>("seq", known)),
    };
    let select = format!(
        "SELECT {COLUMNS}, {}, {}, {size}, \
         CASE WHEN EXISTS (SELECT 1 {holds}) THEN (SELECT h.seq {holds} AND h.message_key = o.message_key LIMIT 1) END \
         FROM idem_outbox o {} WHERE {} AND held_by = 0 AND seq >= {from} {unknown} ORDER BY seq LIMIT {limit}",
        inline("headers"),
        inline("body"),
        Index::InLine.hint::<DB>(),
        tenure.fence(),
    );
    script::read_durably(db, &select).await?.map(|row| {
        Ok(Listed {
            message: read(row)?,
            published_at: row.get(4)?,
            size: row.get::<i64>(7)?.try_into().unwrap_or(usize::MAX),
            behind: row.optional(8)?,
        })
    })
}

/// These rows in line, whole and in order.
pub(crate) async fn whole<DB: Backend>(
    db: &Db<DB>,
    tenure: Tenure,
    numbers: &[i64],
) -> Result<Vec<Published>> {
    let rows = format!(
        "destination = {} AND held_by = 0 AND {}",
        tenure.destination,
        among::<DB>("seq", numbers)
    );
    select(db, &rows).await
}

/// The rows that meet a condition, whole and in order.
pub(crate) async fn select<DB: Backend>(db: &Db<DB>, condition: &str) -> Result<Vec<Published>> {
    let select = format!(
        "SELECT {COLUMNS}, headers, body FROM idem_outbox o WHERE {condition} ORDER BY seq"
    );
    db.read(script::planned::<DB>(&select)).await?.map(read)
}

fn read<DB: Backend>(row: &Row<DB>) -> Result<Published> {
    let (number, encoded) = (row.get(0)?, row.optional::<Vec<u8>>(5)?);
    let damaged = || sqlx::Error::Decode(format!("outbox row {number} has damaged headers").into());
    Ok(Published {
        number,
        id: row.get(1)?,
        destination: row.get(2)?,
        key: row.optional(3)?,
        published_at: time(row.get(4)?),
        headers: headers::decode(&encoded.unwrap_or_default()).ok_or_else(damaged)?,
        body: row.optional(6)?.unwrap_or_default(),
    })
}

/// Deletes rows, given with their times. A failover can give a lost row's number to a later one.
pub(crate) fn remove<DB: Backend>(script: &mut Script, tenure: Tenure, rows: &mut [(i64, i64)]) {
    rows.sort_unstable();
    for rows in rows.chunks(NUMBERS_A_STATEMENT) {
        let numbers: Vec<_> = rows.iter().map(|&(number, _)| number).collect();
        let latest = rows.iter().map(|&(_, time)| time).max().unwrap_or(0);
        script.push(format!(
            "{} WHERE {} AND published_at <= {latest}",
            Index::Number.delete::<DB>(),
            in_line::<DB>(tenure, &numbers)
        ));
    }
}

/// Takes rows out of line, to wait with the held message `hold`.
pub(crate) fn put_behind<DB: Backend>(
    script: &mut Script,
    tenure: Tenure,
    hold: i64,
    numbers: &[i64],
) {
    for numbers in numbers.chunks(NUMBERS_A_STATEMENT) {
        script.push(format!(
            "UPDATE idem_outbox {} SET held_by = {hold} WHERE {}",
            Index::Number.hint::<DB>(),
            in_line::<DB>(tenure, numbers)
        ));
    }
}

/// Undoes [`put_behind`], and answers with [`Tag::FirstLifted`].
pub(super) fn put_back<DB: Backend>(script: &mut Script, tenure: Tenure, hold: i64) {
    let table = format!(" idem_outbox {}", Index::InLine.hint::<DB>());
    let rows = format!("{} AND held_by = {hold}", tenure.fence());
    script.push(format!(
        "SELECT {}, seq FROM{table} WHERE {rows} ORDER BY seq LIMIT 1; UPDATE{table} SET held_by = 0 WHERE {rows}",
        Tag::FirstLifted
    ));
}

/// Deletes the held message `number` itself.
pub(super) fn remove_held<DB: Backend>(destination: i64, number: i64) -> String {
    format!(
        "{} WHERE destination = {destination} AND held_by = {number} AND seq = {number}",
        Index::Number.delete::<DB>()
    )
}

/// Answers with [`Tag::Drawn`], a number above all that were drawn before. It takes a row to get one,
/// since few roles may ask the counter.
pub(crate) fn draw<DB: Backend>(script: &mut Script, tenure: Tenure) {
    let (destination, mark) = (tenure.destination, -fastrand::i64(1..));
    let row = format!("destination = {destination} AND held_by = {mark}");
    if DB::KIND == Kind::Postgres {
        // After a crash, a number whose drawing was lost would be drawn again.
        script.push(format!("SELECT WHERE {BE_DURABLE} = ''"));
    }
    script.push(format!(
        "INSERT INTO idem_outbox (destination, held_by, id, name, headers, body) \
         VALUES ({destination}, {mark}, {}, '', '', ''); \
         SELECT {}, seq FROM idem_outbox WHERE {row}; {} WHERE {row}",
        literal::id::<DB>(Uuid::nil()),
        Tag::Drawn,
        Index::InLine.delete::<DB>()
    ));
}

/// How many rows are in line from the number `from`, up to `limit`.
pub(crate) async fn count<DB: Backend>(
    db: &Db<DB>,
    destination: i64,
    from: i64,
    limit: u64,
) -> Result<u64> {
    let select = format!(
        "SELECT count(*) FROM (SELECT 1 AS one FROM idem_outbox \
         WHERE destination = {destination} AND held_by = 0 AND seq >= {from} LIMIT {limit}) AS counted"
    );
    let reply = db.read(script::planned::<DB>(&select)).await?;
    Ok(reply.row()?.get::<i64>(0)?.unsigned_abs())
}

/// One destination's rows.
pub(crate) struct Tally {
    pub(crate) name: String,
    pub(crate) in_line: u64,
    pub(crate) oldest_in_line: Option<SystemTime>,
    pub(crate) out_of_line: u64,
}

pub(crate) async fn tally<DB: Backend>(db: &Db<DB>) -> Result<Vec<Tally>> {
    let in_line = "CASE WHEN held_by = 0 THEN published_at END";
    let select = format!(
        "SELECT name, count({in_line}), min({in_line}), count(nullif(held_by, 0)) FROM idem_outbox GROUP BY name"
    );
    db.read(Sql::new(select)).await?.map(|row| {
        Ok(Tally {
            name: row.get(0)?,
            in_line: row.get::<i64>(1)?.unsigned_abs(),
            oldest_in_line: row.optional(2)?.map(time),
            out_of_line: row.get::<i64>(3)?.unsigned_abs(),
        })
    })
}

/// The bounds keep the scan short even where the list is used only as a filter.
fn in_line<DB: Backend>(tenure: Tenure, numbers: &[i64]) -> String {
    let (lowest, highest) = (numbers.iter().min(), numbers.iter().max());
    format!(
        "{} AND held_by = 0 AND seq BETWEEN {} AND {} AND {}",
        tenure.fence(),
        lowest.unwrap_or(&0),
        highest.unwrap_or(&0),
        among::<DB>("seq", numbers)
    )
}

/// MySQL locks each row that it passes, so a scan would wait for every open publisher.
#[derive(Clone, Copy)]
enum Index {
    Number,
    InLine,
}

impl Index {
    fn hint<DB: Backend>(self) -> &'static str {
        match (DB::KIND, self) {
            (Kind::MySql, Self::Number) => "FORCE INDEX (PRIMARY)",
            (Kind::MySql, Self::InLine) => "FORCE INDEX (in_line)",
            (Kind::Postgres | Kind::Sqlite, _) => "",
        }
    }

    fn delete<DB: Backend>(self) -> String {
        match self.hint::<DB>() {
            "" => "DELETE FROM idem_outbox".to_owned(),
            hint => format!("DELETE FROM idem_outbox USING idem_outbox {hint}"),
        }
    }
}
