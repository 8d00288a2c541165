//! Work that has to go on when no caller is waiting for it.

use std::sync::LazyLock;
use std::{future, thread};

use tokio::runtime::{Builder, Handle, RuntimeFlavor};

/// A thread of idem's own, which runs whatever the application's runtimes do.
static OWN: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build();
    let runtime = runtime.expect("a runtime for idem's thread");
    let handle = runtime.handle().clone();
    let run = move || runtime.block_on(future::pending::<()>());
    thread::Builder::new()
        .name("idem".to_owned())
        .spawn(run)
        .expect("a thread for idem");
    handle
});

pub(super) fn on_own_thread(task: impl Future<Output = ()> + Send + 'static) {
    OWN.spawn(task);
}

/// Spawns clean-up where it is sure to run. A single-threaded runtime runs only inside `block_on`.
pub(crate) fn in_background(task: impl Future<Output = ()> + Send + 'static) {
    match Handle::try_current() {
        Ok(runtime) if runtime.runtime_flavor() == RuntimeFlavor::MultiThread => {
            runtime.spawn(task);
        }
        _ => on_own_thread(task),
    }
}
