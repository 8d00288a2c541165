//! Puts a limit on what a silent connection or a vanished client can hold up.
//!
//! It connects past the pool, which may be full, and only while a transaction is unusually long,
//! a guard has timed out, or a cancelled statement is still running.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::{ConnectOptions, Connection as _, Pool};
use tokio::time::{sleep, timeout};

use super::background::on_own_thread;
use super::{Activity, Backend, sessions};
use crate::{Error, Result};

const ROUND: Duration = Duration::from_secs(10);
/// After this many rounds, a reply that the server knows nothing of will not come.
const UNKNOWN_FOR: u32 = 2;
/// The same while the server cannot be reached at all.
const UNREACHABLE_FOR: u32 = 6;

pub(super) struct Watchdog<DB: Backend> {
    pool: Pool<DB>,
    watched: Mutex<Watched>,
    /// Keeps a storm of cancellations to one extra connection.
    ending: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Watched {
    open: HashMap<u32, Arc<Activity>>,
    /// Whether a lock was not to be had since the last round. Its holder may have vanished.
    suspicious: bool,
    patrolling: bool,
}

impl<DB: Backend> Watchdog<DB> {
    pub(super) fn new(pool: Pool<DB>) -> Arc<Self> {
        let (watched, ending) = Default::default();
        Arc::new(Self {
            pool,
            watched,
            ending,
        })
    }

    pub(super) fn watch(self: &Arc<Self>, activity: &Arc<Activity>) {
        self.update(|watched| drop(watched.open.insert(activity.token, Arc::clone(activity))));
    }

    pub(super) fn forget(&self, activity: &Activity) {
        self.watched.lock().open.remove(&activity.token);
    }

    pub(super) fn suspect(self: &Arc<Self>) {
        self.update(|watched| watched.suspicious = true);
    }

    fn update(self: &Arc<Self>, change: impl FnOnce(&mut Watched)) {
        // SQLite has no server, and the system frees the locks of a process that ends.
        if DB::ONE_WRITER {
            return;
        }
        let mut watched = self.watched.lock();
        change(&mut watched);
        if !mem::replace(&mut watched.patrolling, true) {
            on_own_thread(Self::patrol(Arc::downgrade(self)));
        }
    }

    /// Weak, so that a store which is dropped lets go of its pool at once.
    async fn patrol(watchdog: std::sync::Weak<Self>) {
        let mut vouching: Option<DB::Connection> = None;
        for round in 0.. {
            sleep(ROUND).await;
            let Some(this) = watchdog.upgrade() else {
                break;
            };
            let Some((long, suspicious)) = this.count_round() else {
                break;
            };
            let mut next = None;
            if suspicious || !long.is_empty() {
                let Some(inspected) = this.inspect_or_give_up(&long, round).await else {
                    continue;
                };
                next = inspected;
            }
            close::<DB>(mem::replace(&mut vouching, next)).await;
        }
        close::<DB>(vouching).await;
    }

    /// The transactions that have been open for a whole round, or `None` to end the patrol.
    fn count_round(&self) -> Option<(Vec<Long>, bool)> {
        let mut watched = self.watched.lock();
        let suspicious = mem::take(&mut watched.suspicious);
        watched.patrolling = suspicious || !watched.open.is_empty();
        let long = watched.open.values().filter_map(|activity| {
            let (age, silence) = activity.count_round();
            (age > 0).then(|| Long {
                activity: Arc::clone(activity),
                silence,
            })
        });
        watched.patrolling.then(|| (long.collect(), suspicious))
    }

    async fn inspect_or_give_up(
        &self,
        long: &[Long],
        round: u32,
    ) -> Option<Option<DB::Connection>> {
        let error = match within_a_round(self.inspect(long, round)).await {
            Ok(vouching) => return Some(vouching),
            Err(error) => error,
        };
        tracing::warn!(%error, "could not ask the database about transactions that are taking long");
        // A server that refuses one more connection may well be working on the others.
        if !error.is_from_server() {
            let hopeless = long.iter().filter(|long| long.silence >= UNREACHABLE_FOR);
            hopeless.for_each(|long| long.activity.give_up());
        }
        None
    }

    /// Ends abandoned sessions, fails calls whose session is gone, and vouches for the others.
    /// Returns the connection that holds the vouchers.
    async fn inspect(&self, long: &[Long], round: u32) -> Result<Option<DB::Connection>> {
        let mut connection = self.connect().await?;
        let mut alive = Vec::new();
        for Long { activity, silence } in long {
            if *silence > 0 {
                match sessions::find::<DB>(&mut connection, activity.token).await? {
                    // Each side awaits the other.
                    Some(session) if session.awaits_client => continue,
                    None if *silence >= UNKNOWN_FOR => activity.give_up(),
                    _ => {}
                }
            }
            alive.push(activity.token);
        }
        if !alive.is_empty() {
            sessions::vouch::<DB>(&mut connection, &alive, round).await?;
        }
        for session in sessions::abandoned::<DB>(&mut connection).await? {
            // It may have ended meanwhile, or be another role's.
            if sessions::end::<DB>(&mut connection, session).await.is_ok() {
                tracing::warn!(session, "ended a transaction whose client had vanished");
            }
        }
        if alive.is_empty() {
            return Ok(connection.close().await.map(|()| None)?);
        }
        Ok(Some(connection))
    }

    /// Tells the server to end a transaction's session, which closing its connection would not do
    /// while a statement runs. True if the session was still there.
    pub(super) async fn end_session(&self, token: u32) -> bool {
        let _one_at_a_time = self.ending.lock().await;
        let ended = within_a_round(async {
            let mut connection = self.connect().await?;
            let found = sessions::find::<DB>(&mut connection, token).await?;
            if let Some(session) = found.as_ref().filter(|session| !session.awaits_standby) {
                sessions::end::<DB>(&mut connection, session.id).await?;
            }
            connection.close().await?;
            Ok(found.is_some())
        });
        ended.await.unwrap_or_else(|error| {
            tracing::debug!(%error, "could not end the session of a cancelled call");
            false
        })
    }

    async fn connect(&self) -> Result<DB::Connection> {
        Ok(self.pool.connect_options().connect().await?)
    }
}

struct Long {
    activity: Arc<Activity>,
    /// For how many whole rounds it has awaited one reply.
    silence: u32,
}

async fn within_a_round<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let timed_out = |_| Error::from(sqlx::Error::Io(std::io::ErrorKind::TimedOut.into()));
    timeout(ROUND, work).await.map_err(timed_out)?
}

async fn close<DB: Backend>(connection: Option<DB::Connection>) {
    if let Some(connection) = connection {
        let _ = timeout(ROUND, connection.close()).await;
    }
}
