//! The one loop for work that another transaction got in the way of.

use std::time::{Duration, Instant};

use crate::Result;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Repeats `work` while it is `Busy` or meets a stale connection, for up to `limit`. Each try is told how much time is left.
pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(
    limit: Duration,
    mut work: impl FnMut(Duration) -> F,
) -> Result<T> {
    let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
    loop {
        match work(limit.saturating_sub(started.elapsed())).await {
            Err(error) if error.is_passing() && started.elapsed() < limit => {}
            done => return done,
        }
        tokio::time::sleep(pause.mul_f64(fastrand::f64())).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
