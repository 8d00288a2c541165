//! The event loop: it starts the errands and tasks that are due, and takes in their results.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use idem_runtime::Backend;
use idem_runtime::dead_letters::Due;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::Instrument;

use super::board::Board;
use super::errands::{self, Event};
use super::intake::{self, Arrival};
use super::job::{Done, Origin, Record, Task};
use super::ledger::{LEASE, PAGE};
use super::monitor::{Monitor, TICK};
use super::worker::Shared;
use crate::error::describe;
use crate::source::WATCHED_START;
use crate::{Delivery, Error, History, Message, Source, SourceError};

/// How often an idle consumer looks for stored messages that are due.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The errands under way, of the kinds that start on demand.
#[derive(Default)]
#[allow(clippy::struct_excessive_bools, reason = "they are independent")]
struct UnderWay {
    receive: bool,
    intake: bool,
    /// How many deliveries are being acked.
    acks: usize,
    poll: bool,
    write: bool,
    recovery: bool,
}

struct Stopping {
    result: Result<(), Error>,
    grace_is_over: bool,
}

pub(super) struct Runner<'a, DB: Backend, S: Source> {
    shared: &'a Arc<Shared<DB, S>>,
    board: Board<S::Receipt>,
    monitor: Monitor,
    /// Messages in the order of their arrival, behind one that has yet to get its crash mark.
    arrivals: Vec<Arrival<S::Receipt>>,
    workers: JoinSet<Done<S::Receipt>>,
    errands: FuturesUnordered<BoxFuture<'a, Event<S::Receipt>>>,
    under_way: UnderWay,
    holder: i64,
    first_delivery: Option<Instant>,
    failed_receives: u32,
    /// `None` until the first poll has answered. What is stored is older than what the broker has.
    next_poll: Option<Instant>,
    stopping: Option<Stopping>,
}

impl<'a, DB: Backend, S: Source> Runner<'a, DB, S> {
    pub fn new(shared: &'a Arc<Shared<DB, S>>, monitor: Monitor) -> Self {
        Self {
            shared,
            board: Board::new(shared.settings.clone()),
            monitor,
            arrivals: Vec::new(),
            workers: JoinSet::new(),
            errands: FuturesUnordered::new(),
            under_way: UnderWay::default(),
            holder: uuid::Uuid::new_v4().as_u64_pair().0.cast_signed(),
            first_delivery: None,
            failed_receives: 0,
            next_poll: None,
            stopping: None,
        }
    }

    /// Runs until stopped, and returns the deliveries that were not finished.
    pub async fn run(
        mut self,
        stop: BoxFuture<'static, ()>,
    ) -> (Result<(), Error>, Vec<S::Receipt>) {
        self.errand(stop.map(|()| Event::StopRequested));
        self.after(TICK, Event::Tick);
        self.after(LEASE / 3, Event::LeaseDue);
        self.await_keep_alive();
        let Shared {
            source,
            ledger,
            settings,
            ..
        } = &**self.shared;
        self.errand(errands::lag(source, Duration::ZERO));
        self.errand(errands::expire(ledger, settings.dead_letter_retention));
        loop {
            let now = Instant::now();
            self.start_what_is_due(now);
            self.monitor
                .observe(&self.board, self.stopping.is_some(), now);
            let UnderWay {
                acks,
                write,
                intake,
                ..
            } = self.under_way;
            let is_quiet = self.workers.is_empty() && acks == 0 && !write && !intake;
            if let Some(Stopping { result, .. }) = self.stopping.take_if(|_| is_quiet) {
                return (result, self.give_back().await);
            }

            let wake = self
                .board
                .next_wake(now)
                .filter(|_| self.stopping.is_none());
            tokio::select! {
                Some(event) = self.errands.next() => self.on_event(event),
                Some(done) = self.workers.join_next() => self.on_done(done),
                Some(()) = OptionFuture::from(wake.map(sleep_until)) => {}
            }
        }
    }

    fn start_what_is_due(&mut self, now: Instant) {
        let source = &self.shared.source;
        match &self.stopping {
            None => {
                self.take_in(now);
                while let Some(task) = self
                    .board
                    .next_task(now, |receipt| source.is_revoked(receipt))
                {
                    self.spawn(task);
                }
                self.receive();
                self.poll();
                self.await_database();
            }
            Some(Stopping {
                result: Ok(()),
                grace_is_over: false,
            }) => {
                while let Some(task) = self.board.next_parking(now) {
                    self.spawn(task);
                }
            }
            Some(_) => {}
        }
        self.write();
        self.ack();
    }

