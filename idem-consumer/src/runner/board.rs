//! Where every held message is, and what happens to it next. It does no I/O and reads no clock.
//!
//! A receipt reaches [`Board::to_ack`] in one place, once the message's effect, its dead letter or
//! its copy in the store has committed.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use idem_runtime::dead_letters::Change;
use tokio::time::Instant;
use uuid::Uuid;

use super::blame::{Decision, Judge};
use super::held::Held;
use super::job::{Company, Done, Ended, Job, Origin, Postponement, Record, Start, Task};
use super::ledger::Entries;
use super::schedule::Schedule;
use crate::policy::Failure;
use crate::settings::Settings;
use crate::telemetry::{self, Role};
use crate::{Error, Message, Pause};

/// The most untried messages that one failed probe steps over, in search of the end of a run of poison.
const LONGEST_STRIDE: u32 = 32;

pub(super) struct Board<R> {
    pub held: Held<R>,
    pub to_ack: Vec<R>,
    pub to_write: Entries<R>,
    /// How many deliveries the broker lets the consumer hold.
    pub unacked_limit: Option<usize>,
    pub database_is_down: bool,
    pub last_finished: Option<Instant>,
    pub last_succeeded: Option<Instant>,
    settings: Settings,
    schedule: Schedule<Job<R>>,
    judge: Judge,
    to_park: VecDeque<Job<R>>,
    /// The crash marks that this process has placed and not cleared.
    marks: HashSet<i64>,
    arrivals: u64,
    tasks: usize,
    is_probing: bool,
    is_running_alone: bool,
}

impl<R: Clone> Board<R> {
    pub fn new(settings: Settings) -> Self {
        Self {
            held: Held::new(),
            to_ack: Vec::new(),
            to_write: Entries::default(),
            unacked_limit: None,
            database_is_down: false,
            last_finished: None,
            last_succeeded: None,
            judge: Judge::new(settings.clone()),
            settings,
            schedule: Schedule::new(),
            to_park: VecDeque::new(),
            marks: HashSet::new(),
            arrivals: 0,
            tasks: 0,
            is_probing: false,
            is_running_alone: false,
        }
    }

    pub fn pause(&self) -> Option<Pause> {
        let database = self.database_is_down.then_some(Pause::Database);
        database.or(self.judge.breaker.pause())
    }

    pub fn has_ready_jobs(&self) -> bool {
        self.schedule.fresh() > 0 && self.pause().is_none()
    }

    /// How many more deliveries to ask for. Those that a failure holds up leave room for others.
    pub fn room(&self, unacked: usize) -> usize {
        let allowed = self
            .settings
            .prefetch()
            .saturating_add(self.schedule.held_up());
        let room = allowed.saturating_sub(self.held.deliveries() + unacked);
        room.min(self.settings.prefetch())
            .min(self.held.room().saturating_sub(unacked))
    }

    /// Holds a message from now on. It runs once it is [scheduled](Self::schedule).
    pub fn admit(
        &mut self,
        message: Message,
        key: Option<Bytes>,
        origin: Origin<R>,
        record: Record,
    ) -> Job<R> {
        self.arrivals += 1;
        let job = Job {
            number: self.arrivals,
            message,
            key,
            origin,
            company: if record.last_failed.is_some() {
                Company::Apart
            } else {
                Company::Batch
            },
            record,
            mark: None,
            reason: String::new(),
            condemned: false,
        };
        self.held.add(&job);
        job
    }

    /// Acks a job that goes on from its copy in the store.
    pub fn adopt(&mut self, job: &mut Job<R>, id: Uuid) {
        self.ack(job);
        job.origin = Origin::Postponed(id);
        self.held.add(job);
    }

    pub fn schedule(&mut self, job: Job<R>, now: Instant) {
        if !job.is_suspect() {
            self.marks.extend(job.mark);
        }
        if job.key.is_none() && !job.is_untried() {
            self.schedule.defer(None, job, now);
        } else {
            self.schedule.push(job.key.clone(), job);
        }
    }

    /// When [`next_task`](Self::next_task) may have more, if nothing else happens first.
    pub fn next_wake(&self, now: Instant) -> Option<Instant> {
        let probe = self.judge.breaker.next_probe().filter(|&time| time > now);
        self.schedule.next_wake().into_iter().chain(probe).min()
    }

    /// A job to park, which is worth doing even while the consumer stops.
    pub fn next_parking(&mut self, now: Instant) -> Option<Task<R>> {
        self.idle_workers(now)?;
        let job = self.to_park.pop_front()?;
        self.tasks += 1;
        Some(Task::Park(job))
    }

