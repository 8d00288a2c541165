//! Waiting for conditions, with a limit that only a real hang reaches.

use std::time::Duration;

/// How long a test waits for anything, however loaded the machine.
pub const PATIENCE: Duration = Duration::from_mins(1);

/// Awaits `future`, and panics naming `what` if it hangs.
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future)
        .await
        .unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// Polls until `condition` holds, and panics naming `what` if it never does.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    within(what, async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}
