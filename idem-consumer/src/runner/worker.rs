//! One run of a message or a batch, or one parking.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use idem_runtime::dead_letters::Change;
use idem_runtime::{Backend, ErrorKind, Slot};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::database;
use super::dead_letter_sink::DeadLetterSink;
use super::job::{Company, Done, Ended, Job, Origin, Task};
use super::ledger::{Ledger, attempt};
use crate::error::{describe, panic_text};
use crate::policy::{Cause, Classifier, Failure};
use crate::settings::Settings;
use crate::source::{CALL_LIMIT, within};
use crate::{BoxError, Error, Message, RunError, Source, SourceError, Verdict};

/// A batch starts no more messages after this long. Slow ones, such as those that call out, run in
/// turn, and would otherwise hold back each other's acks and use up each other's deadline.
const SLOW_BATCH: Duration = Duration::from_secs(1);
/// For this long after a commit, an ordinary failure does not put the database in doubt.
const RECENT: Duration = Duration::from_millis(100);
/// How often the process may end under a message that runs alone. Once could be a deploy.
const LONE_CRASHES: u32 = 3;

/// The user's decoder and handler. It returns the handler's run, or `None` to skip the message.
pub(crate) type Handler<DB> =
    dyn Fn(Slot<DB>, &Message) -> Result<Option<Run>, RunError> + Send + Sync;
/// It returns whether the handler's body ran.
type Run = BoxFuture<'static, Result<bool, Failure>>;
pub(crate) type OrderBy = dyn Fn(&Message) -> Option<Bytes> + Send + Sync;

/// The user's code.
pub(crate) struct Callbacks<DB: Backend> {
    pub handler: Box<Handler<DB>>,
    pub classifier: Arc<Classifier>,
    pub order_by: Option<Box<OrderBy>>,
    pub dead_letter_sink: Option<Box<DeadLetterSink>>,
}

/// What the workers and the runner share.
pub(super) struct Shared<DB: Backend, S> {
    pub ledger: Ledger<DB>,
    pub source: S,
    pub settings: Settings,
    pub callbacks: Callbacks<DB>,
    pub last_commit: watch::Sender<Option<Instant>>,
}

impl<DB: Backend, S: Source> Shared<DB, S> {
    /// What orders a message.
    pub fn key_of(&self, message: &Message) -> Result<Option<Bytes>, RunError> {
        let own = match &self.callbacks.order_by {
            Some(order_by) if message.size() <= self.settings.max_message_size => {
                decode(|message| Ok(order_by(message)), message)?
            }
            _ => None,
        };
        Ok(own.or_else(|| message.key.clone()))
    }

    pub async fn work(self: Arc<Self>, task: Task<S::Receipt>) -> Done<S::Receipt> {
        let (mut jobs, start) = match task {
            Task::Run(jobs, start) => (jobs, start),
            Task::Park(job) => return self.park(job).await,
        };
        let mut endings = match &mut *jobs {
            [job] => vec![self.run_one(job).await],
            batch => self.run_batch(batch).await,
        };
        if endings.iter().any(|ended| matches!(ended, Ended::Applied)) {
            self.last_commit.send_replace(Some(Instant::now()));
        }
        if jobs
            .iter()
            .zip(&endings)
            .any(|(job, ended)| self.casts_doubt(job, ended))
        {
            match database::examine(&self.ledger.store).await {
                Ok(true) => {}
                Ok(false) => endings.iter_mut().for_each(blame_database),
                Err(error) => return Done::Fatal(Error::Store(error)),
            }
        }
        Done::Ran(jobs.into_iter().zip(endings).collect(), start)
    }

    /// Whether to ask if the database is there. It costs round trips, which a cheap failure is spared.
    fn casts_doubt(&self, job: &Job<S::Receipt>, ended: &Ended) -> bool {
        let Ended::Failed(failure) = ended else {
            return false;
        };
        let is_cheap = (failure.cause, failure.verdict) == (Cause::Handler, Verdict::Retry)
            && job.record.attempts.saturating_add(1) < self.settings.max_attempts;
        !(is_cheap
            && self
                .last_commit
                .borrow()
                .is_some_and(|time| time.elapsed() < RECENT))
    }

    async fn run_one(&self, job: &mut Job<S::Receipt>) -> Ended {
        let (Company::Nobody { lone_runs }, Some(mark)) = (job.company, job.mark) else {
            return self.run_in_time(job).await;
        };
        if lone_runs >= LONE_CRASHES {
            return self.failed(&RunError::EndedProcess(lone_runs));
        }
        attempt(
            "count a lone run",
            self.ledger.store.crash_marks().count_lone_run(mark),
        )
        .await;
        let ended = self.run_in_time(job).await;
        // Before the next message runs, which may be the one that ends the process.
        self.ledger.clear_marks(&[mark]).await;
        job.mark = None;
        ended
    }

    async fn run_in_time(&self, job: &Job<S::Receipt>) -> Ended {
        let deadline = self.settings.deadline;
        let run = timeout(deadline, self.handle(self.ledger.store.slot(), job));
        run.await
            .unwrap_or_else(|_| self.failed(&RunError::MissedDeadline(deadline)))
    }

