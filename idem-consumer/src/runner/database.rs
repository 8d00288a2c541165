//! Whether a failure was the database's.
//!
//! An error cannot be trusted to say so: a handler may have wrapped it beyond recognition, and an
//! outage can also look like a missed deadline. So the runner asks the database.

use std::time::Duration;

use idem_runtime::sqlx::{ConnectOptions, Connection, Pool};
use idem_runtime::{Backend, ErrorKind, Store, sqlx};
use tokio::time::{sleep, timeout};

use crate::backoff::Backoff;

const POOL_LIMIT: Duration = Duration::from_millis(250);
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const TABLES_LIMIT: Duration = Duration::from_secs(2);

/// Whether the database answers.
///
/// # Errors
///
/// If it does, and one of idem's tables is gone.
pub(super) async fn examine<DB: Backend>(store: &Store<DB>) -> Result<bool, idem_runtime::Error> {
    if !answers(store.pool()).await {
        return Ok(false);
    }
    check_tables(store).await.map(|()| true)
}

/// Fails only if a table is known to be missing.
pub(super) async fn check_tables<DB: Backend>(
    store: &Store<DB>,
) -> Result<(), idem_runtime::Error> {
    match timeout(TABLES_LIMIT, store.check_consumer_tables()).await {
        Ok(Err(error)) if error.kind() == ErrorKind::Schema => Err(error),
        _ => Ok(()),
    }
}

async fn answers<DB: Backend>(pool: &Pool<DB>) -> bool {
    let pooled = async { pool.acquire().await?.ping().await };
    // The pool is slow both when it is busy and when it is retrying a dead server.
    let direct = async { pool.connect_options().connect().await?.close().await };
    let succeeded = |result| matches!(result, Ok(Ok::<(), sqlx::Error>(())));
    !pool.is_closed()
        && (succeeded(timeout(POOL_LIMIT, pooled).await)
            || succeeded(timeout(CONNECT_LIMIT, direct).await))
}

/// Waits until the database answers, or its pool is closed.
pub(super) async fn recovery<DB: Backend>(pool: &Pool<DB>) {
    for tries in 1.. {
        sleep(Backoff::OUTAGE.after(tries)).await;
        if pool.is_closed() || answers(pool).await {
            return;
        }
        tracing::warn!(tries, "the database is still unavailable");
    }
}
