//! MySQL and MariaDB. Each transaction is a one-phase XA transaction, in which the server refuses
//! whatever would commit part of it: DDL, a stray `COMMIT`, or a write after an ignored deadlock.

use std::time::Duration;

use sqlx::error::DatabaseError;
use sqlx::mysql::{MySqlDatabaseError, MySqlQueryResult, MySqlTransactionManager};
use sqlx::{MySql, MySqlConnection};
use sqlx_core::transaction::TransactionManager;
use uuid::Uuid;

use super::rows::list;
use super::{Advance, Claim, Dialect, Prior, Reply, Session, Sharing, Sql};
use crate::key::Digest;
use crate::{Error, ErrorKind};

#[derive(Clone, Copy)]
pub struct Server {
    is_mariadb: bool,
    is_repeatable_read: bool,
}

pub struct Xa {
    server: Server,
    /// Unique on the server, as XA demands.
    id: String,
}

impl Dialect for MySql {
    const MIGRATIONS: &[&str] = &[include_str!("schema/mysql-1.sql")];
    // DDL commits at once here, so the scripts are written to be safe to repeat and to race.
    const BEGIN_MIGRATION: &str = "BEGIN";
    const COUNT_SCHEMA_TABLES: &str = "SELECT count(*) FROM information_schema.tables \
         WHERE table_schema = database() AND table_name = 'idem_schema'";
    // Not `unix_timestamp(now(3))`, which is ambiguous for an hour a year in most time zones.
    const NOW_MS: &str = "(timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(3)) DIV 1000)";
    const CLAIM_CLOCK: &str = "(unix_timestamp() - 1735689600)";
    const SURVIVES_CANCELLATION: bool = false;
    const READ_LATEST: &str = "LOCK IN SHARE MODE";
    const IMPLICIT_COMMITS: &[&str] = &[
        "ALTER", "BEGIN", "CREATE", "DROP", "GRANT", "LOCK", "RENAME", "REVOKE", "START",
        "TRUNCATE",
    ];

    type Settings = Server;
    type State = Xa;

    async fn settings(connection: &mut MySqlConnection) -> Result<Server, Error> {
        // The isolation level's variable has two names, and servers know one or both.
        let show = "SHOW VARIABLES WHERE variable_name IN ('version', 'transaction_isolation', 'tx_isolation')";
        let values: Vec<String> = Sql::new(show)
            .run::<Self>(connection)
            .await?
            .map(|row| row.get(1))?;
        let mention = |text| values.iter().any(|value| value.contains(text));
        Ok(Server {
            is_mariadb: mention("MariaDB"),
            is_repeatable_read: mention("REPEATABLE-READ"),
        })
    }

    fn state(&server: &Server) -> Xa {
        let id = format!("'idem-{}'", Uuid::new_v4().simple());
        Xa { server, id }
    }

    fn begin_sql(Xa { server, id }: &Xa, sharing: Sharing) -> String {
        // One body's read would fix the snapshot of all that follow, even of those that take a lock
        // and then read. At the next level up every read is fresh, and none is less isolated.
        if sharing == Sharing::Group && server.is_repeatable_read {
            return format!("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; XA START {id}");
        }
        format!("XA START {id}")
    }

    async fn commit(connection: &mut MySqlConnection, Xa { id, .. }: &Xa) -> Result<(), Error> {
        Sql::new(format!("XA END {id}; XA COMMIT {id} ONE PHASE"))
            .run::<Self>(connection)
            .await
            .map(drop)
    }

    async fn rollback(connection: &mut MySqlConnection, Xa { id, .. }: &Xa) -> Result<(), Error> {
        if Sql::new(format!("XA END {id}; XA ROLLBACK {id}"))
            .run::<Self>(connection)
            .await
            .is_ok()
        {
            return Ok(());
        }
        // After a deadlock, XA END is refused.
        Sql::new(format!("XA ROLLBACK {id}"))
            .run::<Self>(connection)
            .await
            .map(drop)
    }

    async fn detach(connection: &mut MySqlConnection, _: &Xa) -> Result<(), Error> {
        MySqlTransactionManager::start_rollback(connection);
        Ok(())
    }

