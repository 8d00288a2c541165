//! Running guards. One message or a whole group takes the same path.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::recall::recall;
use super::verdict::Known;
use super::{Verdict, Work, set_up};
use crate::db::{Connection, Purpose, retry};
use crate::identity::{Advance, Claim, Digest, Guard};
use crate::store::Message;
use crate::tables::{claims, fingerprints, locks, versions};
use crate::{Backend, Error, ErrorKind, Result, Store};

/// How long past its wait a guard is given up without the database's word: the network may be gone,
/// or SQLite's `busy_timeout` may be longer.
const GRACE: Duration = Duration::from_secs(3);

/// Begins a transaction with the guards of `messages`, in a new one each time that another
/// transaction gets in the way, for up to `wait`.
pub(crate) async fn begin<DB: Backend>(
    store: &Store<DB>,
    messages: &[Arc<Message>],
    wait: Duration,
) -> Result<(Work<DB>, Vec<Verdict>)> {
    let purpose = if messages.len() > 1 {
        Purpose::Group
    } else {
        Purpose::Call
    };
    // Time in the pool's queue has its own limit.
    let mut first = Some(store.transaction(purpose, wait).await?);
    let try_once = |wait: Duration| {
        let first = first.take();
        async move {
            let mut transaction = match first {
                Some(first) => first,
                None => store.transaction(purpose, wait).await?,
            };
            transaction.isolate(store.isolation);
            let needs_fence = messages.iter().any(|message| message.state.needs_fence());
            if !needs_fence && !set_up::needs_fence::<DB>(&store.set_up) {
                transaction.put_off_fence();
            }
            match timeout(
                wait.saturating_add(GRACE),
                judge(&mut transaction, messages, wait),
            )
            .await
            {
                Ok(Ok(verdicts)) => {
                    if verdicts.iter().any(Verdict::runs) {
                        set_up::run(&store.set_up, &mut transaction).await?;
                    }
                    Ok((Work::new(transaction), verdicts))
                }
                Ok(Err(error)) => Err(error),
                Err(_) if DB::ONE_WRITER => {
                    Err(Error::new(ErrorKind::Busy, "the database is locked"))
                }
                Err(_) => Err(Error::new(
                    ErrorKind::Unavailable,
                    "the database did not answer the guard in time",
                )),
            }
        }
    };
    retry(wait, try_once)
        .await
        .inspect_err(|error| note_failure(store, error))
}

/// A row that is not to be had may be held by a client that has vanished.
pub(super) fn note_failure<DB: Backend>(store: &Store<DB>, error: &Error) {
    if error.kind() == ErrorKind::Busy {
        store.db.suspect_holder();
    }
}

/// Runs the guards in the connection's transaction, and gives each message the verdict that it
/// would get if those before it had already committed.
pub(super) async fn judge<DB: Backend>(
    connection: &mut Connection<DB>,
    messages: &[Arc<Message>],
    wait: Duration,
) -> Result<Vec<Verdict>> {
    // Sorted, and one table after another, so that guards take their locks in one order.
    let mut highest = BTreeMap::<Digest, &Advance>::new();
    let mut claims = Vec::<&Claim>::new();
    let mut locked = BTreeSet::new();
    for message in messages {
        match &message.guard {
            Guard::Advance(advance) => {
                let held = highest.entry(advance.entity).or_insert(advance);
                if advance.version > held.version {
                    *held = advance;
                }
            }
            Guard::Claim(claim) => claims.push(claim),
            Guard::None => drop(locked.insert(message.digest)),
        }
    }

    claims.sort_by_cached_key(|claim| claim.digest.as_u128());
    claims.dedup_by_key(|claim| claim.digest);

    let mut known = Known::default();
    if !claims.is_empty() {
        let state = &messages[0].state;
        let taken = claims::insert(connection, &claims, state.expects_new(), wait).await;
        if claims.len() > 1 {
            state.note_group(taken.as_ref().is_ok_and(Vec::is_empty));
        }
        let mut to_verify = taken?;
        known.claims.reserve(claims.len());
        known
            .claims
            .extend(to_verify.iter().map(|&taken| (taken, None)));
        if messages.iter().any(|message| message.recall.is_some()) {
            let read = Box::pin(recall(connection, messages, &mut to_verify)).await?;
            known.claims.extend(read);
        }
        to_verify.retain(|taken| {
            let found = claims.binary_search_by_key(taken, |claim| claim.digest);
            found.is_ok_and(|index| claims[index].fingerprint.is_some())
        });
        if !to_verify.is_empty() {
            known
                .claims
                .extend(claims::fingerprints(connection, to_verify).await?);
        }
    }
    if !highest.is_empty() {
        let advances: Vec<_> = highest.into_values().collect();
        known
            .versions
            .extend(versions::advance(connection, &advances, wait).await?);
        let repeated = known.entities_to_verify(messages.iter().map(|message| &message.guard));
        known
            .fingerprints
            .extend(fingerprints::load(connection, &repeated).await?);
    }
    if !locked.is_empty() {
        locks::take(connection, &Vec::from_iter(locked), wait).await?;
    }
    let verdicts: Vec<_> = messages
        .iter()
        .map(|message| known.judge(message))
        .collect();
    if verdicts.iter().any(Verdict::runs) {
        connection.begin().await?;
        fingerprints::save(connection, &known.new_fingerprints()).await?;
    }
    Ok(verdicts)
}
