//! One schedule, played on one fresh store.

use std::any::Any;
use std::cmp::Reverse;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use sqlx::Pool;

use super::failure::Fault;
use super::probe::{Probe, Publication, Sighting};
use super::schedule::{Schedule, Step};
use crate::tables::sweep::Selection;
use crate::tables::{claims, versions};
use crate::{Backend, Slot, Store};

type Handled = Result<(), String>;
type Handle<'a, DB> = dyn Fn(Slot<DB>, &[u8]) -> LocalBoxFuture<'a, Handled> + 'a;

/// What the user gave, without the types of their messages and errors.
pub(super) struct Subject<'a, DB: Backend, S> {
    pub(super) fresh_store: &'a dyn Fn() -> LocalBoxFuture<'a, Store<DB>>,
    pub(super) decodes: &'a dyn Fn(&[u8]) -> Handled,
    pub(super) handle: &'a Handle<'a, DB>,
    pub(super) observe: &'a dyn Fn(Pool<DB>) -> LocalBoxFuture<'a, S>,
    pub(super) time_limit: Duration,
}

/// What was seen, and the final state if every message was acked.
pub(super) struct Trial<S> {
    pub(super) deliveries: Vec<Delivery>,
    pub(super) end: Result<S, Fault>,
}

pub(super) struct Delivery {
    pub(super) message: usize,
    /// The same for copies that ran at once.
    pub(super) round: usize,
    pub(super) calls: Vec<Sighting>,
    pub(super) published: Vec<Publication>,
    pub(super) ending: Ending,
}

#[derive(PartialEq)]
pub(super) enum Ending {
    Acked,
    FailedByKit,
    Failed(String),
    Hung,
    /// A handler's reply would not be replayed as it was, and why.
    BadReply(&'static str, String),
}

impl<DB: Backend, S> Subject<'_, DB, S> {
    pub(super) async fn play(&self, schedule: &Schedule, payloads: &[Vec<u8>]) -> Trial<S> {
        let mut broker = Broker {
            subject: self,
            store: (self.fresh_store)().await,
            payloads,
            deliveries: Vec::new(),
        };
        let end = match broker.play(schedule).await {
            Ok(()) => Ok((self.observe)(broker.store.pool().clone()).await),
            Err(fault) => Err(fault),
        };
        Trial {
            deliveries: broker.deliveries,
            end,
        }
    }
}

struct Broker<'a, 'subject, DB: Backend, S> {
    subject: &'a Subject<'subject, DB, S>,
    store: Store<DB>,
    payloads: &'a [Vec<u8>],
    deliveries: Vec<Delivery>,
}

impl<DB: Backend, S> Broker<'_, '_, DB, S> {
    async fn play(&mut self, schedule: &Schedule) -> Result<(), Fault> {
        if self.remembers_messages().await {
            return Err(Fault::UsedStore);
        }
        let mut steps = schedule.steps();
        while !steps.is_empty() {
            // Out of order, a handler may rightly refuse a message until another has arrived.
            let mut refused = Vec::new();
            for &step in &steps {
                match self.settle(step).await {
                    Err(fault @ Fault::Failed { .. }) if schedule.reorders() => {
                        refused.push((step, fault));
                    }
                    settled => settled?,
                }
            }
            if refused.len() == steps.len() {
                return Err(refused.swap_remove(0).1);
            }
            steps = refused.into_iter().map(|(step, _)| step).collect();
        }
        Ok(())
    }

    async fn remembers_messages(&self) -> bool {
        let has_rows =
            async |table: Selection| table.count(&self.store.db).await.is_ok_and(|rows| rows > 0);
        has_rows(claims::all()).await || has_rows(versions::all()).await
    }

    /// Delivers a message until it is acked, or fails with nothing else to blame.
    async fn settle(&mut self, step: Step) -> Result<(), Fault> {
        let failures = step.fails.then(Arc::default);
        let mut copies = 1 + usize::from(step.has_copy);
        loop {
            let probes = (0..copies).map(|_| Probe::new(failures.clone()));
            let mut deliveries =
                join_all(probes.map(|probe| self.deliver(step.message, probe))).await;
            // The copy that did the most is the one that the other repeats.
            deliveries.sort_by_key(|copy| {
                Reverse(
                    copy.calls
                        .iter()
                        .map(|call| call.outbound.len())
                        .sum::<usize>(),
                )
            });

            let acked = deliveries.iter().all(|copy| copy.ending == Ending::Acked);
            let fault = deliveries.iter().find_map(|copy| match &copy.ending {
                Ending::Hung => Some(Fault::Hung {
                    message: step.message,
                    limit: self.subject.time_limit,
                }),
                Ending::Failed(error) if copies == 1 => Some(Fault::Failed {
                    message: step.message,
                    error: error.clone(),
                }),
                Ending::BadReply(handler, why) => Some(Fault::ReplayDiffers {
                    message: step.message,
                    handler,
                    why: why.clone(),
                }),
                _ => None,
            });
            self.deliveries.extend(deliveries);
            match fault {
                Some(fault) => return Err(fault),
                None if acked => return Ok(()),
                None => copies = 1,
            }
        }
    }

    async fn deliver(&self, message: usize, probe: Probe) -> Delivery {
        let probe = Arc::new(probe);
        let mut store = self.store.clone();
        store.observer = Some(probe.clone());
        let slot = store.slot();
        let handling =
            AssertUnwindSafe((self.subject.handle)(slot, &self.payloads[message])).catch_unwind();
        let ending = match tokio::time::timeout(self.subject.time_limit, handling).await {
            Ok(Ok(Ok(()))) => Ending::Acked,
            Ok(_) if probe.failed_a_commit() => Ending::FailedByKit,
            Ok(Ok(Err(error))) => Ending::Failed(error),
            Ok(Err(panic)) => Ending::Failed(describe(&*panic)),
            Err(_) => Ending::Hung,
        };
        let ending = match probe.bad_reply.get() {
            Some((handler, why)) => Ending::BadReply(handler, why.clone()),
            None => ending,
        };
        Delivery {
            message,
            round: self.deliveries.len(),
            calls: probe.take_calls(),
            published: probe.take_published(),
            ending,
        }
    }
}

fn describe(panic: &dyn Any) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    format!(
        "it panicked: {}",
        text.or_else(|| panic.downcast_ref().copied())
            .unwrap_or("?")
    )
}
