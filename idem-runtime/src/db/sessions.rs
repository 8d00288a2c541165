//! Finding and ending the server sessions of idem's transactions, from another connection.
//!
//! Each transaction holds a named lock as its *tag*. A client that is alive holds a second one for
//! each of its long transactions, to *vouch* for it, on a connection that the server drops once it
//! falls silent. So a transaction that has long been idle, with a tag and no voucher, has no client.

use super::dialect::{Dialect, Kind};
use super::sql::{Sql, execute, list};
use crate::Result;

/// The first halves of PostgreSQL's advisory locks: "idem" in ASCII, and the number after it.
const TAG: u32 = 1_768_187_245;
const VOUCHER: u32 = TAG + 1;
/// How long a voucher outlives its client's last sign of life.
const VOUCHER_SECS: u32 = 30;
/// How long a transaction is idle before it needs one.
const IDLE_SECS: u32 = 45;

const TAGGED: &str = "pg_locks tag JOIN pg_stat_activity USING (pid) WHERE datname = current_database() \
                      AND locktype = 'advisory' AND objsubid = 2";

/// Takes the tag, and returns no row.
pub(super) fn tag(kind: Kind, token: u32) -> String {
    match kind {
        // Others cannot list these locks, so they look for one named after the session.
        Kind::MySql => format!(
            "DO get_lock('idem-{token}', 0), get_lock(concat('idem-of-', connection_id()), 0)"
        ),
        _ => format!("SELECT WHERE pg_advisory_xact_lock_shared({TAG}, {token}) IS NULL"),
    }
}

/// MySQL's locks outlive their transaction.
pub(super) fn untag(token: u32) -> String {
    format!("DO release_lock('idem-{token}'), release_lock(concat('idem-of-', connection_id()))")
}

/// Vouches until `connection` closes. Those of two rounds in a row can be held at once.
pub(super) async fn vouch<DB: Dialect>(
    connection: &mut DB::Connection,
    tokens: &[u32],
    round: u32,
) -> Result<()> {
    let script = if DB::KIND == Kind::MySql {
        let take = |token: &u32| {
            format!(
                "get_lock(concat('idem-alive-{}-', coalesce(is_used_lock('idem-{token}'), 0)), 0)",
                round % 2
            )
        };
        format!(
            "SET SESSION wait_timeout = {VOUCHER_SECS}; DO {}",
            list(tokens, take)
        )
    } else {
        format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '{VOUCHER_SECS}s'; \
             SELECT pg_advisory_xact_lock_shared({VOUCHER}, unnest(ARRAY[{}]))",
            list(tokens, u32::to_string)
        )
    };
    execute::<DB>(connection, script).await
}

pub(super) struct Session {
    pub(super) id: i64,
    /// Ending it now would show readers a commit that only the primary has.
    pub(super) awaits_standby: bool,
    pub(super) awaits_client: bool,
}

pub(super) async fn find<DB: Dialect>(
    connection: &mut DB::Connection,
    token: u32,
) -> Result<Option<Session>> {
    let select = if DB::KIND == Kind::MySql {
        format!(
            "SELECT id, 0, command = 'Sleep' FROM information_schema.processlist WHERE id = is_used_lock('idem-{token}')"
        )
    } else {
        format!(
            "SELECT pid, (wait_event = 'SyncRep')::integer, (wait_event_type = 'Client')::integer \
             FROM {TAGGED} AND classid = {TAG} AND objid = {token}"
        )
    };
    let reply = Sql::new(select).run::<DB>(connection, None).await?;
    let mut found = reply.map(|row| {
        let is = |column| row.optional::<i64>(column).map(|flag| flag == Some(1));
        Ok(Session {
            id: row.get(0)?,
            awaits_standby: is(1)?,
            awaits_client: is(2)?,
        })
    })?;
    Ok(found.pop())
}

/// The sessions of any process whose client has vanished, among those that this role may end.
pub(super) async fn abandoned<DB: Dialect>(connection: &mut DB::Connection) -> Result<Vec<i64>> {
    let select = if DB::KIND == Kind::MySql {
        format!(
            "SELECT id FROM information_schema.processlist WHERE command = 'Sleep' AND time > {IDLE_SECS} \
             AND is_used_lock(concat('idem-of-', id)) = id \
             AND is_free_lock(concat('idem-alive-0-', id)) AND is_free_lock(concat('idem-alive-1-', id))"
        )
    } else {
        format!(
            "SELECT pid FROM {TAGGED} AND classid = {TAG} AND wait_event_type = 'Client' \
             AND pg_has_role(usesysid, 'USAGE') \
             AND state_change < statement_timestamp() - interval '{IDLE_SECS}s' \
             AND NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND classid = {VOUCHER} AND objid = tag.objid)"
        )
    };
    let reply = Sql::new(select).run::<DB>(connection, None).await?;
    reply.map(|row| row.get(0))
}

pub(super) async fn end<DB: Dialect>(connection: &mut DB::Connection, session: i64) -> Result<()> {
    let end = match DB::KIND {
        Kind::MySql => format!("KILL {session}"),
        _ => format!("SELECT pg_terminate_backend({session})"),
    };
    execute::<DB>(connection, end).await
}
