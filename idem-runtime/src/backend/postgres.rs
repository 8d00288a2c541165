//! PostgreSQL. Guards are SQL functions, whose plans the server keeps.
//!
//! Each transaction opens a cursor as its fence. A `COMMIT` runs any cursor that is to outlive it,
//! and this one raises an error, so only a commit that closes it first goes through. Closing it
//! fails in a transaction that has failed or been replaced, where a bare `COMMIT` reports success.

use std::sync::Arc;
use std::time::Duration;

use sqlx::error::DatabaseError;
use sqlx::postgres::{PgDatabaseError, PgQueryResult, PgTransactionManager};
use sqlx::{PgConnection, Postgres, Row as _};
use sqlx_core::transaction::TransactionManager;

use super::rows::list;
use super::{Advance, Claim, Dialect, GROUP_LOCK_WAIT, Prior, Session, Sharing, Sql};
use crate::key::Digest;
use crate::{Error, ErrorKind};

/// The script that proves a transaction and commits it durably.
#[derive(Clone)]
pub struct CommitScript(Arc<str>);

impl Dialect for Postgres {
    const MIGRATIONS: &[&str] = &[include_str!("schema/postgres-1.sql")];
    // The lock's number is "idem" in ASCII. Each statement after it must see what its last holder did.
    const BEGIN_MIGRATION: &str =
        "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1768187245)";
    const COUNT_SCHEMA_TABLES: &str =
        "SELECT count(*) FROM pg_class WHERE relname = 'idem_schema' AND pg_table_is_visible(oid)";
    const NOW_MS: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";
    const CLAIM_CLOCK: &str = "idem_clock()";
    const NUMBERED_PARAMETERS: bool = true;
    const POOLED_BY_TRANSACTION: bool = true;
    const LIMITS_GROUP_LOCK_WAITS: bool = true;
    const CHECK_ALIVE: Option<&str> = Some("MOVE 0 IN idem");

    type Settings = CommitScript;
    type State = CommitScript;

    async fn settings(connection: &mut PgConnection) -> Result<CommitScript, Error> {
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
                lock_timeout(GROUP_LOCK_WAIT)
            ),
        }
    }

    async fn commit(connection: &mut PgConnection, script: &CommitScript) -> Result<(), Error> {
        Sql::new(&*script.0).run::<Self>(connection).await.map(drop)
    }

    async fn rollback(connection: &mut PgConnection, _: &CommitScript) -> Result<(), Error> {
        Sql::new("ROLLBACK").run::<Self>(connection).await.map(drop)
    }

    async fn detach(connection: &mut PgConnection, _: &CommitScript) -> Result<(), Error> {
        if PgTransactionManager::get_transaction_depth(connection) == 1 {
            // Only a ROLLBACK resets sqlx's count, and one outside a transaction logs a warning.
            Sql::new("BEGIN").run::<Self>(connection).await?;
            PgTransactionManager::start_rollback(connection);
        }
        Ok(())
    }

    async fn claim(
        session: &mut Session<Self>,
        claims: &[&Claim],
        wait: Duration,
    ) -> Result<Vec<Digest>, Error> {
        let wait = lock_timeout(wait);
        if let [claim] = claims {
            let (digest, handler, fingerprint) =
                (claim.digest, claim.handler, claim.fingerprint_sql());
            let script =
                format!("SELECT idem_claim_one('{digest}',{handler},{fingerprint},'{wait}')");
            let won: bool = session.script(&script).await?.row()?.0.try_get(0)?;
            return Ok(won.then_some(digest).into_iter().collect());
        }
        let script = format!(
            "SELECT idem_claim('{{{}}}', '{{{}}}', '{{{}}}', '{wait}')",
            list(claims, |claim| claim.digest.simple().to_string()),
            list(claims, |claim| claim.handler.to_string()),
            list(claims, |claim| claim.fingerprint_sql()),
        );
        Ok(session.script(&script).await?.row()?.0.try_get(0)?)
    }

    async fn advance(
        session: &mut Session<Self>,
        advances: &[&Advance],
        wait: Duration,
    ) -> Result<Vec<Prior>, Error> {
        let wait = lock_timeout(wait);
        if let [
            Advance {
                entity,
                stream,
                scope,
                version,
                claim,
            },
        ] = advances
        {
            let version = hex::encode(version);
            let script = format!(
                "SELECT idem_advance_one('{entity}','{stream}','{scope}',decode('{version}','hex'),'{claim}','{wait}')"
            );
            let prior: Option<Vec<u8>> = session.script(&script).await?.row()?.optional(0)?;
            let held = prior.as_deref().and_then(<[u8]>::split_first_chunk);
            let held = held.map(|(claim, version)| (version.to_vec(), Digest::from_bytes(*claim)));
            return Ok(vec![Prior {
                entity: *entity,
                held,
            }]);
        }
        let script = format!(
            "SELECT * FROM idem_advance('{{{}}}', '{{{}}}', '{{{}}}', '{{{}}}', '{{{}}}', '{wait}')",
            list(advances, |advance| advance.entity.simple().to_string()),
            list(advances, |advance| advance.stream.to_string()),
            list(advances, |advance| advance.scope.to_string()),
            list(advances, |advance| hex::encode(&advance.version)),
            list(advances, |advance| advance.claim.simple().to_string()),
        );
        session.script(&script).await?.map(Prior::read)
    }

    fn rows_affected(result: &PgQueryResult) -> u64 {
        result.rows_affected()
    }
}

/// Milliseconds in the setting's range. Zero would mean no limit.
fn lock_timeout(wait: Duration) -> i32 {
    i32::try_from(wait.as_millis()).unwrap_or(i32::MAX).max(1)
}

pub(super) fn classify(error: &dyn DatabaseError) -> Option<ErrorKind> {
    match error.try_downcast_ref::<PgDatabaseError>()?.code() {
        // Serialisation failure, deadlock, lock timeout.
        "40001" | "40P01" | "55P03" => Some(ErrorKind::Busy),
        // A statement in a failed transaction.
        "25P02" => Some(ErrorKind::TransactionLost),
        // The fence was hit, or is gone: the body ended its transaction, and may have written on.
        "2D000" | "34000" | "25P01" => Some(ErrorKind::Misuse),
        // A standby that was the primary, a full disk, too many connections.
        "25006" | "53100" | "53300" => Some(ErrorKind::Unavailable),
        // Connection failures, shutdown, start-up.
        code if code.starts_with("08") || code.starts_with("57P") => Some(ErrorKind::Unavailable),
        _ => None,
    }
}