    async fn give_back(mut self) -> Vec<S::Receipt> {
        // An errand that is no longer polled must not keep a connection, or a place in line for one.
        self.errands.clear();
        self.board.lease(Duration::ZERO);
        self.board.clear_marks();
        if !self.board.database_is_down {
            self.shared
                .ledger
                .write(mem::take(&mut self.board.to_write))
                .await;
        }
        self.board.held.receipts()
    }

    fn spawn(&mut self, task: Task<S::Receipt>) {
        let work = Arc::clone(self.shared).work(task);
        self.workers.spawn(work.in_current_span());
    }

    fn errand(&mut self, errand: impl Future<Output = Event<S::Receipt>> + Send + 'a) {
        self.errands.push(errand.boxed());
    }

    fn after(&mut self, wait: Duration, event: Event<S::Receipt>) {
        self.errand(sleep(wait).map(|()| event));
    }

    fn receive(&mut self) {
        let room = self
            .board
            .room(self.board.to_ack.len() + self.under_way.acks);
        // While there is work to do, wait until a request is worth its round trip.
        let enough = if self.board.has_ready_jobs() {
            self.shared.settings.prefetch().div_ceil(4)
        } else {
            1
        };
        let may_start =
            !self.under_way.receive && !self.board.database_is_down && self.next_poll.is_some();
        if !may_start || room < enough {
            return;
        }
        self.under_way.receive = true;
        self.errand(errands::receive(
            &self.shared.source,
            room,
            self.failed_receives,
        ));
    }

    fn take_in(&mut self, now: Instant) {
        if self.under_way.intake {
            return;
        }
        let arrivals = mem::take(&mut self.arrivals);
        if arrivals
            .iter()
            .all(|arrival| arrival.history == History::First)
        {
            return self.schedule(arrivals, now);
        }
        self.under_way.intake = true;
        self.errand(
            intake::process(&self.shared.ledger, self.holder, arrivals).map(Event::TakenIn),
        );
    }

    fn schedule(&mut self, arrivals: Vec<Arrival<S::Receipt>>, now: Instant) {
        for Arrival { mut job, copy, .. } in arrivals {
            if let Some(id) = copy {
                self.board.adopt(&mut job, id);
            }
            self.board.schedule(job, now);
        }
    }

    /// Acks all that finished since the last call returned, so that calls grow with the load.
    fn ack(&mut self) {
        if self.under_way.acks > 0 || self.board.to_ack.is_empty() {
            return;
        }
        let receipts = mem::take(&mut self.board.to_ack);
        self.under_way.acks = receipts.len();
        let is_small = receipts.len() < self.shared.settings.prefetch() / 8;
        let is_spaced = is_small && self.board.has_ready_jobs();
        self.errand(errands::ack(&self.shared.source, receipts, is_spaced));
    }

    fn write(&mut self) {
        if self.under_way.write || self.board.database_is_down || self.board.to_write.is_empty() {
            return;
        }
        self.under_way.write = true;
        let entries = mem::take(&mut self.board.to_write);
        self.errand(errands::write(
            &self.shared.ledger,
            entries,
            self.board.has_ready_jobs(),
        ));
    }

    fn poll(&mut self) {
        let has_enough =
            self.board.held.stored().len() >= PAGE as usize || self.board.held.room() == 0;
        if self.under_way.poll || self.board.database_is_down || has_enough {
            return;
        }
        self.under_way.poll = true;
        self.errand(errands::poll(&self.shared.ledger, self.next_poll));
    }

    fn await_database(&mut self) {
        if self.board.database_is_down && !mem::replace(&mut self.under_way.recovery, true) {
            self.errand(errands::await_database(&self.shared.ledger));
        }
    }

    fn await_keep_alive(&mut self) {
        if let Some(interval) = self.shared.source.keep_alive_interval() {
            self.after(interval, Event::KeepAliveDue);
        }
    }

