//! One run of a message or a batch, and what it leads to.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use idem_runtime::{Backend, ErrorKind, Slot, Store};
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::{health, telemetry};
use crate::error::describe;
use crate::policy::{Cause, FREE_INTERRUPTIONS, Failure};
use crate::settings::Settings;
use crate::source::{CALL_LIMIT, within};
use crate::{BoxError, Error, Message, Source, SourceError, Verdict};

/// A batch starts no more messages after this long. Slow ones, such as those that call out, run in
/// turn, and would otherwise hold back each other's acks and use up each other's deadline.
const SLOW_BATCH: Duration = Duration::from_secs(1);

/// The user's decoder and handler. It returns the handler's run, or `None` to skip the message.
pub(crate) type Handler<DB> =
    dyn Fn(Slot<DB>, &Message) -> Result<Option<Run>, Failure> + Send + Sync;
type Run = BoxFuture<'static, Result<(), Failure>>;

/// A message that the runner holds.
pub(super) struct Job<R> {
    pub number: u64,
    pub message: Message,
    pub origin: Origin<R>,
    /// Failures that count towards parking.
    pub attempts: u32,
    /// Failures that were put down to the database or the broker.
    pub interruptions: u32,
    /// Set after any failure, so that the message does not spoil another batch.
    pub alone: bool,
}

pub(super) enum Origin<R> {
    Broker(R),
    /// A dead letter that was marked for another run.
    Parked(Uuid),
}

/// What the runner does with a job that a worker returns.
pub(super) enum Next {
    /// Its effect, or its dead letter, is committed. Nothing else leads to an ack.
    Finish,
    RetryIn(Duration),
    AwaitDatabase,
    Halt(Error),
}

/// What the workers and the runner share.
pub(super) struct Shared<DB: Backend, S> {
    pub store: Store<DB>,
    pub source: S,
    pub settings: Settings,
    pub handler: Box<Handler<DB>>,
}

impl<DB: Backend, S: Source> Shared<DB, S> {
    /// Runs one job, or several with different keys as a batch.
    pub async fn work(self: Arc<Self>, jobs: Vec<Job<S::Receipt>>) -> Vec<(Job<S::Receipt>, Next)> {
        let deadline = self.settings.deadline;
        let results = match timeout(deadline, self.run(&jobs)).await {
            Ok(results) => results,
            Err(_) if jobs.len() == 1 => {
                let reason = format!("the handler missed its deadline of {deadline:?}");
                vec![Some(Err(Failure::aborted(reason)))]
            }
            // There is no telling whose fault it was, so each gets a deadline of its own.
            Err(_) => jobs.iter().map(|_| None).collect(),
        };

        let any_failed = results.iter().flatten().any(Result::is_err);
        let outage = any_failed && !health::answers(self.store.pool()).await;
        let mut decided = Vec::with_capacity(jobs.len());
        for (mut job, result) in jobs.into_iter().zip(results) {
            let next = match result {
                None => Next::RetryIn(Duration::ZERO),
                Some(Ok(())) => self.succeed(&mut job).await,
                Some(Err(_)) if outage => Next::AwaitDatabase,
                Some(Err(failure)) => self.fail(&mut job, failure).await,
            };
            decided.push((job, next));
        }
        decided
    }

    /// The result of each job, or `None` if it has to run again alone.
    async fn run(&self, jobs: &[Job<S::Receipt>]) -> Vec<Option<Result<(), Failure>>> {
        if let [job] = jobs {
            return vec![Some(self.handle(self.store.slot(), &job.message).await)];
        }
        let (started, limit) = (Instant::now(), SLOW_BATCH.min(self.settings.deadline / 2));
        let handle = |slot, index: usize| {
            let in_time = started.elapsed() < limit;
            OptionFuture::from(in_time.then(|| self.handle(slot, &jobs[index].message)))
        };
        self.store.batch(0..jobs.len(), handle).await
    }

    async fn handle(&self, slot: Slot<DB>, message: &Message) -> Result<(), Failure> {
        let (size, limit) = (message.size(), self.settings.max_message_size);
        if size > limit {
            return Err(Failure::unreadable(format!(
                "the message has {size} bytes, and the consumer's `max_message_size` is {limit}"
            )));
        }
        let run = async {
            match (self.handler)(slot, message)? {
                Some(run) => run.await,
                None => Ok(()),
            }
        };
        let panicked = |panic: Box<dyn Any + Send>| {
            let reason = format!("the handler panicked: {}", panic_text(&*panic));
            Err(Failure::aborted(reason))
        };
        AssertUnwindSafe(run)
            .catch_unwind()
            .await
            .unwrap_or_else(panicked)
    }

