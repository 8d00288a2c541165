//! `idem_handlers`: one row for each handler name that the database has seen.

use crate::db::{Db, Row, Sql};
use crate::identity::Handler;
use crate::{Backend, Result};

/// A row of `idem_handlers`.
#[derive(Debug, PartialEq)]
pub(crate) struct Stored {
    pub(crate) id: i64,
    pub(crate) name: String,
    pub(crate) strategy: String,
    pub(crate) stream: String,
    pub(crate) retention_secs: Option<i64>,
    pub(crate) calls_out: bool,
    pub(crate) crate_name: String,
    pub(crate) function: String,
    pub(crate) message_type: String,
    pub(crate) key_paths: String,
}

const COLUMNS: &str = "id, name, strategy, stream, retention_secs, calls_out, crate_name, function_name, message_type, key_paths";

impl Stored {
    fn read<DB: Backend>(row: &Row<DB>) -> Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            name: row.get(1)?,
            strategy: row.get(2)?,
            stream: row.get(3)?,
            retention_secs: row.optional(4)?,
            calls_out: row.get::<i64>(5)? != 0,
            crate_name: row.get(6)?,
            function: row.get(7)?,
            message_type: row.get(8)?,
            key_paths: row.get(9)?,
        })
    }

    pub(crate) fn of(handler: &Handler, stored: Option<&Self>) -> Self {
        Self {
            id: handler.id(),
            name: handler.name.to_owned(),
            strategy: handler.strategy.name().to_owned(),
            stream: handler.stream().to_owned(),
            retention_secs: handler.retention_secs.and_then(|secs| secs.try_into().ok()),
            calls_out: handler.calls_out || stored.is_some_and(|stored| stored.calls_out),
            crate_name: handler.crate_name().to_owned(),
            function: handler.function.to_owned(),
            message_type: handler.message_type.to_owned(),
            key_paths: handler.key_paths.to_owned(),
        }
    }

    /// Inserts the row, or updates what may change in it.
    pub(crate) fn save<DB: Backend>(&self) -> [Sql; 2] {
        let details = |sql: Sql| {
            sql.bind(self.retention_secs)
                .bind(i64::from(self.calls_out))
                .bind(&*self.crate_name)
                .bind(&*self.function)
                .bind(&*self.message_type)
                .bind(&*self.key_paths)
        };
        let skip = Sql::skip_existing::<DB>("id");
        let insert = Sql::new(format!(
            "INSERT INTO idem_handlers ({COLUMNS}) VALUES (?,?,?,?,?,?,?,?,?,?) {skip}"
        ));
        let update = Sql::new(
            "UPDATE idem_handlers SET retention_secs = ?, calls_out = CASE WHEN ? = 1 THEN 1 ELSE calls_out END, \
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
    let select = Sql::new(format!("SELECT {COLUMNS} FROM idem_handlers ORDER BY name"));
    db.read(select).await?.map(Stored::read)
}

/// Returns a row if the handler is known to call out.
pub(crate) fn find_calling_out(handler: &Handler) -> Sql {
    Sql::new("SELECT 1 FROM idem_handlers WHERE id = ? AND calls_out = 1").bind(handler.id())
}

pub(crate) fn mark_calling_out(handler: &Handler) -> Sql {
    Sql::new("UPDATE idem_handlers SET calls_out = 1 WHERE id = ?").bind(handler.id())
}

/// The condition that a row, `age_secs` old, has outlived the retention of its `handler`.
///
/// Each statement reads the retention for itself, so one that a deploy has just raised holds at
/// once. Nothing expires whose handler is unknown or keeps it forever.
pub(super) fn outlived(age_secs: &str) -> String {
    // Strictly greater, because an age in whole seconds can be up to a second too high.
    format!(
        "EXISTS (SELECT 1 FROM idem_handlers WHERE id = handler AND {age_secs} > retention_secs)"
    )
}
