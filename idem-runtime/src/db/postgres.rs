//! PostgreSQL.
//!
//! A call opens a cursor as its fence. A `COMMIT` runs any cursor that is to outlive it, and this
//! one raises an error, so only a commit that closes it first goes through. Closing it fails in a
//! transaction that has failed or been replaced, where a bare `COMMIT` reports success. Meanwhile
//! the session's other transactions are read-only, so nothing is written after a stray `ROLLBACK`.
//! That cannot be arranged late, since the `ROLLBACK` would undo it.

use std::hash::{Hash, Hasher};
use std::mem;
use std::time::{Duration, Instant};

use sqlx::postgres::{PgArgumentBuffer, PgQueryResult, PgTransactionManager};
use sqlx::{Encode, PgConnection, Postgres};
use sqlx_core::transaction::TransactionManager;

use super::dialect::{Dialect, Durability, Terms};
use super::sql::execute;
use super::{GROUP_LOCK_WAIT, Isolation, Kind, Purpose, Sql, milliseconds, sessions};
use crate::Result;

/// A commit's wait for a standby can be cancelled, after which it reports success all the same. One
/// that took this long is therefore confirmed by another.
const SLOW_COMMIT: Duration = Duration::from_millis(100);

/// Selects the commit's level, and its standbys. Every other level than `off` is the operator's choice.
const SEAL: &str = "SELECT set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true), \
     current_setting('synchronous_standby_names')";
/// It names nothing of idem's, since the body may have taken a role without rights there. The
/// function is one that fails with the text that it is given.
const LATE_FENCE: &str = "DECLARE idem CURSOR WITH HOLD FOR SELECT cursor_to_xml('a COMMIT inside an #[idempotent] \
     handler would part its claim from its effects; return Ok to commit', 0, true, true, '')";
/// A role that may not see a sender's state takes any for the standby.
const FIND_STANDBY: &str = "SELECT 'found' FROM pg_stat_get_wal_senders() \
     WHERE coalesce(sync_state, 'sync') IN ('sync', 'quorum') LIMIT 1";

#[derive(Clone, Copy)]
pub struct Session {
    /// How to make it writable again. `None` behind a pooler, where it is not idem's to change.
    restore: Option<&'static str>,
    /// Whether commits last had to wait for a standby.
    replicates: bool,
    /// Whether an empty transaction is open, for sqlx to roll back.
    has_spare: bool,
}

impl Dialect for Postgres {
    const KIND: Kind = Kind::Postgres;
    const NOW_MS: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

    type Settings = Session;
    type State = Session;
    /// The server process, which a pooler may change, and the number of its current transaction.
    type Meter = (i64, i64);

    async fn settings(connection: &mut PgConnection) -> Result<Session> {
        // sqlx sends these as it connects. A pooler keeps them back, and sets them later.
        let select = "SELECT count(*) FILTER (WHERE source = 'client' AND name IN ('DateStyle', 'TimeZone')), \
             count(*) FILTER (WHERE source = 'session' AND name = 'default_transaction_read_only'), \
             length(current_setting('synchronous_standby_names')) FROM pg_settings";
        let reply = Sql::new(select).run::<Self>(connection, None).await?;
        let found = |column| Ok::<_, crate::Error>(reply.row()?.get::<i64>(column)? > 0);
        // A reset lets an operator's later setting reach the session.
        let restore = if found(1)? {
            "SET default_transaction_read_only = off;"
        } else {
            "RESET default_transaction_read_only;"
        };
        Ok(Session {
            restore: found(0)?.then_some(restore),
            replicates: found(2)?,
            has_spare: false,
        })
    }

    fn state(settings: &Session) -> Session {
        *settings
    }

    fn begin_sql(session: &mut Session, terms: Terms) -> String {
        let tag = || sessions::tag(Self::KIND, terms.token);
        if !terms.purpose.runs_bodies() {
            let spare = if mem::take(&mut session.has_spare) {
                "ROLLBACK;"
            } else {
                ""
            };
            return format!(
                "{spare}BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = $schema; {}",
                tag()
            );
        }
        // The chained transaction is as writable, and as isolated, as the first one was.
        let protect = session.restore.map_or(
            "",
            |_| "SET default_transaction_read_only = on; END AND CHAIN;",
        );
        let level = terms.isolation.map_or("", Isolation::clause);
        let mut begin = format!("BEGIN {level}; {protect}");
        // Otherwise the guard comes in the same round trip, and takes the tag.
        if !terms.is_unfenced {
            begin += "DECLARE idem CURSOR WITH HOLD FOR SELECT idem_fence();";
            begin += &tag();
        }
        if terms.purpose == Purpose::Group {
            let wait = milliseconds(GROUP_LOCK_WAIT);
            return format!("{begin}; SET LOCAL lock_timeout = {wait}");
        }
        begin
    }

