//! The loop that receives, dispatches and acks, the same for every broker.
//!
//! The loop never waits for one thing alone. The [`board`] decides what happens to each message.
//! Handlers run as tasks ([`worker`]), and calls to the broker and the store run as
//! [`errands`].

mod blame;
mod board;
mod breaker;
mod database;
pub(crate) mod dead_letter_sink;
mod errands;
mod events;
mod held;
mod intake;
mod job;
mod ledger;
mod monitor;
mod schedule;
#[cfg(test)]
mod simulation;
mod throttle;
mod worker;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use idem_runtime::{Backend, Store};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::Instrument;

use self::events::Runner;
use self::ledger::Ledger;
use self::monitor::Monitor;
use self::worker::Shared;
pub(crate) use self::worker::{Callbacks, Handler, OrderBy, decode};
use crate::error::describe;
use crate::settings::Settings;
use crate::source::{CALL_LIMIT, within};
use crate::{Error, Health, Source};

pub(crate) async fn run<DB: Backend, S: Source>(
    store: Store<DB>,
    mut source: S,
    settings: Settings,
    callbacks: Callbacks<DB>,
    health: Health,
    stop: BoxFuture<'static, ()>,
) -> Result<(), Error> {
    let monitor = Monitor::new(health, &settings);
    if let Some(mistake) = settings.mistake() {
        return Err(Error::Settings(mistake));
    }
    // A blank scope would fail every message, and every attempt to park one.
    store
        .dead_letters()
        .retries(&settings.name)
        .map_err(Error::Store)?;
    database::check_tables(&store).await.map_err(Error::Store)?;
    let span = tracing::info_span!("consumer", name = settings.name);
    source.set_prefetch(settings.prefetch());
    if callbacks.order_by.is_some() {
        source.set_ordered();
    }
    let shared = Arc::new(Shared {
        ledger: Ledger {
            store,
            consumer: settings.name.clone(),
        },
        source,
        settings,
        callbacks,
        last_commit: watch::Sender::default(),
    });
    // In `main`, the caller is not on one of Tokio's workers, and every message would wake two
    // threads. The set aborts the task if this future is dropped.
    let mut task = JoinSet::new();
    task.spawn(run_and_close(shared, monitor, stop).instrument(span));
    task.join_all().await.remove(0)
}

async fn run_and_close<DB: Backend, S: Source>(
    shared: Arc<Shared<DB, S>>,
    monitor: Monitor,
    stop: BoxFuture<'static, ()>,
) -> Result<(), Error> {
    let (result, unfinished) = Runner::new(&shared, monitor).run(stop).await;

    // The workers have ended, so this is the last reference.
    if let Some(Shared { source, .. }) = Arc::into_inner(shared)
        && let Err(error) = within(CALL_LIMIT, source.close(unfinished)).await
    {
        let error = describe(&error);
        tracing::warn!(
            error,
            "cannot close the source; some messages may come again"
        );
    }
    result
}
