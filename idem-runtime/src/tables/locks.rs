//! `idem_locks`: the guard of `natural`, whose copies would otherwise not see each other's writes.
//!
//! A copy that waited may still have a snapshot from before the other's commit. Only a row that
//! stays can show that, so keys share about a million such rows, by their first 20 bits.

use std::collections::BTreeSet;
use std::time::Duration;

use uuid::Uuid;

use crate::db::{Connection, Kind, list, milliseconds};
use crate::identity::Digest;
use crate::{Backend, Error, ErrorKind, Result};

/// Locks keys in the given order.
pub(crate) async fn take<DB: Backend>(
    connection: &mut Connection<DB>,
    digests: &[Digest],
    wait: Duration,
) -> Result<()> {
    let script = match DB::KIND {
        Kind::MySql => {
            // Changing the row would hide from a nested call what its snapshot has there.
            let turn = u8::from(connection.depth() <= 1);
            let rows = Vec::from_iter(digests.iter().map(shared_row).collect::<BTreeSet<_>>());
            let rows = list(&rows, |row| format!("({row})"));
            format!(
                "INSERT INTO idem_locks (digest) VALUES {rows} ON DUPLICATE KEY UPDATE turns = turns + {turn}"
            )
        }
        Kind::Postgres => {
            let digests = list(digests, |digest| digest.simple());
            format!(
                "SELECT idem_lock_in($schema, {}, '{{{digests}}}', '{}')",
                connection.token(),
                milliseconds(wait)
            )
        }
        // Its one writer holds every key.
        Kind::Sqlite => return Ok(()),
    };
    connection.guard(script, wait).await.map(drop)
}

/// On MySQL, fails a nested call whose caller's snapshot is older than the key's last holder. It
/// comes last, since its read would fix a snapshot that has yet to be taken.
pub(crate) async fn check_snapshot<DB: Backend>(
    connection: &mut Connection<DB>,
    digest: Digest,
) -> Result<()> {
    let row = format!("digest = {}", shared_row(&digest));
    let select = format!("SELECT turns FROM idem_locks WHERE {row}");
    let script = format!(
        "{select}; {select} FOR UPDATE; UPDATE idem_locks SET turns = turns + 1 WHERE {row}"
    );
    match connection
        .script(&script)
        .await?
        .map(|row| row.get::<i64>(0))?[..]
    {
        [seen, latest] if seen == latest => Ok(()),
        _ => Err(Error::new(
            ErrorKind::Busy,
            "a copy of a nested `natural` message committed after this transaction's snapshot; deliver it again",
        )),
    }
}

fn shared_row(digest: &Digest) -> String {
    format!("x'{:032x}'", digest.as_u128() >> 108 << 108)
}

/// Statements that write to the server's log, and leave nothing behind.
pub(crate) fn empty_write<DB: Backend>() -> String {
    let bytes = if DB::KIND == Kind::MySql { "x" } else { "" };
    let digest = format!("{bytes}'{}'", Uuid::new_v4().simple());
    format!(
        "INSERT INTO idem_locks (digest) VALUES ({digest}); DELETE FROM idem_locks WHERE digest = {digest}"
    )
}
