//! The loop that receives, dispatches and acks, the same for every broker.
//!
//! The loop owns all state and never waits for one thing alone. Handlers run as tasks
//! ([`worker`]), and calls to the broker and the store run as errands that report an [`Event`].

mod health;
mod held;
mod schedule;
mod telemetry;
mod worker;

use std::future::Future;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use idem_runtime::dead_letters::DeadLetter;
use idem_runtime::{Backend, Store};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::Instrument;

use self::held::Held;
use self::schedule::Schedule;
pub(crate) use self::worker::{Handler, decode};
use self::worker::{Job, Next, Origin, Shared};
use crate::error::describe;
use crate::policy::Backoff;
use crate::settings::Settings;
use crate::source::{CALL_LIMIT, within};
use crate::{Delivery, Error, Message, Source, SourceError};

/// How often an idle consumer looks for dead letters that are marked for another run.
const MARKED_POLL: Duration = Duration::from_secs(1);
const MARKED_PAGE: u32 = 32;
/// How long other instances leave a marked dead letter to the one that took it.
const MARKED_LEASE: Duration = Duration::from_mins(5);
/// The least time between acks while they are small and work is waiting.
const ACK_SPACING: Duration = Duration::from_millis(5);

pub(crate) async fn run<DB: Backend, S: Source>(
    store: Store<DB>,
    mut source: S,
    settings: Settings,
    handler: Box<Handler<DB>>,
    stop: BoxFuture<'static, ()>,
) -> Result<(), Error> {
    let span = tracing::info_span!("consumer", name = settings.name);
    source.set_prefetch(settings.prefetch());
    let shared = Arc::new(Shared {
        store,
        source,
        settings,
        handler,
    });
    // In `main`, the caller is not on one of Tokio's workers, and every message would wake two
    // threads. The set aborts the task if this future is dropped.
    let mut task = JoinSet::new();
    task.spawn(run_and_close(shared, stop).instrument(span));
    task.join_all().await.remove(0)
}

async fn run_and_close<DB: Backend, S: Source>(
    shared: Arc<Shared<DB, S>>,
    stop: BoxFuture<'static, ()>,
) -> Result<(), Error> {
    let (result, unfinished) = Runner::new(&shared).run(stop).await;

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

enum Event<R> {
    StopRequested,
    GraceOver,
    Received(Result<Vec<Delivery<R>>, SourceError>),
    Acked(Result<(), SourceError>),
    KeepAliveDue,
    KeptAlive(Result<(), SourceError>),
    DatabaseBack,
    Marked(Result<Vec<DeadLetter>, idem_runtime::Error>),
}

/// The errands under way, of the kinds that start on demand.
#[derive(Default)]
struct UnderWay {
    receive: bool,
    /// How many deliveries are being acked.
    acks: usize,
    marked_poll: bool,
    recovery: bool,
}

type Worked<R> = Vec<(Job<R>, Next)>;

struct Runner<'a, DB: Backend, S: Source> {
    shared: &'a Arc<Shared<DB, S>>,
    held: Held<S::Receipt>,
    schedule: Schedule<Job<S::Receipt>>,
    to_ack: Vec<S::Receipt>,
    workers: JoinSet<Worked<S::Receipt>>,
    errands: FuturesUnordered<BoxFuture<'a, Event<S::Receipt>>>,
    under_way: UnderWay,
    failed_receives: u32,
    next_marked_poll: Instant,
    /// What to return, once the runner is stopping.
    result: Option<Result<(), Error>>,
}

impl<'a, DB: Backend, S: Source> Runner<'a, DB, S> {
    fn new(shared: &'a Arc<Shared<DB, S>>) -> Self {
        Self {
            shared,
            held: Held::new(),
            schedule: Schedule::new(),
            to_ack: Vec::new(),
            workers: JoinSet::new(),
            errands: FuturesUnordered::new(),
            under_way: UnderWay::default(),
            failed_receives: 0,
            next_marked_poll: Instant::now(),
            result: None,
        }
    }