    fn check_sql(terms: Terms) -> Option<&'static str> {
        Some(if terms.is_unfenced {
            "SELECT"
        } else {
            "MOVE 0 IN idem"
        })
    }

    fn late_fence_sql(session: &Session) -> Option<&'static str> {
        session.restore.map(|_| LATE_FENCE)
    }

    async fn commit(
        connection: &mut PgConnection,
        session: &mut Session,
        terms: Terms,
    ) -> Result<Durability> {
        if terms.purpose == Purpose::Upkeep {
            return execute::<Self>(connection, "COMMIT")
                .await
                .map(|()| Durability::Sure);
        }
        let close = if terms.purpose.runs_bodies() && !terms.is_unfenced {
            "CLOSE idem;"
        } else {
            ""
        };
        let find_standby = if session.replicates { FIND_STANDBY } else { "" };
        let started = Instant::now();
        let found_standby = session
            .end(connection, terms, close, find_standby, "COMMIT")
            .await?;
        Ok(match (session.replicates, found_standby) {
            (true, false) => Durability::NeedsStandby,
            (true, true) if started.elapsed() > SLOW_COMMIT => Durability::NeedsWrite,
            _ => Durability::Sure,
        })
    }

    /// A claim can be seen before the standby has it, if its commit's wait was ended.
    async fn rollback(
        connection: &mut PgConnection,
        session: &mut Session,
        terms: Terms,
    ) -> Result<Durability> {
        session
            .end(connection, terms, "ROLLBACK; BEGIN;", "", "END")
            .await?;
        Ok(if session.replicates {
            Durability::NeedsWrite
        } else {
            Durability::Sure
        })
    }

    async fn detach(connection: &mut PgConnection, session: &Session) -> Result<()> {
        if PgTransactionManager::get_transaction_depth(connection) == 1 {
            // Only a ROLLBACK resets sqlx's count, and one outside a transaction logs a warning.
            if !session.has_spare {
                execute::<Self>(connection, "BEGIN").await?;
            }
            PgTransactionManager::start_rollback(connection);
        }
        Ok(())
    }

    async fn start_meter(connection: &mut PgConnection) -> Result<(i64, i64)> {
        let select = "SELECT pid, split_part(virtualtransaction, '/', 2) FROM pg_locks WHERE pid = pg_backend_pid()";
        let reply = Sql::new(select).run::<Self>(connection, None).await?;
        Ok((reply.row()?.get(0)?, reply.row()?.get(1)?))
    }

    async fn ran_statements(
        connection: &mut PgConnection,
        (process, number): (i64, i64),
    ) -> Result<bool> {
        Ok(Self::start_meter(connection).await? != (process, number + 1))
    }

    fn keeps_statements(session: &Session) -> bool {
        session.restore.is_some()
    }

    fn size_of_value<'q>(value: &impl Encode<'q, Self>) -> usize {
        encoded(value).len()
    }

    fn hash_value<'q>(value: &impl Encode<'q, Self>, hasher: &mut impl Hasher) {
        encoded(value).hash(hasher);
    }

    fn rows_affected(result: &PgQueryResult) -> u64 {
        result.rows_affected()
    }
}

/// A value that cannot be encoded fails later, when it is bound.
fn encoded<'q>(value: &impl Encode<'q, Postgres>) -> PgArgumentBuffer {
    let mut buffer = PgArgumentBuffer::default();
    let _ = value.encode_by_ref(&mut buffer);
    buffer
}

impl Session {
    /// Restores the session, learns whether it replicates, and commits. True if `query` had a row.
    async fn end(
        &mut self,
        connection: &mut PgConnection,
        terms: Terms,
        first: &str,
        query: &str,
        commit: &str,
    ) -> Result<bool> {
        let restore = self
            .restore
            .filter(|_| terms.purpose.runs_bodies())
            .unwrap_or_default();
        let spare = terms.is_last && PgTransactionManager::get_transaction_depth(connection) == 1;
        let chain = if spare { "AND CHAIN" } else { "" };
        let script = Sql::new(format!(
            "{first} {restore} {SEAL}; {query}; {commit} {chain}"
        ));
        let reply = script.run::<Postgres>(connection, None).await?;
        self.has_spare = spare;
        let (level, standbys): (String, String) = (reply.row()?.get(0)?, reply.row()?.get(1)?);
        self.replicates = level != "local" && !standbys.is_empty();
        Ok(reply.rows.len() > 1)
    }
}
