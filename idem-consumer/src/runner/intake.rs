//! What happens to a redelivered message before it may run.
//!
//! It gets a crash mark, and if one was there already it will run alone. A message that its broker
//! may soon drop is also copied to the store.

use std::collections::HashMap;

use idem_runtime::Backend;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::job::{Company, Job};
use super::ledger::{self, LEASE, Ledger, attempt};
use crate::{History, Message};

/// Headers that a broker changes from one delivery to the next.
const DELIVERY_HEADERS: [&str; 2] = ["x-acquired-count", "x-delivery-count"];

pub(super) struct Arrival<R> {
    pub job: Job<R>,
    pub history: History,
    /// Set once it has a copy in the store.
    pub copy: Option<Uuid>,
}

/// `holder` tells this runner's marks from those of any other.
pub(super) async fn process<DB: Backend, R>(
    ledger: &Ledger<DB>,
    holder: i64,
    mut arrivals: Vec<Arrival<R>>,
) -> Vec<Arrival<R>> {
    copy_endangered(ledger, &mut arrivals).await;

    let mut watched: Vec<_> = arrivals
        .iter_mut()
        .filter(|arrival| arrival.history != History::First)
        .map(|arrival| {
            (
                digest(&ledger.consumer, &arrival.job.message),
                &mut arrival.job,
            )
        })
        .collect();
    let digests: Vec<_> = watched.iter().map(|&(digest, _)| digest).collect();
    if let Some(found) = attempt(
        "place crash marks",
        ledger.store.crash_marks().place(holder, &digests),
    )
    .await
    {
        let found: HashMap<_, _> = found.into_iter().collect();
        for (digest, job) in &mut watched {
            job.mark = Some(*digest);
            if let Some(&lone_runs) = found.get(digest) {
                job.company = Company::Nobody { lone_runs };
            }
        }
    }
    arrivals
}

async fn copy_endangered<DB: Backend, R>(ledger: &Ledger<DB>, arrivals: &mut [Arrival<R>]) {
    let endangered = arrivals
        .iter_mut()
        .filter(|arrival| arrival.history == History::Endangered);
    let copies: Vec<_> = endangered
        .map(|arrival| (Uuid::now_v7(), arrival))
        .collect();
    let changes = copies
        .iter()
        .map(|(id, arrival)| ledger::postpone(&arrival.job, *id, LEASE));
    if ledger.change(changes.collect()).await {
        for (id, arrival) in copies {
            arrival.copy = Some(id);
        }
    }
}

/// The same for every delivery of a message. Positions are not, and are left out.
fn digest(consumer: &str, message: &Message) -> i64 {
    let lasting = message
        .headers
        .iter()
        .filter(|header| !DELIVERY_HEADERS.contains(&&*header.name));
    let mut headers: Vec<_> = lasting
        .map(|header| {
            [
                header.name.as_bytes(),
                header.value.as_deref().unwrap_or_default(),
            ]
        })
        .collect();
    headers.sort_unstable();
    let [key, body] =
        [&message.key, &message.body].map(|bytes| bytes.as_deref().unwrap_or_default());

    let mut hash = Sha256::new();
    for field in [consumer.as_bytes(), message.topic.as_bytes(), key, body]
        .into_iter()
        .chain(headers.into_iter().flatten())
    {
        hash.update((field.len() as u64).to_be_bytes());
        hash.update(field);
    }
    let hash = hash.finalize();
    i64::from_be_bytes(std::array::from_fn(|index| hash[index]))
}
