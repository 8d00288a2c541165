//! A relay's life: standing by, serving for as long as it has the lease, and stopping.

use std::mem;
use std::time::Duration;

use futures_util::future::BoxFuture;
use idem_runtime::outbox::Lease;
use idem_runtime::{Backend, ErrorKind, Store};
use tokio::time::sleep;

use super::shared::Shared;
use super::{keeper, sender};
use crate::backoff::Backoff;
use crate::error::describe;
use crate::source::CALL_LIMIT;
use crate::{Error, Pause, Sink, State};

/// How often a relay that stands by asks for the lease.
const STANDBY: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(500);

pub(super) async fn serve<DB: Backend>(
    store: Store<DB>,
    sink: impl Sink,
    shared: Shared,
    stop: BoxFuture<'static, ()>,
) -> Result<(), Error> {
    let lease = store
        .outbox()
        .and_then(|outbox| outbox.lease(&shared.settings.destination));
    let report = async {
        loop {
            sleep(TICK).await;
            shared.report();
        }
    };
    let give_up = async {
        stop.await;
        shared.enter(State::Stopped);
        sleep(shared.settings.grace.saturating_add(CALL_LIMIT)).await;
        tracing::warn!("cannot reach the outbox; some messages may be sent again");
    };
    tokio::select! {
        biased;
        () = give_up => Ok(()),
        result = serve_terms(&store, lease.map_err(Error::Store)?, &sink, &shared) => result,
        never = report => never,
    }
}

async fn serve_terms<DB: Backend>(
    store: &Store<DB>,
    mut lease: Lease<DB>,
    sink: &impl Sink,
    shared: &Shared,
) -> Result<(), Error> {
    let (mut failures, mut wait) = (0, Duration::ZERO);
    loop {
        let take = async {
            sleep(wait).await;
            lease.take().await
        };
        let taken = tokio::select! {
            biased;
            () = shared.stopped() => return Ok(()),
            taken = take => taken,
        };
        let error = match taken {
            Ok(true) => {
                let began = lease.renewal();
                match serve_term(&mut lease, sink, shared).await? {
                    Ok(()) => return Ok(()),
                    Err(error) if lease.renewal() > began => {
                        failures = 0;
                        error
                    }
                    Err(error) => error,
                }
            }
            Ok(false) => {
                if shared.enter(State::Standby) {
                    tracing::info!("another relay serves this destination; standing by");
                }
                (failures, wait) = (0, STANDBY);
                continue;
            }
            Err(error) => error,
        };
        if store.pool().is_closed() {
            return Err(Error::PoolClosed);
        }
        if error.kind() == ErrorKind::Schema {
            return Err(Error::Store(error));
        }
        tracing::warn!(error = describe(&error), "cannot use the outbox; pausing");
        shared.enter(State::Paused(Pause::Database));
        failures += 1;
        wait = Backoff::OUTAGE.after(failures);
    }
}

/// Serves until the relay stops, or with the inner error until the lease is in doubt.
async fn serve_term<DB: Backend>(
    lease: &mut Lease<DB>,
    sink: &impl Sink,
    shared: &Shared,
) -> Result<Result<(), idem_runtime::Error>, Error> {
    tracing::info!("serving this destination");
    shared.enter(State::Running);
    let mut answers = sender::Answers::new(shared);
    let send = async {
        sender::send(sink, &mut answers).await;
        shared.window().close();
        shared.settled.notify_one();
        std::future::pending().await
    };
    let kept = tokio::select! {
        kept = keeper::keep(lease, shared) => kept,
        never = send => never,
    };
    // What the broker has confirmed is deleted in the next term.
    mem::take(&mut *shared.window()).hand_over(lease);
    answers
        .fatal
        .map_or(Ok(kept), |error| Err(Error::Sink(error)))
}
