//! The operating system's request to stop.

/// Resolves when the process is asked to stop: Ctrl-C, or on Unix also `SIGTERM`.
///
/// Pass it to [`Consumer::until`](crate::Consumer::until). Once it has been polled, these signals no
/// longer end the process by themselves.
pub async fn termination() {
    #[cfg(unix)]
    let terminate = async {
        use tokio::signal::unix::{SignalKind, signal};
        signal(SignalKind::terminate()).ok()?.recv().await
    };
    #[cfg(not(unix))]
    let terminate = std::future::ready(None);

    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Some(()) = terminate => {}
        // With no handler installed the signals keep their default effect, which loses nothing.
        else => std::future::pending().await,
    }
}
