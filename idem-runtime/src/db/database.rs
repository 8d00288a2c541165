//! Borrowing connections from the application's pool.
//!
//! sqlx pings a connection when it leaves the pool and again when it returns, which doubles the
//! round trips of a small handler. So a connection that finishes a transaction lingers briefly
//! for the next one. Both limits below bound how long the pool's other users can be kept waiting.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::Pool;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::{Backend, Connection, Reply, Sharing, Sql, retry};
use crate::identity::Scope;
use crate::{Error, ErrorKind, Result};

/// How long an idle connection waits for another transaction.
const LINGER: Duration = Duration::from_millis(1);
/// How long after leaving the pool a connection may still begin a transaction.
const TENURE: Duration = Duration::from_millis(60);
/// How long a rollback may take before the connection is closed instead.
const CLEAN_UP: Duration = Duration::from_secs(5);

/// The application's pool, as idem uses it.
pub(crate) type Db<DB> = Arc<Database<DB>>;

pub(crate) struct Database<DB: Backend> {
    pub(crate) pool: Pool<DB>,
    settings: DB::Settings,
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
    pub(crate) async fn new(pool: Pool<DB>) -> Result<Arc<Self>> {
        let settings = DB::settings(&mut *pool.acquire().await?).await?;
        let connections = pool.options().get_max_connections() as usize;
        Ok(Arc::new(Self {
            pool,
            settings,
            permits: Arc::new(Semaphore::new(if DB::ONE_WRITER { 1 } else { connections })),
            lingering: Mutex::default(),
        }))
    }

    /// How long idem's own work waits: as long as the application waits for a connection.
    pub(crate) fn patience(&self) -> Duration {
        self.pool.options().get_acquire_timeout()
    }

    /// A transaction, which begins with its first statement. Those with the same `reuse` may have
    /// one connection, in turn. Where there is one writer, `wait` limits the time behind it.
    pub(crate) async fn transaction(
        self: &Arc<Self>,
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
        let mut borrowed = match self.take_lingering(reuse) {
            Some(borrowed) => borrowed,
            None => Borrowed {
                connection: Connection::new(self.pool.acquire().await?, &self.settings),
                since: Instant::now(),
                reuse: reuse.cloned(),
            },
        };
        borrowed.connection.sharing = Sharing::OneCall;
        Ok(Transaction {
            held: Some((borrowed, permit)),
            database: Arc::clone(self),
            between_statements: false,
        })
    }

    /// Runs one statement outside any transaction.
    pub(crate) async fn read(&self, sql: Sql) -> Result<Reply<DB>> {
        sql.run_alone(&mut *self.pool.acquire().await?).await
    }

    /// Commits statements of idem's own durably and together, and returns the last one's reply.
    pub(crate) async fn write(self: &Arc<Self>, statements: &[Sql]) -> Result<Reply<DB>> {
        let write = |wait| async move {
            let mut transaction = self.transaction(None, wait).await?;
            let mut reply = Reply::default();
            for statement in statements {
                reply = transaction.run(statement.clone()).await?;
            }
            transaction.commit().await.map(|()| reply)
        };
        retry(self.patience(), write).await
    }

    fn take_lingering(&self, reuse: Option<&Arc<Scope>>) -> Option<Borrowed<DB>> {
        let mut guard = self.lingering.lock();
        let lingering = guard.as_mut()?;
        let suits = |it: &Borrowed<DB>| it.reuse.as_ref() == reuse && it.since.elapsed() < TENURE;
        if let Some(index) = lingering.iter().rposition(suits) {
            return Some(lingering.swap_remove(index));
        }
        // The caller turns to the pool, which may have nothing else to give.
        let unsuited = lingering.pop()?;
        drop(guard);
        give_back(unsuited.connection, None);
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
}

/// Gives back the lingering connections when dropped, which a runtime's shutdown also does.
struct Expiry<DB: Backend>(Arc<Database<DB>>);

impl<DB: Backend> Drop for Expiry<DB> {
    fn drop(&mut self) {
        let lingering = self.0.lingering.lock().take();
        for borrowed in lingering.into_iter().flatten() {
            give_back(borrowed.connection, None);
        }
    }
}

/// One transaction on a borrowed connection. Dropping it rolls back what was not committed.
pub(crate) struct Transaction<DB: Backend> {
    /// Taken only by `drop`.
    held: Option<(Borrowed<DB>, OwnedSemaphorePermit)>,
    database: Arc<Database<DB>>,
    between_statements: bool,
}

impl<DB: Backend> Transaction<DB> {
    /// Drops it at a point where no query's future was dropped, so that its connection is kept.
    pub(crate) fn abort(mut self) {
        self.between_statements = true;
    }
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
        let Some((borrowed, permit)) = self.held.take() else {
            return;
        };
        let clean = borrowed.connection.is_reusable();
        let wanted = borrowed.reuse.is_some() && borrowed.since.elapsed() < TENURE;
        if clean && wanted && !self.database.pool.is_closed() {
            self.database.linger(borrowed);
        } else if clean || self.between_statements || DB::SURVIVES_CANCELLATION {
            give_back(borrowed.connection, Some(permit));
        } else {
            // A reply may be half read. Dropping the connection closes it.
            drop(borrowed);
        }
    }
}

fn give_back<DB: Backend>(connection: Connection<DB>, permit: Option<OwnedSemaphorePermit>) {
    in_background(async move {
        if let Ok(Err(error)) = timeout(CLEAN_UP, connection.end()).await {
            tracing::debug!(%error, "closed a connection that could not be rolled back");
        }
        drop(permit);
    });
}

/// Spawns clean-up from a destructor. With no runtime left, dropping it has to be enough.
pub(crate) fn in_background(task: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(task);
    }
}
