//! Finding out whether a pool has a `before_acquire` hook that sets something, which sqlx does not say.

use std::time::Duration;

use sqlx::{ConnectOptions, Connection as _, Pool};
use tokio::time::timeout;

use super::{Backend, Database, Sql};
use crate::Result;

/// How long a pooler may take to spare two server connections.
const POOLER_WAIT: Duration = Duration::from_secs(2);

/// Tries it on a pool of one with the same options, in the caller's task. In doubt, it has.
pub(crate) async fn sends_statements_on_acquire<DB: Backend>(db: &Database<DB>) -> bool {
    let options = db
        .pool
        .options()
        .clone()
        .max_connections(1)
        .min_connections(0);
    let options = options
        .idle_timeout(None)
        .max_lifetime(None)
        .after_release(|_, _| Box::pin(async { Ok(true) }));
    let trial = options.connect_lazy_with((*db.pool.connect_options()).clone());
    let tried = if db.keeps_statements() {
        timeout(db.patience(), try_twice(&trial)).await
    } else {
        timeout(POOLER_WAIT, watch_from_outside(&trial)).await
    };
    !matches!(tried, Ok(Ok(false)))
}

/// Twice, because a server counts some work of its own.
async fn try_twice<DB: Backend>(trial: &Pool<DB>) -> Result<bool> {
    let (mut connection, mut sends) = (trial.acquire().await?, true);
    for _ in 0..2 {
        let meter = DB::start_meter(&mut connection).await?;
        connection.return_to_pool().await;
        connection = trial.acquire().await?;
        sends &= DB::ran_statements(&mut connection, meter).await?;
    }
    connection.detach().close().await?;
    Ok(sends)
}

/// A pooler shares PostgreSQL's sessions, except within a transaction. There nothing counts
/// statements, but another connection can see which was the last.
async fn watch_from_outside<DB: Backend>(trial: &Pool<DB>) -> Result<bool> {
    let mut connection = trial.acquire().await?;
    let begin = Sql::new("BEGIN; SELECT pg_backend_pid() AS idem_trial");
    let process: i64 = begin
        .run::<DB>(&mut connection, None)
        .await?
        .row()?
        .get(0)?;
    connection.return_to_pool().await;
    let mut connection = trial.acquire().await?.detach();

    let mut watcher = trial.connect_options().connect().await?;
    let untouched = format!(
        "SELECT 1 FROM pg_stat_activity WHERE pid = {process} AND state = 'idle in transaction' \
         AND query LIKE '%AS idem_trial'"
    );
    let found = Sql::new(untouched).run::<DB>(&mut watcher, None).await?;
    Sql::new("ROLLBACK")
        .run::<DB>(&mut connection, None)
        .await?;
    watcher.close().await?;
    connection.close().await?;
    Ok(found.rows.is_empty())
}
