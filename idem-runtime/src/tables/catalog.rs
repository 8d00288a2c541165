//! The database's own catalog: the application's objects that run SQL when a statement names them.

use crate::db::{Connection, Kind};
use crate::{Backend, Result};

/// A routine, or a table with a trigger or a constraint.
pub(crate) struct Object {
    pub(crate) name: String,
    /// What it runs. `None` if it acts at the commit, as a deferred constraint does.
    pub(crate) code: Option<String>,
}

pub(crate) async fn objects<DB: Backend>(connection: &mut Connection<DB>) -> Result<Vec<Object>> {
    let select = match DB::KIND {
        Kind::MySql => {
            "SELECT routine_name, routine_definition FROM information_schema.routines WHERE routine_schema = database(); \
             SELECT event_object_table, action_statement FROM information_schema.triggers WHERE trigger_schema = database()"
        }
        // Lower ids are the server's own.
        Kind::Postgres => {
            "SELECT proname, CASE prosrc WHEN '' THEN pg_get_functiondef(p.oid) ELSE prosrc END \
             FROM pg_proc p JOIN pg_language l ON l.oid = prolang \
             WHERE p.oid >= 16384 AND lanname NOT IN ('c', 'internal'); \
             SELECT relname, CASE WHEN NOT tginitdeferred THEN tgfoid::regproc::text END \
             FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid WHERE tginitdeferred OR NOT tgisinternal; \
             SELECT relname, NULL FROM pg_class WHERE oid >= 16384 AND relpersistence = 't'"
        }
        Kind::Sqlite => {
            "SELECT m.name, NULL FROM sqlite_master m WHERE m.sql LIKE '%DEFERRED%' UNION ALL \
             SELECT parent.\"table\", NULL FROM sqlite_master m, pragma_foreign_key_list(m.name) parent \
             WHERE m.sql LIKE '%DEFERRED%' UNION ALL \
             SELECT tbl_name, sql FROM sqlite_master WHERE type = 'trigger'"
        }
    };
    connection.script(select).await?.map(|row| {
        Ok(Object {
            name: row.get(0)?,
            code: row.optional(1)?,
        })
    })
}
