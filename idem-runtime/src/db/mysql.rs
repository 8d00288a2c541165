//! MySQL and MariaDB. Each transaction is a one-phase XA transaction, in which the server refuses
//! whatever would commit part of it: DDL, a stray `COMMIT`, or a write after an ignored deadlock.

use std::time::Duration;

use sqlx::mysql::{MySqlQueryResult, MySqlTransactionManager};
use sqlx::{MySql, MySqlConnection};
use sqlx_core::transaction::TransactionManager;
use uuid::Uuid;

use super::dialect::Dialect;
use super::sql::execute;
use super::{Kind, Sharing, Sql};
use crate::Result;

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
    const KIND: Kind = Kind::MySql;
    // Not `unix_timestamp(now(3))`, which is ambiguous for an hour a year in most time zones.
    const NOW_MS: &str = "(timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(3)) DIV 1000)";
    const SURVIVES_CANCELLATION: bool = false;
    const IMPLICIT_COMMITS: &[&str] = &[
        "ALTER", "BEGIN", "CREATE", "DROP", "GRANT", "LOCK", "RENAME", "REVOKE", "START",
        "TRUNCATE",
    ];

    type Settings = Server;
    type State = Xa;

    async fn settings(connection: &mut MySqlConnection) -> Result<Server> {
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

    async fn commit(connection: &mut MySqlConnection, Xa { id, .. }: &Xa) -> Result<()> {
        execute::<Self>(connection, format!("XA END {id}; XA COMMIT {id} ONE PHASE")).await
    }

    async fn rollback(connection: &mut MySqlConnection, Xa { id, .. }: &Xa) -> Result<()> {
        if execute::<Self>(connection, format!("XA END {id}; XA ROLLBACK {id}"))
            .await
            .is_ok()
        {
            return Ok(());
        }
        // After a deadlock, XA END is refused.
        execute::<Self>(connection, format!("XA ROLLBACK {id}")).await
    }

    async fn detach(connection: &mut MySqlConnection, _: &Xa) -> Result<()> {
        MySqlTransactionManager::start_rollback(connection);
        Ok(())
    }

    fn limit_lock_wait(
        xa: &Xa,
        statements: String,
        wait: Duration,
    ) -> (String, Option<&'static str>) {
        const RESTORE: &str = "SET innodb_lock_wait_timeout = coalesce(@idem_wait, @@innodb_lock_wait_timeout), @idem_wait = NULL";
        let seconds = wait.as_millis().div_ceil(1000).clamp(1, 100_000_000);
        let limit = format!("innodb_lock_wait_timeout = {seconds}");
        if xa.server.is_mariadb {
            return (format!("SET STATEMENT {limit} FOR {statements}"), None);
        }
        let script = format!(
            "SET @idem_wait = @@innodb_lock_wait_timeout, {limit}; {statements}; {RESTORE}"
        );
        (script, Some(RESTORE))
    }

    fn rows_affected(result: &MySqlQueryResult) -> u64 {
        result.rows_affected()
    }
}
