//! SQLite. Some errors end a transaction silently, after which each write would commit alone, so
//! a commit hook refuses every commit but idem's own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::Duration;

use sqlx::error::DatabaseError;
use sqlx::sqlite::{SqliteError, SqliteQueryResult, SqliteTransactionManager};
use sqlx::{Sqlite, SqliteConnection};
use sqlx_core::transaction::TransactionManager;

use super::{Advance, Claim, Dialect, Prior, Session, Sharing, Sql};
use crate::key::Digest;
use crate::{Error, ErrorKind};

const OPEN: u8 = 0;
const ROLLED_BACK: u8 = 1;
const COMMITTING: u8 = 2;

/// `PRAGMA synchronous = FULL`, the lowest level at which a commit survives a power cut.
const DURABLE: i64 = 2;

#[derive(Default)]
pub struct Fence {
    /// Shared with the hooks, which run on the connection's thread.
    phase: Arc<AtomicU8>,
    /// The connection's own `synchronous` level, if it had to be raised.
    lax_level: Option<i64>,
}

impl Dialect for Sqlite {
    const MIGRATIONS: &[&str] = &[include_str!("schema/sqlite-1.sql")];
    const BEGIN_MIGRATION: &str = "BEGIN IMMEDIATE";
    const COUNT_SCHEMA_TABLES: &str =
        "SELECT count(*) FROM sqlite_master WHERE name = 'idem_schema'";
    const NOW_MS: &str = "CAST(unixepoch('subsec') * 1000 AS INTEGER)";
    const CLAIM_CLOCK: &str = "(unixepoch() - 1735689600)";
    const ONE_WRITER: bool = true;
    const COUNTS_DEPTH_LATE: bool = true;

    type Settings = ();
    type State = Fence;

    async fn settings(_: &mut SqliteConnection) -> Result<(), Error> {
        Ok(())
    }

    fn state((): &()) -> Fence {
        Fence::default()
    }

    fn begin_sql(_: &Fence, _: Sharing) -> String {
        // A deferred transaction that reads and then writes gets BUSY without waiting.
        "BEGIN IMMEDIATE".to_owned()
    }

    async fn attach(connection: &mut SqliteConnection, fence: &mut Fence) -> Result<(), Error> {
        let level = Sql::new("PRAGMA synchronous")
            .run::<Self>(connection)
            .await?
            .row()?
            .get(0)?;
        if level < DURABLE {
            fence.lax_level = Some(level);
            set_synchronous(connection, DURABLE).await?;
        }
        let (on_commit, on_rollback) = (Arc::clone(&fence.phase), Arc::clone(&fence.phase));
        let mut handle = connection.lock_handle().await?;
        handle.set_commit_hook(move || on_commit.load(SeqCst) == COMMITTING);
        handle.set_rollback_hook(move || on_rollback.store(ROLLED_BACK, SeqCst));
        Ok(())
    }

    async fn commit(connection: &mut SqliteConnection, fence: &Fence) -> Result<(), Error> {
        if fence
            .phase
            .compare_exchange(OPEN, COMMITTING, SeqCst, SeqCst)
            .is_err()
        {
            return Err(Error::new(
                ErrorKind::TransactionLost,
                "the transaction was rolled back",
            ));
        }
        run_cached(connection, "COMMIT").await?;
        fence.phase.store(OPEN, SeqCst);
        Ok(())
    }

    async fn rollback(connection: &mut SqliteConnection, fence: &Fence) -> Result<(), Error> {
        // The savepoint opens a transaction if none is left, so the rollback cannot be refused.
        run_cached(connection, "SAVEPOINT idem; ROLLBACK").await?;
        fence.phase.store(OPEN, SeqCst);
        Ok(())
    }

    async fn detach(connection: &mut SqliteConnection, fence: &Fence) -> Result<(), Error> {
        SqliteTransactionManager::rollback(connection).await?;
        let mut handle = connection.lock_handle().await?;
        handle.remove_commit_hook();
        handle.remove_rollback_hook();
        drop(handle);
        match fence.lax_level {
            Some(level) => set_synchronous(connection, level).await,
            None => Ok(()),
        }
    }

    async fn claim(
        session: &mut Session<Self>,
        claims: &[&Claim],
        _: Duration,
    ) -> Result<Vec<Digest>, Error> {
        let values = Claim::into_values(claims, Self::CLAIM_CLOCK);
        let won = session
            .script(&format!(
                "INSERT {values} ON CONFLICT DO NOTHING RETURNING digest"
            ))
            .await?;
        won.map(|row| row.get(0))
    }

    async fn advance(
        session: &mut Session<Self>,
        advances: &[&Advance],
        _: Duration,
    ) -> Result<Vec<Prior>, Error> {
        let script = format!(
            "INSERT {} ON CONFLICT DO UPDATE SET prior_version = version, prior_claim = claim, \
             claim = iif(excluded.version > version, excluded.claim, claim), version = max(excluded.version, version) \
             RETURNING entity, prior_version, prior_claim",
            Advance::into_values(advances),
        );
        session.script(&script).await?.map(Prior::read)
    }

    fn rows_affected(result: &SqliteQueryResult) -> u64 {
        result.rows_affected()
    }
}

async fn run_cached(
    connection: &mut SqliteConnection,
    statements: &'static str,
) -> Result<(), Error> {
    sqlx::query(statements).execute(connection).await?;
    Ok(())
}

async fn set_synchronous(connection: &mut SqliteConnection, level: i64) -> Result<(), Error> {
    Sql::new(format!("PRAGMA synchronous = {level}"))
        .run::<Sqlite>(connection)
        .await
        .map(drop)
}

pub(super) fn classify(error: &dyn DatabaseError) -> Option<ErrorKind> {
    const CONSTRAINT_COMMITHOOK: u32 = 531;
    let code: u32 = error
        .try_downcast_ref::<SqliteError>()?
        .code()?
        .parse()
        .ok()?;
    match code & 0xff {
        // BUSY, LOCKED.
        5 | 6 => Some(ErrorKind::Busy),
        // IOERR, FULL, CANTOPEN.
        10 | 13 | 14 => Some(ErrorKind::Unavailable),
        _ => (code == CONSTRAINT_COMMITHOOK).then_some(ErrorKind::TransactionLost),
    }
}
