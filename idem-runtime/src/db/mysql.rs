//! MySQL and MariaDB.
//!
//! A call runs in a one-phase XA transaction, in which the server refuses whatever would commit
//! part of it: DDL, a stray `COMMIT`, or a write after an ignored deadlock.
//!
//! MariaDB writes such a commit to its binlog under another id, and so cannot recover it after a
//! crash. With a binlog its fence is a savepoint instead, which only the call's own transaction
//! has. Meanwhile the session's other transactions are read-only, and none commits by itself.

use std::collections::HashMap;
use std::time::Duration;

use sqlx::mysql::{MySqlQueryResult, MySqlTransactionManager};
use sqlx::{Encode, MySql, MySqlConnection};
use sqlx_core::transaction::TransactionManager;
use uuid::Uuid;

use super::dialect::{Dialect, Durability, Terms};
use super::sql::execute;
use super::{Isolation, Kind, Purpose, Sql, sessions};
use crate::Result;

/// Whatever `completion_type` says.
const ONLY: &str = "AND NO CHAIN NO RELEASE";

#[derive(Clone, Copy)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "they are the server's settings"
)]
pub struct Server {
    is_mariadb: bool,
    is_repeatable_read: bool,
    is_strict: bool,
    /// Whether a plain `ROLLBACK` begins another transaction.
    chains: bool,
    autocommits: bool,
    has_binlog: bool,
    /// Whether others can see a commit before the disk, or a semi-synchronous replica, has it.
    shows_commits_early: bool,
}

pub struct Session {
    server: Server,
    /// Of the open transaction, if it is an XA one. Crash recovery needs each to be new.
    xa_id: Option<String>,
}

impl Server {
    /// Undoes what the fence without XA does to a session.
    fn restore(self) -> &'static str {
        if self.autocommits {
            "SET SESSION TRANSACTION READ WRITE; SET autocommit = 1"
        } else {
            "SET SESSION TRANSACTION READ WRITE"
        }
    }
}

impl Dialect for MySql {
    const KIND: Kind = Kind::MySql;
    // Not `unix_timestamp(now(3))`, which is ambiguous for an hour a year in most time zones.
    const NOW_MS: &str = "(timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(3)) DIV 1000)";
    const SURVIVES_CANCELLATION: bool = false;
    const IMPLICIT_COMMITS: &[&str] = &[
        "ALTER", "ANALYZE", "BEGIN", "CHECK", "CREATE", "DROP", "FLUSH", "GRANT", "LOCK",
        "OPTIMIZE", "RENAME", "REPAIR", "REVOKE", "START", "TRUNCATE", "XA",
    ];

    type Settings = Server;
    type State = Session;
    type Meter = i64;

    async fn settings(connection: &mut MySqlConnection) -> Result<Server> {
        // Servers know some of these by one name, and some by another.
        let show = "SHOW VARIABLES WHERE variable_name REGEXP \
                    '^(version|(transaction|tx)_isolation|sql_mode|completion_type|autocommit|log_bin|rpl_semi_sync_(master|source)_enabled)$'";
        let reply = Sql::new(show).run::<Self>(connection, None).await?;
        let values: HashMap<String, String> = reply
            .map(|row| Ok((row.get(0)?, row.get(1)?)))?
            .into_iter()
            .collect();
        let has = |suffix, text| {
            values
                .iter()
                .any(|(name, value)| name.ends_with(suffix) && value.contains(text))
        };
        Ok(Server {
            is_mariadb: has("version", "MariaDB"),
            is_repeatable_read: has("isolation", "REPEATABLE-READ"),
            chains: !has("completion_type", "NO_CHAIN"),
            is_strict: has("sql_mode", "STRICT_"),
            autocommits: has("autocommit", "ON"),
            has_binlog: has("log_bin", "ON"),
            shows_commits_early: !has("log_bin", "ON") || has("enabled", "ON"),
        })
    }

    fn state(&server: &Server) -> Session {
        Session {
            server,
            xa_id: None,
        }
    }

    /// Without autocommit, any earlier read has left a transaction open.
    async fn attach(connection: &mut MySqlConnection, session: &mut Session) -> Result<()> {
        if !session.server.autocommits {
            execute::<Self>(connection, format!("COMMIT {ONLY}")).await?;
        }
        Ok(())
    }

