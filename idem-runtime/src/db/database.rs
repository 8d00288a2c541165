//! Borrowing connections from the application's pool, one transaction at a time.
//!
//! sqlx pings a connection when it leaves the pool and again when it returns, which doubles the
//! round trips of a small handler. So, where a store asks for it, a connection that finishes a
//! transaction lingers briefly for the next one.

use std::future;
use std::ops::{Deref, DerefMut};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::Pool;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::connection::Site;
use super::watchdog::Watchdog;
use super::{Backend, Connection, Purpose, Reply, SchemaName, Sql, in_background, retry};
use crate::identity::Scope;
use crate::{Error, ErrorKind, Result};

/// How long an idle connection waits for another transaction.
const LINGER: Duration = Duration::from_millis(1);
/// How long after leaving the pool a connection may still begin a transaction.
const TENURE: Duration = Duration::from_millis(60);
/// How long a rollback, or the way back into the pool, may take.
const CLEAN_UP: Duration = Duration::from_secs(5);
/// How long a statement that was cancelled may still run.
const CANCELLED: Duration = Duration::from_millis(100);

/// The application's pool, as idem uses it.
pub(crate) type Db<DB> = Arc<Database<DB>>;

pub(crate) struct Database<DB: Backend> {
    pub(crate) pool: Pool<DB>,
    site: Arc<Site<DB>>,
    watchdog: Arc<Watchdog<DB>>,
    /// idem's own fair queue, so that a lingering connection goes to the call that waited longest.
    permits: Arc<Semaphore>,
    /// `Some` while a task is due to give these back.
    lingering: Mutex<Option<Vec<Borrowed<DB>>>>,
}

struct Borrowed<DB: Backend> {
    connection: Connection<DB>,
    since: Instant,
    /// Who may use it next. `None` sends it straight back to the pool.
    reuse: Option<Arc<Scope>>,
}

impl<DB: Backend> Database<DB> {
    /// `empty_write` makes statements that write to the server's log, and leave nothing behind.
    pub(crate) async fn new(
        pool: Pool<DB>,
        schema: SchemaName,
        empty_write: fn() -> String,
    ) -> Result<Db<DB>> {
        let settings = DB::settings(&mut *pool.acquire().await?).await?;
        let connections = pool.options().get_max_connections() as usize;
        Ok(Arc::new(Self {
            site: Arc::new(Site {
                schema,
                settings,
                empty_write,
            }),
            watchdog: Watchdog::new(pool.clone()),
            permits: Arc::new(Semaphore::new(if DB::ONE_WRITER { 1 } else { connections })),
            lingering: Mutex::default(),
            pool,
        }))
    }

    pub(crate) fn schema(&self) -> &SchemaName {
        &self.site.schema
    }

    /// Whether a prepared statement outlives its transaction.
    pub(crate) fn keeps_statements(&self) -> bool {
        DB::keeps_statements(&DB::state(&self.site.settings))
    }

    /// How long idem's own work waits: as long as the application waits for a connection.
    pub(crate) fn patience(&self) -> Duration {
        self.pool.options().get_acquire_timeout()
    }

    /// Whether another transaction could begin beside those that are open.
    pub(crate) fn has_room(&self) -> bool {
        self.permits.available_permits() > 0
    }

    /// Says that a lock was not to be had, so that the watchdog looks for a holder that has vanished.
    pub(crate) fn suspect_holder(&self) {
        self.watchdog.suspect();
    }

    /// A transaction, which begins with its first statement. Those with the same `reuse` may have
    /// one connection, in turn. Where there is one writer, `wait` limits the time behind it.
    pub(crate) async fn transaction(
        self: &Arc<Self>,
        purpose: Purpose,
        reuse: Option<&Arc<Scope>>,
        wait: Duration,
    ) -> Result<Transaction<DB>> {
        let patience = if DB::ONE_WRITER {
            wait
        } else {
            self.patience()
        };
        let Ok(Ok(permit)) = timeout(patience, Arc::clone(&self.permits).acquire_owned()).await
        else {
            if DB::ONE_WRITER {
                let message = "another handler still holds the database's one write lock";
                return Err(Error::new(ErrorKind::Busy, message));
            }
            return Err(sqlx::Error::PoolTimedOut.into());
        };
        let was_idle = self.pool.num_idle() > 0;
        let mut borrowed = match self.take_lingering(reuse) {
            Some(borrowed) => borrowed,
            None => Borrowed {
                connection: Connection::new(self.pool.acquire().await?, &self.site, was_idle),
                since: Instant::now(),
                reuse: reuse.cloned(),
            },
        };
        let is_last = reuse.is_none() || borrowed.since.elapsed() >= TENURE;
        borrowed.connection.assign(purpose, is_last);
        self.watchdog.watch(borrowed.connection.activity());
        Ok(Transaction {
            held: Some(Box::new((borrowed, permit))),
            database: Arc::clone(self),
            unseen: false,
        })
    }

    /// Runs statements whose commit no message depends on. On SQLite they must only read.
    pub(crate) async fn read(self: &Arc<Self>, sql: Sql) -> Result<Reply<DB>> {
        if DB::ONE_WRITER {
            return self.run_outside_transaction(sql).await;
        }
        self.run_once(Purpose::Upkeep, &[sql], self.patience())
            .await
    }

