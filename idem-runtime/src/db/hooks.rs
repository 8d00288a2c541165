//! Finding out whether a pool has a `before_acquire` hook that sets something, which sqlx does not say.

use sqlx::{Connection as _, Pool};

use super::Backend;
use crate::Result;

/// Tries it on a pool of one with the same options, in the caller's task. In doubt, it has.
pub(crate) async fn sends_statements_on_acquire<DB: Backend>(pool: &Pool<DB>) -> bool {
    let options = pool.options().clone().max_connections(1).min_connections(0);
    let options = options
        .idle_timeout(None)
        .max_lifetime(None)
        .after_release(|_, _| Box::pin(async { Ok(true) }));
    let trial = options.connect_lazy_with((*pool.connect_options()).clone());
    let tried = tokio::time::timeout(pool.options().get_acquire_timeout(), try_twice(&trial)).await;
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