    /// Runs until stopped, and returns the deliveries that were not finished.
    async fn run(mut self, stop: BoxFuture<'static, ()>) -> (Result<(), Error>, Vec<S::Receipt>) {
        self.errand(stop.map(|()| Event::StopRequested));
        self.await_keep_alive();
        loop {
            self.ack();
            if self.result.is_none() {
                self.dispatch();
                self.receive();
                self.poll_marked();
            } else if self.workers.is_empty() && self.under_way.acks == 0 {
                return (self.result.unwrap_or(Ok(())), self.held.receipts());
            }

            let wake = self.schedule.next_wake();
            tokio::select! {
                Some(event) = self.errands.next() => self.on_event(event),
                Some(worked) = self.workers.join_next() => self.on_worked(worked),
                () = async { sleep_until(wake.unwrap_or_else(Instant::now)).await }, if wake.is_some() => {
                    self.schedule.wake(Instant::now());
                }
            }
        }
    }

    fn errand(&mut self, errand: impl Future<Output = Event<S::Receipt>> + Send + 'a) {
        self.errands.push(errand.boxed());
    }

    /// Gives ready jobs to idle workers, in equal shares.
    fn dispatch(&mut self) {
        let settings = &self.shared.settings;
        while !self.under_way.recovery && self.workers.len() < settings.concurrency {
            let idle = settings.concurrency - self.workers.len();
            let share = self
                .schedule
                .ready()
                .div_ceil(idle)
                .min(settings.batch_size());
            if share == 0 {
                return;
            }
            let jobs = self.take(share);
            if !jobs.is_empty() {
                let work = Arc::clone(self.shared).work(jobs);
                self.workers.spawn(work.in_current_span());
            }
        }
    }

    fn take(&mut self, most: usize) -> Vec<Job<S::Receipt>> {
        let mut jobs: Vec<Job<_>> = Vec::with_capacity(most);
        while jobs.len() < most
            && let Some(job) = self
                .schedule
                .pop_if(|next| jobs.first().is_none_or(|first| !first.alone && !next.alone))
        {
            match &job.origin {
                Origin::Broker(receipt) if self.shared.source.is_revoked(receipt) => {
                    self.forget(&job);
                }
                _ => jobs.push(job),
            }
        }
        jobs
    }

    fn receive(&mut self) {
        let prefetch = self.shared.settings.prefetch();
        let unacked = self.to_ack.len() + self.under_way.acks;
        let room = self.held.room(prefetch.saturating_sub(unacked));
        // While there is work to do, wait until a request is worth its round trip.
        let enough = if self.schedule.ready() == 0 {
            1
        } else {
            prefetch.div_ceil(4)
        };
        if self.under_way.receive || self.under_way.recovery || room < enough {
            return;
        }
        self.under_way.receive = true;
        let (source, failures) = (&self.shared.source, self.failed_receives);
        self.errand(async move {
            if failures > 0 {
                sleep(Backoff::OUTAGE.after(failures)).await;
            }
            Event::Received(source.receive(room).await)
        });
    }

    /// Acks all that finished since the last call returned, so that calls grow with the load.
    fn ack(&mut self) {
        if self.under_way.acks > 0 || self.to_ack.is_empty() {
            return;
        }
        self.under_way.acks = self.to_ack.len();
        let is_small = self.to_ack.len() < self.shared.settings.prefetch() / 8;
        let spacing = (is_small && self.schedule.ready() > 0).then(|| sleep(ACK_SPACING));
        let ack = self.shared.source.ack(mem::take(&mut self.to_ack));
        self.errand(async move {
            let acked = within(CALL_LIMIT, ack).await;
            OptionFuture::from(spacing).await;
            Event::Acked(acked)
        });
    }

    fn await_keep_alive(&mut self) {
        if let Some(interval) = self.shared.source.keep_alive_interval() {
            self.errand(sleep(interval).map(|()| Event::KeepAliveDue));
        }
    }

    fn poll_marked(&mut self) {
        if self.under_way.marked_poll || self.under_way.recovery || self.held.has_dead_letters() {
            return;
        }
        self.under_way.marked_poll = true;
        let (shared, time) = (self.shared, self.next_marked_poll);
        self.errand(async move {
            sleep_until(time).await;
            let table = shared.store.dead_letters();
            Event::Marked(
                table
                    .take_marked(&shared.settings.name, MARKED_PAGE, MARKED_LEASE)
                    .await,
            )
        });
    }