    pub fn next_task(&mut self, now: Instant, is_revoked: impl Fn(&R) -> bool) -> Option<Task<R>> {
        self.schedule.wake(now);
        loop {
            if let Some(task) = self.next_parking(now) {
                return Some(task);
            }
            let mut jobs = self.take_ready(now)?;
            for job in std::mem::take(&mut jobs) {
                match &job.origin {
                    Origin::Broker(receipt) if is_revoked(receipt) => {
                        self.held.remove(&job);
                        self.let_go(&job);
                    }
                    _ if job.condemned => self.to_park.push_back(job),
                    _ => jobs.push(job),
                }
            }
            if let Some(first) = jobs.first() {
                self.tasks += 1;
                self.is_running_alone = first.is_suspect();
                let is_probe = self.judge.breaker.pause().is_some();
                self.is_probing |= is_probe;
                return Some(Task::Run(
                    jobs,
                    Start {
                        time: now,
                        tasks: self.tasks,
                        is_probe,
                    },
                ));
            }
        }
    }

    fn idle_workers(&self, now: Instant) -> Option<usize> {
        let idle = self.judge.throttle.workers(now).saturating_sub(self.tasks);
        (idle > 0 && !self.database_is_down && !self.is_running_alone).then_some(idle)
    }

    /// The next worker's share of the ready jobs, or one job as a probe.
    fn take_ready(&mut self, now: Instant) -> Option<Vec<Job<R>>> {
        let (idle, is_quiet) = (self.idle_workers(now)?, self.tasks == 0);
        let may_start = |job: &Job<R>| is_quiet || !job.is_suspect();
        if let Some(next_probe) = self.judge.breaker.next_probe() {
            let is_due = !self.is_probing && next_probe <= now;
            return Some(vec![
                self.schedule
                    .pop_probe_if(Job::is_untried, |job| is_due && may_start(job))?,
            ]);
        }
        let share = self
            .schedule
            .ready()
            .div_ceil(idle)
            .min(self.settings.batch_size());
        let mut jobs = vec![self.schedule.pop_if(may_start)?];
        while jobs.len() < share
            && jobs[0].company == Company::Batch
            && let Some(job) = self
                .schedule
                .pop_fresh_if(|job| job.company == Company::Batch)
        {
            jobs.push(job);
        }
        Some(jobs)
    }

    /// Takes back a task's jobs.
    ///
    /// # Errors
    ///
    /// If the consumer has to stop.
    pub fn done(&mut self, done: Done<R>, now: Instant) -> Result<(), Error> {
        let tasks = self.tasks;
        (self.tasks, self.is_running_alone) = (tasks - 1, false);
        let (mut jobs, mut start) = match done {
            Done::Ran(jobs, start) => (jobs, start),
            Done::Parked(job) => {
                telemetry::count(
                    telemetry::DEAD_LETTERS,
                    Role::Consumer(&self.settings.name),
                    1,
                );
                self.finish(&job, now);
                return Ok(());
            }
            Done::NotParked(mut job) => {
                // It is past pardon: another run could repeat a harm.
                job.record.at_fault = true;
                job.record.excused = job.record.excused.saturating_add(1);
                let wait = self.settings.backoff.after(job.record.excused);
                self.defer(job, now + wait);
                return Ok(());
            }
            Done::Fatal(error) => return Err(error),
        };
        self.is_probing &= !start.is_probe;
        start.tasks = start.tasks.max(tasks);
        // Successes first, since they show that the batch's failures are no outage.
        jobs.sort_by_key(|(_, ended)| !matches!(ended, Ended::Applied));
        let ended = jobs
            .into_iter()
            .map(|(job, ended)| self.ended(job, ended, start, now));
        ended.fold(Ok(()), Result::and)
    }

    fn ended(
        &mut self,
        mut job: Job<R>,
        ended: Ended,
        start: Start,
        now: Instant,
    ) -> Result<(), Error> {
        if !job.is_suspect() {
            self.clear_mark(job.mark.take());
        }
        job.company = Company::Apart;
        match ended {
            Ended::Applied | Ended::Skipped => {
                if matches!(ended, Ended::Applied)
                    && self.judge.breaker.succeeded(job.number, start)
                {
                    // What the probes stepped over comes first again.
                    self.schedule.wake(now);
                    self.schedule.make_fresh(Job::is_untried);
                }
                self.last_succeeded = Some(now);
                self.to_write
                    .changes
                    .extend(job.origin.stored().map(|id| Change::Remove { id }));
                self.finish(&job, now);
            }
            Ended::CutOff => self.defer(job, now),
            Ended::DatabaseDown => {
                self.database_is_down = true;
                self.defer(job, now);
            }
            Ended::Failed(failure) => return self.failed(job, &failure, start, now),
        }
        Ok(())
    }

