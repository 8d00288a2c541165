//! `idem_locks`: a row is inserted and deleted at once, which locks its key until the transaction
//! ends. That is the guard of `natural`, whose copies would otherwise not see each other's writes.

use std::time::Duration;

use uuid::Uuid;

use crate::db::{Connection, Kind, list, milliseconds};
use crate::identity::Digest;
use crate::{Backend, Result};

/// Locks keys in the given order.
pub(crate) async fn take<DB: Backend>(
    connection: &mut Connection<DB>,
    digests: &[Digest],
    wait: Duration,
) -> Result<()> {
    let script = match DB::KIND {
        Kind::MySql => insert_and_delete(
            digests,
            |digest| format!("x'{}'", digest.simple()),
            "ON DUPLICATE KEY UPDATE digest = digest",
        ),
        Kind::Postgres => {
            let digests = list(digests, |digest| digest.simple().to_string());
            format!(
                "SELECT idem_lock_in($schema, '{{{digests}}}', '{}')",
                milliseconds(wait)
            )
        }
        // Its one writer holds every key.
        Kind::Sqlite => return Ok(()),
    };
    connection.guard(script, wait).await.map(drop)
}

/// Statements that write to the server's log, and leave nothing behind.
pub(crate) fn empty_write<DB: Backend>() -> String {
    let bytes = if DB::KIND == Kind::MySql { "x" } else { "" };
    insert_and_delete(
        &[Uuid::new_v4()],
        |digest| format!("{bytes}'{}'", digest.simple()),
        "",
    )
}

fn insert_and_delete(
    digests: &[Digest],
    spell: impl Fn(&Digest) -> String,
    on_conflict: &str,
) -> String {
    let rows = list(digests, |digest| format!("({})", spell(digest)));
    // One at a time: for a list, MySQL may scan so small a table, and wait for others' rows.
    let deletes = digests
        .iter()
        .map(|digest| format!("DELETE FROM idem_locks WHERE digest = {}", spell(digest)));
    format!(
        "INSERT INTO idem_locks VALUES {rows} {on_conflict}; {}",
        deletes.collect::<Vec<_>>().join(";")
    )
}