    async fn succeed(&self, job: &mut Job<S::Receipt>) -> Next {
        let Origin::Parked(id) = job.origin else {
            return Next::Finish;
        };
        let removed = self.store.dead_letters().remove(id).await;
        self.after_store(job, removed.map(drop))
    }

    async fn fail(&self, job: &mut Job<S::Receipt>, failure: Failure) -> Next {
        let position = job.message.position.clone();
        // A decoder's error can quote the payload, so only the dead letter gets it.
        let error = match failure.cause {
            Cause::Unreadable => "the message is too large or undecodable",
            _ => &failure.reason,
        };
        if failure.cause == Cause::Interrupted && job.interruptions < FREE_INTERRUPTIONS {
            tracing::warn!(?position, error, "interrupted; retrying");
            return self.interrupt(job);
        }
        job.attempts = job.attempts.saturating_add(1);
        let attempts = job.attempts;
        let may_retry =
            attempts < self.settings.max_attempts && matches!(job.origin, Origin::Broker(_));
        match failure.verdict {
            Verdict::Retry if may_retry => {
                tracing::warn!(?position, attempts, error, "failed; retrying");
                self.retry(attempts)
            }
            Verdict::Retry | Verdict::DeadLetter => {
                tracing::error!(
                    ?position,
                    attempts,
                    error,
                    "failed; parking as a dead letter"
                );
                let next = self.park(job, &failure.reason).await;
                if matches!(next, Next::Finish) {
                    telemetry::count(telemetry::DEAD_LETTERS, &self.settings.name);
                }
                next
            }
            Verdict::Halt => Next::Halt(Error::Halted {
                position,
                reason: failure.reason,
            }),
        }
    }

    /// If parking fails the message runs again, since whatever stopped both may be over by then.
    async fn park(&self, job: &mut Job<S::Receipt>, reason: &str) -> Next {
        let table = self.store.dead_letters();
        let receipt = match &job.origin {
            Origin::Broker(receipt) => receipt,
            Origin::Parked(id) => {
                let kept = table.record_failure(*id, reason).await;
                return self.after_store(job, kept);
            }
        };
        let to_broker = self.source.dead_letter(receipt, &job.message, reason);
        match within(CALL_LIMIT, to_broker).await {
            Ok(true) => Next::Finish,
            Ok(false) => {
                let letter = job.message.to_letter();
                let parked = table
                    .park(&self.settings.name, letter, reason, job.attempts)
                    .await;
                self.after_store(job, parked.map(drop))
            }
            Err(error @ SourceError::Fatal(_)) => Next::Halt(error.into()),
            Err(error) => {
                tracing::warn!(
                    error = describe(&error),
                    "cannot reach the dead-letter queue"
                );
                self.interrupt(job)
            }
        }
    }

    fn after_store(
        &self,
        job: &mut Job<S::Receipt>,
        written: Result<(), idem_runtime::Error>,
    ) -> Next {
        match written {
            Ok(()) => Next::Finish,
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Busy) => {
                tracing::warn!(
                    error = describe(&error),
                    "cannot write to the dead-letter table"
                );
                self.interrupt(job)
            }
            Err(source) => Next::Halt(Error::DeadLetter {
                position: job.message.position.clone(),
                source,
            }),
        }
    }

    fn interrupt(&self, job: &mut Job<S::Receipt>) -> Next {
        job.interruptions = job.interruptions.saturating_add(1);
        self.retry(job.interruptions)
    }

    fn retry(&self, failures: u32) -> Next {
        telemetry::count(telemetry::RETRIES, &self.settings.name);
        Next::RetryIn(self.settings.backoff.after(failures))
    }
}

/// Runs the user's decoder. A message that makes it panic is as unreadable as one that it refuses.
pub(crate) fn decode<M>(
    decoder: impl Fn(&Message) -> Result<Option<M>, BoxError>,
    message: &Message,
) -> Result<Option<M>, Failure> {
    let reason = match catch_unwind(AssertUnwindSafe(|| decoder(message))) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => format!("cannot decode the message: {}", describe(&*error)),
        Err(panic) => format!("the decoder panicked: {}", panic_text(&*panic)),
    };
    Err(Failure::unreadable(reason))
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let literal = panic.downcast_ref::<&str>().copied();
    formatted.or(literal).unwrap_or("no message")
}
