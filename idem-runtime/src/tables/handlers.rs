//! `idem_handlers`: one row for each handler name that the database has seen.

use std::time::Duration;

use super::identities::LAST_STREAM;
use super::retentions::FOREVER;
use crate::db::{Db, Row, Sql};
use crate::identity::Handler;
use crate::{Backend, Result};

/// A row of `idem_handlers`, with what later tables add to it.
#[derive(Debug, PartialEq)]
pub(crate) struct Stored {
    pub(crate) id: i64,
    pub(crate) name: String,
    pub(crate) strategy: String,
    /// The last one accepted. The column keeps the first, or a program on format 1 would not start again.
    pub(crate) stream: String,
    /// In seconds: what this table says, and what `idem_retentions` does.
    retentions: [i64; 2],
    pub(crate) calls_out: bool,
    pub(crate) crate_name: String,
    pub(crate) function: String,
    pub(crate) message_type: String,
    pub(crate) key_paths: String,
}

impl Stored {
    fn read<DB: Backend>(row: &Row<DB>) -> Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            name: row.get(1)?,
            strategy: row.get(2)?,
            stream: row.get(3)?,
            retentions: [
                row.optional(4)?.unwrap_or(FOREVER),
                row.optional(5)?.unwrap_or(0),
            ],
            calls_out: row.get::<i64>(6)? != 0,
            crate_name: row.get(7)?,
            function: row.get(8)?,
            message_type: row.get(9)?,
            key_paths: row.get(10)?,
        })
    }

    /// What is stored once `handler` has started, which never lowers a retention.
    pub(crate) fn of(handler: &Handler, before: Option<&Self>) -> Self {
        let wanted = handler.retention_secs.map_or(FOREVER, u64::cast_signed);
        Self {
            id: handler.id(),
            name: handler.name.to_owned(),
            strategy: handler.strategy.name().to_owned(),
            stream: before
                .map_or(handler.stream(), |before| &before.stream)
                .to_owned(),
            retentions: [wanted.max(before.map_or(0, Self::retention_secs)); 2],
            calls_out: handler.calls_out || before.is_some_and(|before| before.calls_out),
            crate_name: handler.crate_name().to_owned(),
            function: handler.function.to_owned(),
            message_type: handler.message_type.to_owned(),
            key_paths: handler.key_paths.to_owned(),
        }
    }

    /// The retention that counts, which may be [`FOREVER`].
    pub(crate) fn retention_secs(&self) -> i64 {
        self.retentions[0].max(self.retentions[1])
    }

    /// `None` is forever.
    pub(crate) fn retention(&self) -> Option<Duration> {
        let secs = Some(self.retention_secs()).filter(|secs| *secs != FOREVER);
        secs.map(|secs| Duration::from_secs(secs.unsigned_abs()))
    }

    /// Inserts the row, or updates what may change in it. Its retention is for `retentions` to write.
    pub(crate) fn save<DB: Backend>(&self) -> [Sql; 2] {
        let details = |sql: Sql| {
            sql.bind(i64::from(self.calls_out))
                .bind(&*self.crate_name)
                .bind(&*self.function)
                .bind(&*self.message_type)
                .bind(&*self.key_paths)
        };
        let insert = Sql::new(format!(
            "INSERT INTO idem_handlers (id, name, strategy, stream, calls_out, crate_name, function_name, \
             message_type, key_paths) VALUES (?,?,?,?,?,?,?,?,?) {}",
            Sql::skip_existing::<DB>("id")
        ));
        let update = Sql::new(
            "UPDATE idem_handlers SET calls_out = CASE WHEN ? = 1 THEN 1 ELSE calls_out END, \
             crate_name = ?, function_name = ?, message_type = ?, key_paths = ? WHERE name = ? AND id = ?",
        );
        [
            details(
                insert
                    .bind(self.id)
                    .bind(&*self.name)
                    .bind(&*self.strategy)
                    .bind(&*self.stream),
            ),
            details(update).bind(&*self.name).bind(self.id),
        ]
    }
}

/// All of them, in the order of their names.
pub(crate) async fn load<DB: Backend>(db: &Db<DB>) -> Result<Vec<Stored>> {
    let select = Sql::new(format!(
        "SELECT id, name, strategy, coalesce(({LAST_STREAM}), stream), retention_secs, kept_secs, calls_out, \
         crate_name, function_name, message_type, key_paths \
         FROM idem_handlers LEFT JOIN idem_retentions ON handler_id = id ORDER BY name"
    ));
    db.read(select).await?.map(Stored::read)
}

pub(crate) fn find<'a>(stored: &'a [Stored], handler: &Handler) -> Option<&'a Stored> {
    stored.iter().find(|known| known.name == handler.name)
}

pub(crate) fn mark_calling_out(handler: &Handler) -> Sql {
    Sql::new("UPDATE idem_handlers SET calls_out = 1 WHERE id = ?").bind(handler.id())
}
