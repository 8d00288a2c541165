//! The half of a relay that speaks to the sink.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until, timeout};

use super::shared::Shared;
use super::window::{Batch, Entry};
use crate::error::{describe, panic_text};
use crate::telemetry::{self, RELAY_RETRIES, RELAYED, SET_ASIDE};
use crate::{Sink, SinkError};

const BETWEEN_WARNINGS: Duration = Duration::from_secs(1);

type Landed = (Batch, Vec<Result<(), SinkError>>);

/// Sends until the relay is stopped or the sink's error is fatal, and then waits for what is under way.
pub(super) async fn send(sink: &impl Sink, answers: &mut Answers<'_>) {
    let shared = answers.shared;
    let (settings, batch_size) = (&shared.settings, sink.batch_size().max(1));
    let (mut flights, mut stopped) = (FuturesUnordered::new(), pin!(shared.stopped()));
    while answers.fatal.is_none() {
        let next_retry = {
            let (mut window, now) = (shared.window(), Instant::now());
            while flights.len() < settings.concurrency
                && let Some(batch) = window.next_batch(batch_size, now)
            {
                flights.push(fly(sink, batch, settings.deadline));
            }
            window.next_retry(now)
        };
        tokio::select! {
            biased;
            () = &mut stopped => break,
            Some(first) = flights.next() => {
                let others = std::iter::from_fn(|| flights.next().now_or_never().flatten());
                answers.settle([first].into_iter().chain(others));
            }
            () = shared.filled.notified() => {}
            Some(()) = OptionFuture::from(next_retry.map(sleep_until)) => {}
        }
    }
    let finish = async {
        while let Some(landed) = flights.next().await {
            answers.settle([landed]);
        }
    };
    let _ = timeout(settings.grace, finish).await;
}

async fn fly(sink: &impl Sink, batch: Batch, deadline: Duration) -> Landed {
    let call = async {
        match &*batch.envelopes {
            [envelope] => vec![sink.send(envelope).await],
            several => sink.send_batch(several).await,
        }
    };
    let failure = match timeout(deadline, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(results)) if results.len() == batch.envelopes.len() => return (batch, results),
        Ok(Ok(_)) => "the sink did not return a result for each message".to_owned(),
        Ok(Err(panic)) => format!("the sink panicked: {}", panic_text(&*panic)),
        Err(_) => format!("no answer in {deadline:?}"),
    };
    let fail = |_| Err(SinkError::unavailable(failure.as_str()));
    let results = batch.envelopes.iter().map(fail).collect();
    (batch, results)
}

/// Takes the sink's answers to the window, the log and the counters.
pub(super) struct Answers<'a> {
    shared: &'a Shared,
    /// An outage fails thousands at once.
    next_warning: Instant,
    pub fatal: Option<SinkError>,
}

impl<'a> Answers<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self {
            shared,
            next_warning: Instant::now(),
            fatal: None,
        }
    }

    fn settle(&mut self, landed: impl IntoIterator<Item = Landed>) {
        let (shared, now, mut confirmed) = (self.shared, Instant::now(), 0);
        for (batch, results) in landed {
            for (entry, result) in batch.into_entries().zip(results) {
                if let Err(error) = result {
                    self.fail(entry, error, now);
                } else {
                    shared.window().confirm(&entry, now);
                    confirmed += 1;
                }
            }
        }
        telemetry::count(RELAYED, shared.role(), confirmed);
        shared.settled.notify_one();
    }

    fn fail(&mut self, entry: Entry, error: SinkError, now: Instant) {
        let (shared, id, reason) = (self.shared, entry.envelope.id, describe(&error));
        if matches!(error, SinkError::Refused(_)) {
            tracing::error!(%id, error = reason, "set a message aside; see `idem outbox list`");
            telemetry::count(SET_ASIDE, shared.role(), 1);
            return shared.window().set_aside(entry, reason, now);
        }
        if matches!(error, SinkError::Fatal(_)) {
            self.fatal.get_or_insert(error);
        } else if self.next_warning <= now {
            self.next_warning = now + BETWEEN_WARNINGS;
            tracing::warn!(%id, error = reason, "cannot send a message; trying again");
        }
        telemetry::count(RELAY_RETRIES, shared.role(), 1);
        shared.window().fail(entry, reason, now);
    }
}
