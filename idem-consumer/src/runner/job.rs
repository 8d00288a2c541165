//! A message that the runner holds, and the work that it hands to a worker.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use uuid::Uuid;

use crate::policy::Failure;
use crate::{Error, Message};

pub(super) struct Job<R> {
    /// Counts up in the order of arrival.
    pub number: u64,
    pub message: Message,
    /// What orders it: the broker's key, or the user's.
    pub key: Option<Bytes>,
    pub origin: Origin<R>,
    pub record: Record,
    pub company: Company,
    /// Its crash mark, until its first run has ended.
    pub mark: Option<i64>,
    /// Why its last run failed.
    pub reason: String,
    /// Set once it is to be parked instead of run.
    pub condemned: bool,
}

impl<R> Job<R> {
    pub fn is_untried(&self) -> bool {
        self.record.last_failed.is_none() && !self.record.at_fault
    }

    /// Whether it may be what ended an earlier process.
    pub fn is_suspect(&self) -> bool {
        matches!(self.company, Company::Nobody { .. })
    }
}

#[derive(Clone)]
pub(super) enum Origin<R> {
    Broker(R),
    /// It was acked, and has waited in the store.
    Postponed(Uuid),
    /// A dead letter that was marked for one more run.
    Marked(Uuid),
}

impl<R> Origin<R> {
    pub fn stored(&self) -> Option<Uuid> {
        match self {
            Self::Broker(_) => None,
            Self::Postponed(id) | Self::Marked(id) => Some(*id),
        }
    }
}

/// A message's failures so far.
#[derive(Default)]
pub(super) struct Record {
    /// Those that count towards parking.
    pub attempts: u32,
    /// Those that were put down to something else.
    pub excused: u32,
    /// Lost connections, each after another message's success.
    pub interruptions: u32,
    pub last_failed: Option<Instant>,
    /// Another message succeeded between two of its failures, so the fault is its own.
    pub at_fault: bool,
}

impl Record {
    /// That of a message from the store. A pause gives attempts back, so any that are left are its own.
    pub fn stored(attempts: u32, has_failed: bool, now: Instant) -> Self {
        Self {
            attempts,
            at_fault: attempts > 0,
            last_failed: has_failed.then_some(now),
            ..Self::default()
        }
    }
}

/// What may run beside a job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Company {
    /// Anything, in its own transaction too.
    Batch,
    /// Other transactions. A job that has failed would spoil another batch.
    Apart,
    /// Nothing: it was held when a process ended, and has run alone this often since.
    Nobody { lone_runs: u32 },
}

#[allow(
    clippy::large_enum_variant,
    reason = "one is made for each task, and moved once"
)]
pub(super) enum Task<R> {
    Run(Vec<Job<R>>, Start),
    Park(Job<R>),
}

/// The circumstances in which a run began.
#[derive(Clone, Copy)]
pub(super) struct Start {
    pub time: Instant,
    /// How many tasks were running, with this one.
    pub tasks: usize,
    pub is_probe: bool,
}

/// What a worker hands back.
pub(super) enum Done<R> {
    Ran(Vec<(Job<R>, Ended)>, Start),
    /// Its dead letter is committed or confirmed.
    Parked(Job<R>),
    /// The store or the broker was away.
    NotParked(Job<R>),
    Fatal(Error),
}

/// How one job's run ended.
pub(super) enum Ended {
    Applied,
    /// A duplicate, or skipped by the decoder. Its body did not run, so it proves nothing.
    Skipped,
    Failed(Failure),
    /// Its batch ran out of time, through no known fault of its own.
    CutOff,
    DatabaseDown,
}

/// A job on its way to the store, to wait there.
pub(super) struct Postponement<R> {
    pub job: Job<R>,
    pub wait: Duration,
}
