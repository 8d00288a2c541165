//! The database's own catalog: the application's objects that run SQL when a statement names them.

use crate::db::{Connection, Kind};
use crate::{Backend, Result};

/// A routine or a view; or a table with a trigger, a default, a policy, a constraint or a child.
pub(crate) struct Object {
    pub(crate) name: String,
    /// What it runs. `None` if it acts at the commit, as a deferred constraint does, or may not be read.
    pub(crate) code: Option<String>,
}

pub(crate) async fn objects<DB: Backend>(connection: &mut Connection<DB>) -> Result<Vec<Object>> {
    let select = match DB::KIND {
        Kind::MySql => {
            "SELECT routine_name, routine_definition FROM information_schema.routines WHERE routine_schema = database(); \
             SELECT event_object_table, action_statement FROM information_schema.triggers WHERE trigger_schema = database(); \
             SELECT table_name, view_definition FROM information_schema.views WHERE table_schema = database()"
        }
        // Lower ids are the server's own. The CREATE that a definition begins with is no part of its code.
        Kind::Postgres => {
            "SELECT proname, CASE prosrc WHEN '' THEN substr(pg_get_functiondef(p.oid), 8) ELSE prosrc END \
             FROM pg_proc p JOIN pg_language l ON l.oid = prolang \
             WHERE p.oid >= 16384 AND lanname NOT IN ('c', 'internal'); \
             SELECT relname, CASE WHEN NOT tginitdeferred THEN tgfoid::regproc::text END \
             FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid WHERE tginitdeferred OR NOT tgisinternal; \
             SELECT relname, NULL FROM pg_class WHERE oid >= 16384 AND relpersistence = 't'; \
             SELECT relname, code FROM pg_class c JOIN ( \
                 SELECT ev_class, substr(pg_get_ruledef(oid), 8) FROM pg_rewrite WHERE oid >= 16384 \
                 UNION ALL SELECT adrelid, pg_get_expr(adbin, adrelid) FROM pg_attrdef \
                 UNION ALL SELECT polrelid, concat(pg_get_expr(polqual, polrelid), ' ', pg_get_expr(polwithcheck, polrelid)) FROM pg_policy \
                 UNION ALL SELECT conrelid, pg_get_constraintdef(oid) FROM pg_constraint WHERE oid >= 16384 AND contype = 'c' \
                 UNION ALL SELECT confrelid, conrelid::regclass::text FROM pg_constraint \
                     WHERE contype = 'f' AND (confdeltype NOT IN ('a', 'r') OR confupdtype NOT IN ('a', 'r')) \
                 UNION ALL SELECT inhparent, inhrelid::regclass::text FROM pg_inherits \
             ) AS attached (relation, code) ON relation = c.oid WHERE code IS NOT NULL"
        }
        Kind::Sqlite => {
            "SELECT m.name, NULL FROM sqlite_master m WHERE m.sql LIKE '%DEFERRED%' UNION ALL \
             SELECT parent.\"table\", NULL FROM sqlite_master m, pragma_foreign_key_list(m.name) parent \
             WHERE m.sql LIKE '%DEFERRED%' UNION ALL \
             SELECT tbl_name, substr(sql, 8) FROM sqlite_master WHERE type = 'trigger'"
        }
    };
    connection.script(select).await?.map(|row| {
        Ok(Object {
            name: row.get(0)?,
            code: row.optional(1)?,
        })
    })
}
