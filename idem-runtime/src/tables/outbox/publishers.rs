//! Which transactions may yet commit a row with a low number.
//!
//! A publisher takes a lock before it draws a number, and keeps it to its end. On PostgreSQL that is
//! the table's own. MySQL shows its locks to few roles, so publishers share one on a row of
//! `idem_outbox_gates`, chosen by the clock so that each is soon free. SQLite has one writer.

use super::script::{Answers, Script, Tag};
use crate::Backend;
use crate::db::Kind;

const GATES: i64 = 2;
const GATE_MS: u32 = 250;

/// Goes before a number in the first row of an insert, and leaves it as it is.
pub(super) fn pass_gate<DB: Backend>() -> String {
    if DB::KIND != Kind::MySql {
        return String::new();
    }
    format!(
        "coalesce((SELECT gate * 0 FROM idem_outbox_gates WHERE gate = {} DIV {GATE_MS} % {GATES} \
         LOCK IN SHARE MODE), 0) + ",
        DB::NOW_MS
    )
}

/// Asks, in a script that has [drawn](super::messages::draw) a number.
pub(crate) fn ask<DB: Backend>(script: &mut Script) {
    let tag = Tag::Publisher;
    match DB::KIND {
        Kind::MySql => {
            // Publishers wait for this look, so it must not share the script's wait for the disk.
            script.commit::<DB>();
            script.push(format!(
                "SELECT {tag}, gate FROM idem_outbox_gates FOR UPDATE SKIP LOCKED"
            ));
        }
        Kind::Postgres => script.push(format!(
            "SELECT {tag}, hashtext(virtualtransaction) FROM pg_locks \
             WHERE relation = 'idem_outbox'::regclass AND mode = 'RowExclusiveLock' \
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) \
             AND pid IS DISTINCT FROM pg_backend_pid()"
        )),
        Kind::Sqlite => {}
    }
}

/// A token for each open publisher, which stays until that one has ended. Several may share one.
pub(crate) fn open<DB: Backend>(answers: &Answers) -> Vec<i64> {
    let answered: Vec<_> = answers.all(Tag::Publisher).collect();
    match DB::KIND {
        Kind::MySql => (0..GATES).filter(|gate| !answered.contains(gate)).collect(),
        Kind::Postgres | Kind::Sqlite => answered,
    }
}
