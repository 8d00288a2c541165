//! The runner's calls to the broker and the store. Each ends in an [`Event`].

use std::time::Duration;

use futures_util::future::OptionFuture;
use idem_runtime::Backend;
use idem_runtime::dead_letters::Due;
use tokio::time::{Instant, sleep, sleep_until};

use super::database;
use super::intake::Arrival;
use super::job::Postponement;
use super::ledger::{Entries, Ledger};
use crate::backoff::Backoff;
use crate::source::{CALL_LIMIT, within};
use crate::{Delivery, Source, SourceError};

/// The least time between acks while they are small and work is waiting.
const ACK_SPACING: Duration = Duration::from_millis(5);
/// The same for the runner's own writes to the store.
const WRITE_SPACING: Duration = Duration::from_millis(10);
const EXPIRY_INTERVAL: Duration = Duration::from_mins(10);

pub(super) enum Event<R> {
    StopRequested,
    GraceOver,
    Tick,
    Received(Result<Vec<Delivery<R>>, SourceError>),
    TakenIn(Vec<Arrival<R>>),
    Acked(Result<(), SourceError>),
    KeepAliveDue,
    KeptAlive(Result<(), SourceError>),
    Lag(Result<Option<u64>, SourceError>),
    DatabaseBack,
    Polled(Vec<Due>),
    /// With whether the database answers.
    PollFailed(Result<bool, idem_runtime::Error>),
    /// With whether the write committed.
    Written(Vec<Postponement<R>>, bool),
    LeaseDue,
}

pub(super) async fn receive<S: Source>(
    source: &S,
    limit: usize,
    failures: u32,
) -> Event<S::Receipt> {
    if failures > 0 {
        sleep(Backoff::OUTAGE.after(failures)).await;
    }
    Event::Received(source.receive(limit).await)
}

pub(super) async fn ack<S: Source>(
    source: &S,
    receipts: Vec<S::Receipt>,
    is_spaced: bool,
) -> Event<S::Receipt> {
    let ack = within(CALL_LIMIT, source.ack(receipts));
    Event::Acked(spaced(ack, is_spaced.then_some(ACK_SPACING)).await)
}

pub(super) async fn keep_alive<S: Source>(
    source: &S,
    receipts: Vec<S::Receipt>,
) -> Event<S::Receipt> {
    Event::KeptAlive(within(CALL_LIMIT, source.keep_alive(receipts)).await)
}

pub(super) async fn lag<S: Source>(source: &S, wait: Duration) -> Event<S::Receipt> {
    sleep(wait).await;
    Event::Lag(within(CALL_LIMIT, source.lag()).await)
}

pub(super) async fn write<DB: Backend, R>(
    ledger: &Ledger<DB>,
    entries: Entries<R>,
    is_spaced: bool,
) -> Event<R> {
    let (postponed, committed) =
        spaced(ledger.write(entries), is_spaced.then_some(WRITE_SPACING)).await;
    Event::Written(postponed, committed)
}

pub(super) async fn poll<DB: Backend, R>(ledger: &Ledger<DB>, time: Option<Instant>) -> Event<R> {
    OptionFuture::from(time.map(sleep_until)).await;
    match ledger.take_due().await {
        Some(due) => Event::Polled(due),
        None => Event::PollFailed(database::examine(&ledger.store).await),
    }
}

pub(super) async fn await_database<DB: Backend, R>(ledger: &Ledger<DB>) -> Event<R> {
    tracing::warn!("the database is unavailable; pausing");
    database::recovery(ledger.store.pool()).await;
    Event::DatabaseBack
}

/// It has nothing to report, and never ends.
pub(super) async fn expire<DB: Backend, R>(
    ledger: &Ledger<DB>,
    retention: Option<Duration>,
) -> Event<R> {
    loop {
        ledger.expire(retention).await;
        sleep(EXPIRY_INTERVAL).await;
    }
}

/// Takes at least `spacing`, so that the next call has more to do.
async fn spaced<T>(call: impl Future<Output = T>, spacing: Option<Duration>) -> T {
    tokio::join!(call, OptionFuture::from(spacing.map(sleep))).0
}