    fn on_event(&mut self, event: Event<S::Receipt>) {
        match event {
            Event::StopRequested => self.stop(Ok(())),
            Event::GraceOver => self.workers.abort_all(),
            Event::Received(received) => {
                self.under_way.receive = false;
                self.failed_receives = match received {
                    Ok(_) => 0,
                    Err(_) => self.failed_receives.saturating_add(1),
                };
                for delivery in self.checked("receive", received).unwrap_or_default() {
                    self.admit(delivery.message, Origin::Broker(delivery.receipt));
                }
            }
            Event::Acked(acked) => {
                self.under_way.acks = 0;
                self.checked("ack", acked);
            }
            Event::KeepAliveDue => {
                let call = self.shared.source.keep_alive(self.held.receipts());
                self.errand(within(CALL_LIMIT, call).map(Event::KeptAlive));
            }
            Event::KeptAlive(kept) => {
                self.checked("keep alive", kept);
                self.await_keep_alive();
            }
            Event::DatabaseBack if self.shared.store.pool().is_closed() => {
                self.stop(Err(Error::PoolClosed));
            }
            Event::DatabaseBack => {
                tracing::info!("the database is back; resuming");
                self.under_way.recovery = false;
            }
            Event::Marked(marked) => self.on_marked(marked),
        }
    }

    fn on_marked(&mut self, marked: Result<Vec<DeadLetter>, idem_runtime::Error>) {
        self.under_way.marked_poll = false;
        let marked = marked.unwrap_or_else(|error| {
            tracing::warn!(
                error = describe(&error),
                "cannot look for marked dead letters"
            );
            Vec::new()
        });
        if marked.is_empty() {
            self.next_marked_poll = Instant::now() + MARKED_POLL;
        }
        for dead in marked {
            self.admit(
                Message::from_letter(dead.letter),
                Origin::Parked(dead.summary.id),
            );
        }
    }

    fn on_worked(&mut self, worked: Result<Worked<S::Receipt>, JoinError>) {
        let worked = match worked {
            Ok(worked) => worked,
            Err(error) if error.is_cancelled() && self.result.is_some() => return,
            Err(error) => return self.stop(Err(Error::Worker(error))),
        };
        for (mut job, next) in worked {
            match next {
                Next::Finish => {
                    let receipt = self.forget(&job);
                    self.to_ack.extend(receipt);
                }
                Next::RetryIn(wait) => {
                    job.alone = true;
                    self.schedule.defer(job, Instant::now() + wait);
                }
                Next::AwaitDatabase => {
                    job.interruptions = 0;
                    self.schedule.defer(job, Instant::now());
                    self.pause();
                }
                Next::Halt(error) => self.stop(Err(error)),
            }
        }
    }

    fn admit(&mut self, message: Message, origin: Origin<S::Receipt>) {
        let job = self.held.admit(message, origin);
        self.schedule.push(job.message.key.clone(), job);
    }

    fn forget(&mut self, job: &Job<S::Receipt>) -> Option<S::Receipt> {
        if let Some(key) = &job.message.key {
            self.schedule.release(key);
        }
        self.held.remove(job)
    }

    /// Starts nothing more until the database answers.
    fn pause(&mut self) {
        if !mem::replace(&mut self.under_way.recovery, true) {
            tracing::warn!("the database is unavailable; pausing");
            let recovery = health::recovery(self.shared.store.pool());
            self.errand(recovery.map(|()| Event::DatabaseBack));
        }
    }

    /// Logs a broker's passing failure, and stops on a lasting one.
    fn checked<T>(&mut self, call: &str, result: Result<T, SourceError>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(error @ SourceError::Fatal(_)) => self.stop(Err(error.into())),
            Err(error) => tracing::warn!(
                call,
                error = describe(&error),
                "a call to the broker failed"
            ),
        }
        None
    }

    /// Begins to stop. The first error is the one returned.
    fn stop(&mut self, result: Result<(), Error>) {
        if self.result.is_none() {
            self.errand(sleep(self.shared.settings.grace).map(|()| Event::GraceOver));
        }
        if !matches!(self.result, Some(Err(_))) {
            self.result = Some(result);
        }
    }
}
