//! Borrowing connections from the application's pool.
//!
//! sqlx pings a connection when it leaves the pool and again when it returns, which doubles the
//! round trips of a small handler. So a connection that finishes a transaction lingers briefly
//! for the next one. Both limits below bound how long the pool's other users can be kept waiting.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sqlx::Pool;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::backend::{Reply, Session, Sharing, Sql};
use crate::key::Scope;
use crate::{Backend, Error, ErrorKind};

/// How long an idle connection waits for another transaction.
const LINGER: Duration = Duration::from_millis(1);
/// How long after leaving the pool a connection may still begin a transaction.
const TENURE: Duration = Duration::from_millis(60);
/// How long a rollback may take before the connection is closed instead.
const CLEAN_UP: Duration = Duration::from_secs(5);

pub(crate) struct Leases<DB: Backend> {
    pool: Pool<DB>,
    settings: DB::Settings,
    /// idem's own fair queue, so that a lingering connection goes to the call that waited longest.
    turns: Arc<Semaphore>,
    lingering: Mutex<Lingering<DB>>,
}

struct Lingering<DB: Backend> {
    sessions: Vec<Tenant<DB>>,
    sweep_scheduled: bool,
}

struct Tenant<DB: Backend> {
    session: Session<DB>,
    since: Instant,
    /// Who may use the connection next. `None` sends it straight back to the pool.
    reuse: Option<Arc<Scope>>,
}

impl<DB: Backend> Leases<DB> {
    pub(crate) async fn new(pool: Pool<DB>) -> Result<Arc<Self>, Error> {
        let settings = DB::settings(&mut *pool.acquire().await?).await?;
        let at_once = if DB::ONE_WRITER {
            1
        } else {
            pool.options().get_max_connections() as usize
        };
        let turns = Arc::new(Semaphore::new(at_once));
        let lingering = Mutex::new(Lingering {
            sessions: Vec::new(),
            sweep_scheduled: false,
        });
        Ok(Arc::new(Self {
            pool,
            settings,
            turns,
            lingering,
        }))
    }

    pub(crate) fn pool(&self) -> &Pool<DB> {
        &self.pool
    }

    /// A connection for one transaction. Leases with the same `reuse` may share one, in turn.
    /// Where there is one writer, `wait` limits the time behind it.
    pub(crate) async fn lease(
        self: &Arc<Self>,
        reuse: Option<&Arc<Scope>>,
        wait: Duration,
    ) -> Result<Lease<DB>, Error> {
        let patience = if DB::ONE_WRITER {
            wait
        } else {
            self.pool.options().get_acquire_timeout()
        };
        let Ok(Ok(turn)) =
            tokio::time::timeout(patience, Arc::clone(&self.turns).acquire_owned()).await
        else {
            return Err(if DB::ONE_WRITER {
                Error::new(
                    ErrorKind::Busy,
                    "another handler still holds the database's one write lock",
                )
            } else {
                sqlx::Error::PoolTimedOut.into()
            });
        };
        let mut tenant = if let Some(tenant) = self.take_lingering(reuse) {
            tenant
        } else {
            let session = Session::new(self.pool.acquire().await?, &self.settings);
            Tenant {
                session,
                since: Instant::now(),
                reuse: reuse.cloned(),
            }
        };
        tenant.session.sharing = Sharing::OneCall;
        Ok(Lease {
            held: Some((tenant, turn)),
            leases: Arc::clone(self),
            between_statements: false,
        })
    }

    /// Runs one statement outside any transaction.
    pub(crate) async fn read(&self, sql: Sql) -> Result<Reply<DB>, Error> {
        let mut connection = self.pool.acquire().await?;
        sql.run_alone(&mut *connection).await
    }

    /// Commits statements of idem's own durably and together, and returns the last one's reply.
    pub(crate) async fn write(self: &Arc<Self>, statements: &[Sql]) -> Result<Reply<DB>, Error> {
        let mut patience = Patience::new(self.pool.options().get_acquire_timeout());
        loop {
            match self.write_once(statements, patience.left()).await {
                Err(error) => patience.outlast(error).await?,
                written => return written,
            }
        }
    }

    async fn write_once(
        self: &Arc<Self>,
        statements: &[Sql],
        wait: Duration,
    ) -> Result<Reply<DB>, Error> {
        let mut lease = self.lease(None, wait).await?;
        lease.begin().await?;
        let mut reply = Reply::default();
        for statement in statements {
            reply = lease.run(statement.clone()).await?;
        }
        lease.commit().await?;
        Ok(reply)
    }