    /// For a statement that cannot run in one.
    pub(crate) async fn run_outside_transaction(&self, sql: Sql) -> Result<Reply<DB>> {
        sql.run(&mut *self.pool.acquire().await?, Some(self.schema()))
            .await
    }

    /// Commits statements of idem's own durably and together, and returns the last one's reply.
    pub(crate) async fn write(self: &Arc<Self>, statements: &[Sql]) -> Result<Reply<DB>> {
        retry(self.patience(), |wait| {
            self.run_once(Purpose::Write, statements, wait)
        })
        .await
    }

    async fn run_once(
        self: &Arc<Self>,
        purpose: Purpose,
        statements: &[Sql],
        wait: Duration,
    ) -> Result<Reply<DB>> {
        let mut transaction = self.transaction(purpose, None, wait).await?;
        let mut reply = Reply::default();
        for statement in statements {
            reply = transaction.run(statement.clone()).await?;
        }
        transaction.commit().await.map(|()| reply)
    }

    fn take_lingering(&self, reuse: Option<&Arc<Scope>>) -> Option<Borrowed<DB>> {
        let mut guard = self.lingering.lock();
        let lingering = guard.as_mut()?;
        if let Some(index) = lingering.iter().rposition(|it| it.reuse.as_ref() == reuse) {
            return Some(lingering.swap_remove(index));
        }
        // The caller turns to the pool, which may have nothing else to give.
        in_background(give_back(lingering.pop()?.connection));
        None
    }

    fn linger(self: &Arc<Self>, borrowed: Borrowed<DB>) {
        let mut lingering = self.lingering.lock();
        let expiry = lingering.is_none().then(|| Expiry(Arc::clone(self)));
        lingering.get_or_insert_default().push(borrowed);
        drop(lingering);
        if let Some(expiry) = expiry {
            in_background(async move {
                tokio::time::sleep(LINGER).await;
                drop(expiry);
            });
        }
    }

    /// Ends an open transaction, by ending its session if need be. Until then it keeps its place in
    /// the pool, so that cancelled calls do not pile up on the server.
    async fn roll_back(&self, connection: &mut Connection<DB>, interrupted: bool) {
        if DB::ONE_WRITER {
            return connection.clean_up().await;
        }
        let token = connection.activity().token;
        let mut clean_up = pin!(async {
            if interrupted && !DB::SURVIVES_CANCELLATION {
                // A reply may be half read.
                future::pending::<()>().await;
            }
            connection.clean_up().await;
        });
        let mut patience = match (interrupted, DB::SURVIVES_CANCELLATION) {
            (true, true) => CANCELLED,
            (true, false) => Duration::ZERO,
            (false, _) => CLEAN_UP,
        };
        while timeout(patience, &mut clean_up).await.is_err()
            && self.watchdog.end_session(token).await
        {
            patience = (patience * 2).clamp(Duration::from_millis(5), CLEAN_UP);
        }
    }
}

async fn give_back<DB: Backend>(connection: Connection<DB>) {
    // Closing SQLite's connection would lose a database that is in memory.
    let limit = if DB::ONE_WRITER {
        Duration::MAX
    } else {
        CLEAN_UP
    };
    let _ = timeout(limit, connection.give_back()).await;
}

/// Gives back the lingering connections when dropped, which a runtime's shutdown also does.
struct Expiry<DB: Backend>(Db<DB>);

impl<DB: Backend> Drop for Expiry<DB> {
    fn drop(&mut self) {
        let lingering = self.0.lingering.lock().take();
        for borrowed in lingering.into_iter().flatten() {
            in_background(give_back(borrowed.connection));
        }
    }
}

/// One transaction on a borrowed connection. Dropping it rolls back what was not committed.
pub(crate) struct Transaction<DB: Backend> {
    /// Taken only by `drop`. Boxed, since a group moves it several times for each call.
    held: Option<Box<(Borrowed<DB>, OwnedSemaphorePermit)>>,
    database: Db<DB>,
    /// Whether a statement that idem did not see may be running.
    pub(crate) unseen: bool,
}

impl<DB: Backend> Deref for Transaction<DB> {
    type Target = Connection<DB>;

    fn deref(&self) -> &Connection<DB> {
        &self.held.as_ref().expect("held until dropped").0.connection
    }
}

impl<DB: Backend> DerefMut for Transaction<DB> {
    fn deref_mut(&mut self) -> &mut Connection<DB> {
        &mut self.held.as_mut().expect("held until dropped").0.connection
    }
}

impl<DB: Backend> Drop for Transaction<DB> {
    fn drop(&mut self) {
        let Some((borrowed, permit)) = self.held.take().map(|held| *held) else {
            return;
        };
        self.database
            .watchdog
            .forget(borrowed.connection.activity());
        if borrowed.connection.is_reusable() && !self.database.pool.is_closed() {
            return self.database.linger(borrowed);
        }
        let (mut connection, database) = (borrowed.connection, Arc::clone(&self.database));
        let interrupted = self.unseen || connection.activity().is_interrupted();
        // The one write lock is free already.
        let permit = (!DB::ONE_WRITER || connection.in_transaction()).then_some(permit);
        in_background(async move {
            if connection.in_transaction() {
                database.roll_back(&mut connection, interrupted).await;
            }
            give_back(connection).await;
            drop(permit);
        });
    }
}
