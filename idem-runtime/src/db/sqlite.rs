//! SQLite. Some errors end a transaction silently, after which each write would commit alone, so
//! a commit hook refuses every commit but idem's own.

use std::io::Write as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst};

use sqlx::sqlite::{SqliteArgumentsBuffer, SqliteQueryResult, SqliteTransactionManager};
use sqlx::{Encode, Sqlite, SqliteConnection};
use sqlx_core::transaction::TransactionManager;

use super::dialect::{Dialect, Durability, Terms};
use super::sql::execute;
use super::{Kind, Sql};
use crate::{Error, ErrorKind, Result};

const OPEN: u8 = 0;
const ROLLED_BACK: u8 = 1;
const COMMITTING: u8 = 2;

/// Levels of `PRAGMA synchronous`. At `FULL`, a power cut can bring back the journal that a commit
/// deleted. With a write-ahead log the two are the same.
const FULL: i64 = 2;
const EXTRA: i64 = 3;

#[derive(Default)]
pub struct Fence {
    /// Shared with the hooks, which run on the connection's thread.
    phase: Arc<AtomicU8>,
    /// The connection's own `synchronous` level, if it had to be raised.
    lax_level: Option<i64>,
}

impl Dialect for Sqlite {
    const KIND: Kind = Kind::Sqlite;
    const NOW_MS: &str = "CAST(unixepoch('subsec') * 1000 AS INTEGER)";
    const ONE_WRITER: bool = true;
    const COUNTS_DEPTH_LATE: bool = true;

    type Settings = ();
    type State = Fence;
    type Meter = Arc<AtomicBool>;

    async fn settings(connection: &mut SqliteConnection) -> Result<()> {
        let mode = Sql::new("PRAGMA journal_mode")
            .run::<Self>(connection, None)
            .await?;
        if mode.row()?.get::<String>(0)? == "off" {
            let message = "with `journal_mode = OFF` SQLite cannot roll back, so a failed handler would keep its \
                           claim; use `WAL` or `DELETE`";
            return Err(Error::new(ErrorKind::Misuse, message));
        }
        Ok(())
    }

    fn state((): &()) -> Fence {
        Fence::default()
    }

    fn begin_sql(_: &mut Fence, _: Terms) -> String {
        // A deferred transaction that reads and then writes gets BUSY without waiting.
        "BEGIN IMMEDIATE".to_owned()
    }

    async fn attach(connection: &mut SqliteConnection, fence: &mut Fence) -> Result<()> {
        let reply = Sql::new("PRAGMA synchronous; PRAGMA journal_mode")
            .run::<Self>(connection, None)
            .await?;
        let level = reply.row()?.get(0)?;
        let mode = reply
            .rows
            .last()
            .map(|row| row.get::<String>(0))
            .transpose()?;
        let is_wal = mode.as_deref() == Some("wal");
        let durable = if is_wal { FULL } else { EXTRA };
        if level < durable {
            fence.lax_level = Some(level);
            set_synchronous(connection, EXTRA).await?;
        }
        let (on_commit, on_rollback) = (Arc::clone(&fence.phase), Arc::clone(&fence.phase));
        let mut handle = connection.lock_handle().await?;
        handle.set_commit_hook(move || on_commit.load(SeqCst) == COMMITTING);
        handle.set_rollback_hook(move || on_rollback.store(ROLLED_BACK, SeqCst));
        Ok(())
    }

    async fn commit(
        connection: &mut SqliteConnection,
        fence: &mut Fence,
        _: Terms,
    ) -> Result<Durability> {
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
        Ok(Durability::Sure)
    }

    async fn rollback(
        connection: &mut SqliteConnection,
        fence: &mut Fence,
        _: Terms,
    ) -> Result<Durability> {
        // The savepoint opens a transaction if none is left, so the rollback cannot be refused.
        run_cached(connection, "SAVEPOINT idem; ROLLBACK").await?;
        fence.phase.store(OPEN, SeqCst);
        Ok(Durability::Sure)
    }

    async fn detach(connection: &mut SqliteConnection, fence: &Fence) -> Result<()> {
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

    async fn start_meter(connection: &mut SqliteConnection) -> Result<Arc<AtomicBool>> {
        let meter = Arc::new(AtomicBool::new(false));
        let ran = Arc::clone(&meter);
        connection
            .lock_handle()
            .await?
            .set_progress_handler(1, move || {
                ran.store(true, SeqCst);
                true
            });
        Ok(meter)
    }

    async fn ran_statements(_: &mut SqliteConnection, meter: Arc<AtomicBool>) -> Result<bool> {
        Ok(meter.load(SeqCst))
    }

    /// sqlx shows an encoded value only through `Debug`, which is slow. So a large one is not read
    /// to its end, and counts as a quarter of a mebibyte.
    fn size_of_value<'q>(value: &impl Encode<'q, Self>) -> usize {
        let mut buffer = SqliteArgumentsBuffer::default();
        let _ = value.encode_by_ref(&mut buffer);
        let mut room = &mut [0; 2048][..];
        write!(room, "{buffer:?}").map_or(1 << 18, |()| 2048 - room.len())
    }

    fn rows_affected(result: &SqliteQueryResult) -> u64 {
        result.rows_affected()
    }
}

async fn run_cached(connection: &mut SqliteConnection, statements: &'static str) -> Result<()> {
    sqlx::query(statements).execute(connection).await?;
    Ok(())
}

async fn set_synchronous(connection: &mut SqliteConnection, level: i64) -> Result<()> {
    execute::<Sqlite>(connection, format!("PRAGMA synchronous = {level}")).await
}