    fn failed(
        &mut self,
        mut job: Job<R>,
        failure: &Failure,
        start: Start,
        now: Instant,
    ) -> Result<(), Error> {
        let was_paused = self.judge.breaker.pause().is_some();
        let was_tried = job.record.last_failed.is_some();
        let mut decision = self.judge.decide(&mut job, failure, start, now);
        if !was_paused && self.judge.breaker.pause().is_some() {
            self.schedule.deferred().chain([&mut job]).for_each(pardon);
        }
        if start.is_probe && matches!(decision, Decision::RetryIn(_)) {
            if was_tried && self.judge.breaker.gives_up_on_one(now) {
                job.record.attempts = job.record.attempts.max(1);
                decision = Decision::Park;
            }
            let failed_probes = self.judge.breaker.probe_failed(now);
            self.look_further(failed_probes.min(LONGEST_STRIDE), now);
        }

        let (position, attempts, error) = (
            &job.message.position,
            job.record.attempts,
            failure.loggable(),
        );
        match decision {
            Decision::RetryIn(_) => tracing::warn!(?position, attempts, error, "failed; retrying"),
            Decision::ParkIn(_) | Decision::Park => tracing::error!(
                ?position,
                attempts,
                error,
                "failed; parking as a dead letter"
            ),
            Decision::Halt => {}
        }
        job.reason.clone_from(&failure.reason);
        job.condemned = matches!(decision, Decision::ParkIn(_) | Decision::Park);
        match decision {
            Decision::RetryIn(wait) => {
                telemetry::count(telemetry::RETRIES, Role::Consumer(&self.settings.name), 1);
                self.back_off(job, wait, now);
            }
            Decision::ParkIn(wait) => self.defer(job, now + wait),
            Decision::Park => self.to_park.push_back(job),
            Decision::Halt => {
                return Err(Error::Halted {
                    position: job.message.position,
                    reason: failure.loggable().to_owned(),
                });
            }
        }
        Ok(())
    }

    /// Makes room for other messages to probe with: from the broker if the consumer is full, and from
    /// the store if it has no untried one.
    fn look_further(&mut self, stride: u32, now: Instant) {
        for _ in 0..stride {
            if self.schedule.fresh() > 1
                && self.held.deliveries() >= self.window() / 2
                && let Some(job) = self.schedule.pop_fresh_if(|_| true)
            {
                self.back_off(job, Duration::ZERO, now);
            } else if self.schedule.fresh() == 0
                && let Some(job) = self.schedule.take_retry(|job| {
                    matches!(job.origin, Origin::Postponed(_))
                        && job.key.is_none()
                        && !job.is_untried()
                        && !job.condemned
                })
            {
                self.back_off(job, self.settings.backoff.after(1), now);
            }
        }
    }

    fn window(&self) -> usize {
        self.settings
            .prefetch()
            .min(self.unacked_limit.unwrap_or(usize::MAX))
    }

    /// Lets a job wait: in the store if it is in the way here, and no order binds it.
    fn back_off(&mut self, job: Job<R>, wait: Duration, now: Instant) {
        let fills_window = self.unacked_limit.is_some()
            && self.schedule.held_up() >= self.window() / 4
            && self.held.deliveries() >= self.window() / 2;
        let belongs_in_store = match job.origin {
            Origin::Broker(_) => fills_window || self.held.is_half_full(),
            Origin::Postponed(_) => !wait.is_zero(),
            Origin::Marked(_) => false,
        };
        if belongs_in_store && job.key.is_none() {
            self.to_write.postponed.push(Postponement { job, wait });
        } else {
            self.defer(job, now + wait);
        }
    }

    /// Takes back the jobs that were on their way to the store.
    pub fn postponed(&mut self, postponed: Vec<Postponement<R>>, committed: bool, now: Instant) {
        for Postponement { job, wait } in postponed {
            if committed {
                self.ack(&job);
                self.let_go(&job);
            } else {
                self.defer(job, now + wait);
            }
        }
    }

    /// Extends the lease on what was taken from the store, or with zero gives it back.
    pub fn lease(&mut self, lease: Duration) {
        let leases = self
            .held
            .stored()
            .iter()
            .map(|&id| Change::Lease { id, lease });
        self.to_write.changes.extend(leases);
    }

    /// At a stop, the messages that never ran are not to blame for anything.
    pub fn clear_marks(&mut self) {
        self.to_write.cleared_marks.extend(self.marks.drain());
    }

    fn clear_mark(&mut self, mark: Option<i64>) {
        if let Some(mark) = mark {
            self.marks.remove(&mark);
            self.to_write.cleared_marks.push(mark);
        }
    }

    fn defer(&mut self, job: Job<R>, time: Instant) {
        let key = job.key.clone();
        self.schedule.defer(key.as_ref(), job, time);
    }

    fn finish(&mut self, job: &Job<R>, now: Instant) {
        self.last_finished = Some(now);
        self.ack(job);
        self.let_go(job);
    }

    fn ack(&mut self, job: &Job<R>) {
        self.to_ack.extend(self.held.remove(job));
    }

    fn let_go(&mut self, job: &Job<R>) {
        // A suspect that has not run keeps its mark for whoever gets it next.
        self.clear_mark(job.mark.filter(|_| !job.is_suspect()));
        if let Some(key) = &job.key {
            self.schedule.release(key);
        }
    }
}

/// Gives back the attempts that turned out to be an outage's.
fn pardon<R>(job: &mut Job<R>) {
    if !job.record.at_fault {
        (job.record.attempts, job.condemned) = (0, false);
    }
}