    /// There is no `RETURNING`, and a row count tells who won only if all or none did.
    async fn claim(
        session: &mut Session<Self>,
        claims: &[&Claim],
        wait: Duration,
    ) -> Result<Vec<Digest>, Error> {
        let mut wanted = claims.to_vec();
        if claims.len() > 1 {
            let digests = list(claims, |claim| format!("x'{}'", claim.digest.simple()));
            // Before the transaction if it can be, where it locks no gaps.
            let taken = session
                .look(format!(
                    "SELECT digest FROM idem_claims WHERE digest IN ({digests})"
                ))
                .await?;
            let taken: Vec<Digest> = taken.map(|row| row.get(0))?;
            wanted.retain(|claim| !taken.contains(&claim.digest));
        }
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        // Unlike an upsert's, this count does not depend on the client's `found_rows` flag.
        let insert = format!(
            "INSERT IGNORE {}",
            Claim::into_values(&wanted, Self::CLAIM_CLOCK)
        );
        match waiting_at_most(wait, session, &insert).await?.affected {
            0 => Ok(Vec::new()),
            won if won == wanted.len() as u64 => {
                Ok(wanted.iter().map(|claim| claim.digest).collect())
            }
            _ => Err(Error::new(
                ErrorKind::Busy,
                "another transaction claimed some of these keys meanwhile",
            )),
        }
    }

    async fn advance(
        session: &mut Session<Self>,
        advances: &[&Advance],
        wait: Duration,
    ) -> Result<Vec<Prior>, Error> {
        // Each assignment sees those before it, so `version` changes last.
        let script = format!(
            "INSERT {} ON DUPLICATE KEY UPDATE prior_version = version, prior_claim = claim, \
             claim = IF(VALUES(version) > version, VALUES(claim), claim), version = GREATEST(VALUES(version), version); \
             SELECT entity, prior_version, prior_claim FROM idem_versions FORCE INDEX (PRIMARY) \
             WHERE entity IN ({}) FOR UPDATE",
            Advance::into_values(advances),
            list(advances, |advance| format!(
                "x'{}'",
                advance.entity.simple()
            )),
        );
        waiting_at_most(wait, session, &script)
            .await?
            .map(Prior::read)
    }

    fn skip_existing(column: &str) -> String {
        format!("ON DUPLICATE KEY UPDATE {column} = {column}")
    }

    fn rows_affected(result: &MySqlQueryResult) -> u64 {
        result.rows_affected()
    }
}

/// Runs statements, the first under a lock wait of its own, and leaves the connection's as it was.
async fn waiting_at_most(
    wait: Duration,
    session: &mut Session<MySql>,
    statements: &str,
) -> Result<Reply<MySql>, Error> {
    const RESTORE: &str = "SET innodb_lock_wait_timeout = coalesce(@idem_wait, @@innodb_lock_wait_timeout), @idem_wait = NULL";
    let seconds = wait.as_millis().div_ceil(1000).clamp(1, 100_000_000);
    if session.state().server.is_mariadb {
        return session
            .script(&format!(
                "SET STATEMENT innodb_lock_wait_timeout = {seconds} FOR {statements}"
            ))
            .await;
    }
    let limit = format!(
        "SET @idem_wait = @@innodb_lock_wait_timeout, innodb_lock_wait_timeout = {seconds}"
    );
    let reply = session
        .script(&format!("{limit}; {statements}; {RESTORE}"))
        .await;
    if reply
        .as_ref()
        .is_err_and(|error| error.kind() != ErrorKind::Unavailable)
    {
        session.script(RESTORE).await?;
    }
    reply
}

pub(super) fn classify(error: &dyn DatabaseError) -> Option<ErrorKind> {
    match error.try_downcast_ref::<MySqlDatabaseError>()?.number() {
        // A row changed since the snapshot, lock wait timeout, deadlock.
        1020 | 1205 | 1213 => Some(ErrorKind::Busy),
        // No such savepoint; the XA transaction is unknown, in the wrong state or rolled back.
        1305 | 1397 | 1399 | 1402 | 1613 | 1614 => Some(ErrorKind::TransactionLost),
        // A full disk, too many connections, shutdown, a read-only server, a killed connection.
        1021 | 1040 | 1053 | 1290 | 1836 | 1927 => Some(ErrorKind::Unavailable),
        _ => None,
    }
}