    fn begin_sql(session: &mut Session, terms: Terms) -> String {
        let (server, tag) = (session.server, sessions::tag(Self::KIND, terms.token));
        let is_repeatable_read = terms.isolation.map_or(server.is_repeatable_read, |it| {
            it == Isolation::RepeatableRead
        });
        let isolation = match terms.purpose {
            // Higher levels lock the gaps between rows, and the lowest reads what may roll back.
            Purpose::Write | Purpose::Upkeep => Some(Isolation::ReadCommitted),
            // One body's read would fix the snapshot of all that follow, even of those that take a
            // lock and then read. At the next level up every read is fresh, and none is less isolated.
            Purpose::Group if is_repeatable_read => Some(Isolation::Serializable),
            Purpose::Call | Purpose::Group => terms.isolation,
        };
        let level = isolation.map_or_else(String::new, |it| {
            format!("SET TRANSACTION {};", it.clause())
        });
        let uses_xa = terms.purpose.runs_bodies() && Self::refuses_commits(session);
        session.xa_id = uses_xa.then(|| format!("'idem-{}'", Uuid::new_v4().simple()));
        match &session.xa_id {
            Some(id) => format!("{tag}; {level} XA START {id}"),
            None if terms.purpose.runs_bodies() => {
                format!(
                    "{tag}; SET autocommit = 0; {level} START TRANSACTION; SAVEPOINT idem; SET SESSION TRANSACTION READ ONLY"
                )
            }
            None => format!("{tag}; {level} START TRANSACTION"),
        }
    }

    fn refuses_commits(session: &Session) -> bool {
        !(session.server.is_mariadb && session.server.has_binlog)
    }

    async fn commit(
        connection: &mut MySqlConnection,
        session: &mut Session,
        terms: Terms,
    ) -> Result<Durability> {
        let commit = match &session.xa_id {
            Some(id) => format!("XA END {id}; XA COMMIT {id} ONE PHASE"),
            None if terms.purpose.runs_bodies() => {
                format!(
                    "RELEASE SAVEPOINT idem; COMMIT {ONLY}; {}",
                    session.server.restore()
                )
            }
            None => format!("COMMIT {ONLY}"),
        };
        execute::<Self>(
            connection,
            format!("{commit}; {}", sessions::untag(terms.token)),
        )
        .await?;
        Ok(Durability::Sure)
    }

    async fn rollback(
        connection: &mut MySqlConnection,
        session: &mut Session,
        terms: Terms,
    ) -> Result<Durability> {
        let untag = sessions::untag(terms.token);
        if let Some(id) = &session.xa_id {
            let rollback = format!("XA ROLLBACK {id}; {untag}");
            // After a deadlock, XA END is refused.
            if execute::<Self>(connection, format!("XA END {id}; {rollback}"))
                .await
                .is_err()
            {
                execute::<Self>(connection, rollback).await?;
            }
        } else {
            let restore = if terms.purpose.runs_bodies() {
                session.server.restore()
            } else {
                "DO 0"
            };
            execute::<Self>(connection, format!("ROLLBACK {ONLY}; {untag}; {restore}")).await?;
        }
        Ok(if session.server.shows_commits_early {
            Durability::NeedsWrite
        } else {
            Durability::Sure
        })
    }

    async fn detach(connection: &mut MySqlConnection, session: &Session) -> Result<()> {
        MySqlTransactionManager::start_rollback(connection);
        if session.server.chains {
            execute::<Self>(connection, format!("ROLLBACK {ONLY}")).await?;
        }
        Ok(())
    }

    fn limit_lock_wait(
        session: &Session,
        statements: String,
        wait: Duration,
    ) -> (String, Option<&'static str>) {
        const RESTORE: &str = "SET innodb_lock_wait_timeout = coalesce(@idem_wait, @@innodb_lock_wait_timeout), @idem_wait = NULL";
        let seconds = wait.as_millis().div_ceil(1000).clamp(1, 100_000_000);
        let limit = format!("innodb_lock_wait_timeout = {seconds}");
        if session.server.is_mariadb {
            return (format!("SET STATEMENT {limit} FOR {statements}"), None);
        }
        let script = format!(
            "SET @idem_wait = @@innodb_lock_wait_timeout, {limit}; {statements}; {RESTORE}"
        );
        (script, Some(RESTORE))
    }

    async fn start_meter(connection: &mut MySqlConnection) -> Result<i64> {
        let reply = Sql::new("SHOW SESSION STATUS LIKE 'Questions'")
            .run::<Self>(connection, None)
            .await?;
        Ok(reply.row()?.get::<String>(1)?.parse().unwrap_or_default())
    }

    async fn ran_statements(connection: &mut MySqlConnection, meter: i64) -> Result<bool> {
        Ok(Self::start_meter(connection).await? != meter + 1)
    }

    fn joins_rows(session: &Session) -> bool {
        session.server.is_strict
    }

    fn size_of_value<'q>(value: &impl Encode<'q, Self>) -> usize {
        let mut buffer = Vec::new();
        let _ = value.encode_by_ref(&mut buffer);
        buffer.len()
    }

    fn rows_affected(result: &MySqlQueryResult) -> u64 {
        result.rows_affected()
    }
}