    fn on_event(&mut self, event: Event<S::Receipt>) {
        let now = Instant::now();
        match event {
            Event::StopRequested => self.stop(Ok(())),
            Event::GraceOver => {
                self.workers.abort_all();
                if let Some(stopping) = &mut self.stopping {
                    stopping.grace_is_over = true;
                }
            }
            Event::Tick => {
                self.monitor.set_gauges();
                self.after(TICK, Event::Tick);
            }
            Event::Received(received) => self.on_received(received, now),
            Event::TakenIn(arrivals) => {
                self.under_way.intake = false;
                self.schedule(arrivals, now);
            }
            Event::Acked(acked) => {
                self.under_way.acks = 0;
                self.checked("ack", acked);
            }
            Event::KeepAliveDue => {
                self.errand(errands::keep_alive(
                    &self.shared.source,
                    self.board.held.receipts(),
                ));
            }
            Event::KeptAlive(kept) => {
                self.checked("keep alive", kept);
                self.await_keep_alive();
            }
            Event::Lag(lag) => {
                let wait = self.monitor.note_lag(&lag, now);
                self.errand(errands::lag(&self.shared.source, wait));
            }
            Event::DatabaseBack if self.shared.ledger.store.pool().is_closed() => {
                self.stop(Err(Error::PoolClosed));
            }
            Event::DatabaseBack => {
                tracing::info!("the database is back; resuming");
                (self.under_way.recovery, self.board.database_is_down) = (false, false);
            }
            Event::Polled(due) => self.on_polled(due, now),
            Event::PollFailed(answers) => {
                self.on_polled(Vec::new(), now);
                match answers {
                    Ok(answers) => self.monitor.database_is_away = !answers,
                    Err(error) => self.stop(Err(Error::Store(error))),
                }
            }
            Event::Written(postponed, committed) => {
                self.under_way.write = false;
                self.board.postponed(postponed, committed, now);
            }
            Event::LeaseDue => {
                if !self.board.database_is_down {
                    self.board.lease(LEASE);
                }
                self.after(LEASE / 3, Event::LeaseDue);
            }
        }
    }

    fn on_received(
        &mut self,
        received: Result<Vec<Delivery<S::Receipt>>, SourceError>,
        now: Instant,
    ) {
        self.under_way.receive = false;
        self.monitor.note_receive(received.is_ok(), now);
        self.failed_receives = if received.is_ok() {
            0
        } else {
            self.failed_receives.saturating_add(1)
        };
        self.board.unacked_limit = self.shared.source.unacked_limit();
        for Delivery { message, receipt } in self.checked("receive", received).unwrap_or_default() {
            let is_early = now < *self.first_delivery.get_or_insert(now) + WATCHED_START;
            let history = match self.shared.source.history(&receipt) {
                History::Unknown if !is_early => History::First,
                history => history,
            };
            self.admit(message, Origin::Broker(receipt), Record::default(), history);
        }
    }

    fn on_polled(&mut self, due: Vec<Due>, now: Instant) {
        (self.under_way.poll, self.monitor.database_is_away) = (false, false);
        self.next_poll = Some(match due.len() {
            0 => now + POLL_INTERVAL,
            few if few < PAGE as usize => now + POLL_INTERVAL / 10,
            _ => now,
        });
        for Due {
            dead, postponed, ..
        } in due
        {
            let id = dead.summary.id;
            // Its lease can run out while it is held, if the database is away.
            if !self.board.held.stored().contains(&id) {
                let origin = if postponed {
                    Origin::Postponed(id)
                } else {
                    Origin::Marked(id)
                };
                self.admit(
                    Message::from_letter(dead.letter),
                    origin,
                    Record::stored(dead.summary.attempts, !dead.summary.error.is_empty(), now),
                    History::Repeated,
                );
            }
        }
    }

    fn admit(
        &mut self,
        message: Message,
        origin: Origin<S::Receipt>,
        record: Record,
        history: History,
    ) {
        let key = self
            .shared
            .key_of(&message)
            .unwrap_or_else(|_| message.key.clone());
        let job = self.board.admit(message, key, origin, record);
        self.arrivals.push(Arrival {
            job,
            history,
            copy: None,
        });
    }

    fn on_done(&mut self, done: Result<Done<S::Receipt>, JoinError>) {
        let result = match done {
            Ok(done) => self.board.done(done, Instant::now()),
            Err(error) if error.is_cancelled() && self.stopping.is_some() => Ok(()),
            Err(error) => Err(Error::Worker(error)),
        };
        if result.is_err() {
            self.stop(result);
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
        match &mut self.stopping {
            None => {
                self.stopping = Some(Stopping {
                    result,
                    grace_is_over: false,
                });
                self.after(self.shared.settings.grace, Event::GraceOver);
            }
            Some(stopping) if stopping.result.is_ok() => stopping.result = result,
            Some(_) => {}
        }
    }
}