    async fn run_batch(&self, jobs: &[Job<S::Receipt>]) -> Vec<Ended> {
        let (started, limit) = (Instant::now(), SLOW_BATCH.min(self.settings.deadline / 2));
        let handle = |slot, index: usize| {
            let in_time = started.elapsed() < limit;
            OptionFuture::from(in_time.then(|| self.handle(slot, &jobs[index])))
        };
        let batch = self.ledger.store.batch(0..jobs.len(), handle);
        // Past the deadline there is no telling whose fault it was, so each gets one of its own.
        let mut endings = timeout(self.settings.deadline, batch)
            .await
            .unwrap_or_default();
        endings.resize_with(jobs.len(), || None);
        endings
            .into_iter()
            .map(|ended| ended.unwrap_or(Ended::CutOff))
            .collect()
    }

    async fn handle(&self, slot: Slot<DB>, job: &Job<S::Receipt>) -> Ended {
        let message = &job.message;
        let (size, limit) = (message.size(), self.settings.max_message_size);
        if size > limit {
            return self.failed(&RunError::TooLarge { size, limit });
        }
        // If `order_by` panicked the message has the broker's key, and must not run out of turn.
        if job.key == message.key
            && let Err(error) = self.key_of(message)
        {
            return self.failed(&error);
        }
        let run = async {
            match (self.callbacks.handler)(slot, message) {
                Ok(Some(run)) => match run.await {
                    Ok(true) => Ended::Applied,
                    Ok(false) => Ended::Skipped,
                    Err(failure) => Ended::Failed(failure),
                },
                Ok(None) => Ended::Skipped,
                Err(error) => self.failed(&error),
            }
        };
        let ended = AssertUnwindSafe(run).catch_unwind().await;
        ended.unwrap_or_else(|panic| self.failed(&RunError::Panicked(panic_text(&*panic))))
    }

    fn failed(&self, error: &RunError) -> Ended {
        Ended::Failed(Failure::classify(error, &*self.callbacks.classifier))
    }

    async fn park(&self, job: Job<S::Receipt>) -> Done<S::Receipt> {
        let (message, reason) = (&job.message, &*job.reason);
        let to_broker = async {
            match (&job.origin, &self.callbacks.dead_letter_sink) {
                (Origin::Marked(_), _) => Ok(false),
                (_, Some(sink)) => Ok(sink(message, reason).await),
                (Origin::Broker(receipt), None) => {
                    self.source.dead_letter(receipt, message, reason).await
                }
                (Origin::Postponed(_), None) => {
                    self.source.dead_letter_postponed(message, reason).await
                }
            }
        };
        let stored = match within(CALL_LIMIT, to_broker).await {
            Ok(is_with_broker) => self.store_dead_letter(&job, is_with_broker).await,
            Err(error @ SourceError::Fatal(_)) => return Done::Fatal(error.into()),
            Err(error) => {
                tracing::warn!(
                    error = describe(&error),
                    "cannot reach the dead-letter queue"
                );
                return Done::NotParked(job);
            }
        };
        match stored {
            Ok(()) => Done::Parked(job),
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Busy) => {
                tracing::warn!(
                    error = describe(&error),
                    "cannot write to the dead-letter table"
                );
                Done::NotParked(job)
            }
            Err(source) => Done::Fatal(Error::DeadLetter {
                position: job.message.position,
                source,
            }),
        }
    }

    async fn store_dead_letter(
        &self,
        job: &Job<S::Receipt>,
        is_with_broker: bool,
    ) -> Result<(), idem_runtime::Error> {
        let (table, consumer) = (self.ledger.store.dead_letters(), &*self.ledger.consumer);
        let (error, attempts) = (job.reason.clone(), job.record.attempts);
        let change = match (&job.origin, is_with_broker) {
            (Origin::Broker(_), true) => return Ok(()),
            (Origin::Broker(_), false) => {
                return table
                    .park(consumer, job.message.to_letter(), &error, attempts)
                    .await
                    .map(drop);
            }
            (&Origin::Marked(id), _) => return table.record_failure(id, &error).await,
            (&Origin::Postponed(id), true) => Change::Remove { id },
            (&Origin::Postponed(id), false) => Change::Park {
                id,
                error,
                attempts,
            },
        };
        table.retries(consumer)?.change(vec![change]).await
    }
}

fn blame_database(ended: &mut Ended) {
    if matches!(ended, Ended::Failed(failure) if failure.cause != Cause::Harmful) {
        *ended = Ended::DatabaseDown;
    }
}

/// Runs the user's decoder. A message that makes it panic is as unreadable as one that it refuses.
pub(crate) fn decode<M>(
    decoder: impl Fn(&Message) -> Result<Option<M>, BoxError>,
    message: &Message,
) -> Result<Option<M>, RunError> {
    let returned = catch_unwind(AssertUnwindSafe(|| decoder(message)));
    let result = returned.map_err(|panic| RunError::DecoderPanicked(panic_text(&*panic)))?;
    result.map_err(RunError::Undecodable)
}
