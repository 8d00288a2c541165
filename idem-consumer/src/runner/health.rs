//! Whether a failure was the database's.
//!
//! An error cannot be trusted to say so: a handler may have wrapped it beyond recognition, and an
//! outage can also look like a missed deadline. So the runner asks the database.

use std::time::Duration;

use idem_runtime::sqlx::{ConnectOptions, Connection, Pool};
use idem_runtime::{Backend, sqlx};
use tokio::time::{sleep, timeout};

use crate::policy::Backoff;

const POOL_LIMIT: Duration = Duration::from_millis(250);
const CONNECT_LIMIT: Duration = Duration::from_secs(10);

pub(super) async fn answers<DB: Backend>(pool: &Pool<DB>) -> bool {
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