    fn lingering(&self) -> MutexGuard<'_, Lingering<DB>> {
        self.lingering
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn take_lingering(&self, reuse: Option<&Arc<Scope>>) -> Option<Tenant<DB>> {
        let mut lingering = self.lingering();
        let suits =
            |tenant: &Tenant<DB>| tenant.reuse.as_ref() == reuse && tenant.since.elapsed() < TENURE;
        if let Some(index) = lingering.sessions.iter().rposition(suits) {
            return Some(lingering.sessions.swap_remove(index));
        }
        // The caller turns to the pool, which may have nothing else to give.
        let unsuited = lingering.sessions.pop();
        drop(lingering);
        if let Some(tenant) = unsuited {
            give_back(tenant.session, None);
        }
        None
    }

    fn linger(self: &Arc<Self>, tenant: Tenant<DB>) {
        let mut lingering = self.lingering();
        lingering.sessions.push(tenant);
        let scheduled = std::mem::replace(&mut lingering.sweep_scheduled, true);
        drop(lingering);
        if !scheduled {
            let sweep = Sweep(Arc::clone(self));
            in_background(async move {
                tokio::time::sleep(LINGER).await;
                drop(sweep);
            });
        }
    }
}

/// Gives back the lingering connections when dropped, which a runtime's shutdown also does.
struct Sweep<DB: Backend>(Arc<Leases<DB>>);

impl<DB: Backend> Drop for Sweep<DB> {
    fn drop(&mut self) {
        let mut lingering = self.0.lingering();
        lingering.sweep_scheduled = false;
        let sessions = std::mem::take(&mut lingering.sessions);
        drop(lingering);
        for tenant in sessions {
            give_back(tenant.session, None);
        }
    }
}

/// The use of a session for one transaction. Dropping it rolls back what was not committed.
pub(crate) struct Lease<DB: Backend> {
    /// Taken only by `drop`.
    held: Option<(Tenant<DB>, OwnedSemaphorePermit)>,
    leases: Arc<Leases<DB>>,
    between_statements: bool,
}

impl<DB: Backend> Lease<DB> {
    /// Says that no query's future was dropped, so that the connection is worth keeping.
    pub(crate) fn ends_between_statements(&mut self) {
        self.between_statements = true;
    }
}

impl<DB: Backend> Deref for Lease<DB> {
    type Target = Session<DB>;

    fn deref(&self) -> &Session<DB> {
        &self
            .held
            .as_ref()
            .expect("the lease is held until dropped")
            .0
            .session
    }
}

impl<DB: Backend> DerefMut for Lease<DB> {
    fn deref_mut(&mut self) -> &mut Session<DB> {
        &mut self
            .held
            .as_mut()
            .expect("the lease is held until dropped")
            .0
            .session
    }
}

impl<DB: Backend> Drop for Lease<DB> {
    fn drop(&mut self) {
        let Some((tenant, turn)) = self.held.take() else {
            return;
        };
        let clean = tenant.session.is_reusable();
        if clean
            && tenant.reuse.is_some()
            && tenant.since.elapsed() < TENURE
            && !self.leases.pool.is_closed()
        {
            self.leases.linger(tenant);
        } else if clean || self.between_statements || DB::SURVIVES_CANCELLATION {
            give_back(tenant.session, Some(turn));
        } else {
            // A reply may be half read. Dropping the session closes its connection.
            drop(tenant);
        }
    }
}

fn give_back<DB: Backend>(session: Session<DB>, turn: Option<OwnedSemaphorePermit>) {
    in_background(async move {
        if let Ok(Err(error)) = tokio::time::timeout(CLEAN_UP, session.end()).await {
            tracing::debug!(%error, "closed a connection that could not be rolled back");
        }
        drop(turn);
    });
}

/// Spawns clean-up from a destructor. With no runtime left, dropping it has to be enough.
pub(crate) fn in_background(task: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(task);
    }
}

/// A limited time in which to try again after other transactions got in the way.
pub(crate) struct Patience {
    limit: Duration,
    started: Instant,
    pause: Duration,
}

impl Patience {
    pub(crate) fn new(limit: Duration) -> Self {
        Self {
            limit,
            started: Instant::now(),
            pause: Duration::from_millis(1),
        }
    }

    pub(crate) fn left(&self) -> Duration {
        self.limit.saturating_sub(self.started.elapsed())
    }

    /// Pauses before the next try, or hands back an error that another try would not help.
    pub(crate) async fn outlast(&mut self, error: Error) -> Result<(), Error> {
        const LONGEST_PAUSE: Duration = Duration::from_millis(50);
        if error.kind() != ErrorKind::Busy || self.left().is_zero() {
            return Err(error);
        }
        tokio::time::sleep(self.pause.mul_f64(fastrand::f64())).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }
}
