//! PostgreSQL.
//!
//! Each transaction opens a cursor as its fence. A `COMMIT` runs any cursor that is to outlive it,
//! and this one raises an error, so only a commit that closes it first goes through. Closing it
//! fails in a transaction that has failed or been replaced, where a bare `COMMIT` reports success.

use std::sync::Arc;

use sqlx::postgres::{PgQueryResult, PgTransactionManager};
use sqlx::{PgConnection, Postgres};
use sqlx_core::transaction::TransactionManager;

use super::dialect::Dialect;
use super::sql::execute;
use super::{GROUP_LOCK_WAIT, Kind, Sharing, Sql, milliseconds};
use crate::Result;

/// The script that proves a transaction and commits it durably.
#[derive(Clone)]
pub struct CommitScript(Arc<str>);

impl Dialect for Postgres {
    const KIND: Kind = Kind::Postgres;
    const NOW_MS: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";
    const CHECK_ALIVE: Option<&str> = Some("MOVE 0 IN idem");

    type Settings = CommitScript;
    type State = CommitScript;

    async fn settings(connection: &mut PgConnection) -> Result<CommitScript> {
        let configured = Sql::new("SHOW synchronous_commit")
            .run::<Self>(connection)
            .await?;
        // Every level but `off` is durable, and says how long the operator wants to wait for standbys.
        let level = match configured.row()?.get::<String>(0)?.as_str() {
            "local" => "local",
            "remote_write" => "remote_write",
            "remote_apply" => "remote_apply",
            _ => "on",
        };
        Ok(CommitScript(
            format!("CLOSE idem; SET LOCAL synchronous_commit = {level}; COMMIT").into(),
        ))
    }

    fn state(settings: &CommitScript) -> CommitScript {
        settings.clone()
    }

    fn begin_sql(_: &CommitScript, sharing: Sharing) -> String {
        const BEGIN: &str = "BEGIN; DECLARE idem CURSOR WITH HOLD FOR SELECT idem_fence()";
        match sharing {
            Sharing::OneCall => BEGIN.to_owned(),
            Sharing::Group => format!(
                "{BEGIN}; SET LOCAL lock_timeout = {}",
                milliseconds(GROUP_LOCK_WAIT)
            ),
        }
    }

    async fn commit(connection: &mut PgConnection, script: &CommitScript) -> Result<()> {
        execute::<Self>(connection, &*script.0).await
    }

    async fn rollback(connection: &mut PgConnection, _: &CommitScript) -> Result<()> {
        execute::<Self>(connection, "ROLLBACK").await
    }

    async fn detach(connection: &mut PgConnection, _: &CommitScript) -> Result<()> {
        if PgTransactionManager::get_transaction_depth(connection) == 1 {
            // Only a ROLLBACK resets sqlx's count, and one outside a transaction logs a warning.
            Sql::new("BEGIN").run::<Self>(connection).await?;
            PgTransactionManager::start_rollback(connection);
        }
        Ok(())
    }

    fn rows_affected(result: &PgQueryResult) -> u64 {
        result.rows_affected()
    }
}
