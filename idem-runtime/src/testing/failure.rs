//! What the kit found, in words.

use std::fmt;
use std::time::Duration;

use super::schedule::Schedule;

/// A fault that the kit found, with its likely cause and the fix.
///
/// `Debug` prints the same text as `Display`, so `unwrap` and `?` in a test both show it well.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Failure(String);

impl Failure {
    pub(super) fn clean(fault: Fault) -> Self {
        Self(match fault {
            Fault::Failed { .. } | Fault::Hung { .. } => {
                format!("with each message delivered once, in order, {fault}")
            }
            fault => fault.to_string(),
        })
    }

    pub(super) fn scheduled(fault: &Fault, seed: u64, schedule: &Schedule) -> Self {
        Self(format!(
            "{fault}\nthe shortest schedule that shows it (seed {seed}):{schedule}"
        ))
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

const PAST_THE_TRANSACTION: &str = "The usual cause is a write through the pool: it waits for a lock or a \
    connection that the handler's own transaction holds, and would not roll back with it. Run it on `&mut *tx`";

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("messages[{message}] cannot be decoded: {error}")]
    Undecodable { message: usize, error: String },

    #[error(
        "no message reached a handler; give at least one, and pass the slot to an #[idempotent] function"
    )]
    NothingHandled,

    #[error(
        "the observed state is the same before and after every message, so no fault could show; observe what \
         the handler writes"
    )]
    NothingObserved,

    #[error(
        "the fresh store already holds claims or versions, so the handler would skip its messages; make a new \
         database or schema each time, or also empty `idem_claims` and `idem_versions`"
    )]
    UsedStore,

    #[error(
        "two clean runs left different states, so there is nothing to compare with\n  first:  {}\n  second: {}\n\
         Start each store from the same rows, sort what you observe, and leave out times and generated ids",
        states[0], states[1]
    )]
    Unrepeatable { states: [String; 2] },

    #[error(
        "messages[{}] and messages[{}] differ, but `{handler}` gives both {key}, so it takes them for one \
         message; key the handler on an id that is unique to each message. If they are one message, list only one",
        messages[0], messages[1]
    )]
    SharedKey {
        messages: [usize; 2],
        handler: &'static str,
        key: String,
    },

    #[error(
        "messages[{}] and messages[{}] differ, but both send the outbound key {key}, so the provider would \
         replay the first call instead of making the second; use `tx.outbound_key(step)`",
        messages[0], messages[1]
    )]
    SharedOutboundKey { messages: [usize; 2], key: String },

    #[error(
        "the key of messages[{message}] changes when it is {change}, so `{handler}` would apply such a copy again\n  \
         first: {}\n  then:  {}\n\
         Key the handler on an id that the producer sets, not on one that is generated or hashed on arrival",
        keys[0], keys[1]
    )]
    UnstableKey {
        message: usize,
        handler: &'static str,
        change: &'static str,
        keys: [String; 2],
    },

    #[error(
        "outbound keys differ between deliveries of messages[{message}], so the provider would act again\n  \
         only the first took: [{}]\n  only a later one:    [{}]\n\
         Build steps from labels and the message's own fields, not from clocks, counters or generated ids",
        first.join(", "), later.join(", ")
    )]
    OutboundKeysDiffer {
        message: usize,
        first: Vec<String>,
        later: Vec<String>,
    },

    #[error(
        "a repeat of messages[{message}] would not get what `{handler}` first returned: {why}\n\
         Return a small value that serde brings back whole: no skipped field, no `Some` of a null, and no NaN"
    )]
    ReplayDiffers {
        message: usize,
        handler: &'static str,
        why: String,
    },

    #[error(
        "on a later delivery of messages[{message}], `{handler}` published to {destination:?} what it had not on the \
         first. That has an id of its own, so its consumers would act again\n\
         Build a message's key and body from the handled message's own fields, not from clocks, generated ids or \
         state that later messages change; or use `dedup_table`, which runs once"
    )]
    PublishedDiffers {
        message: usize,
        handler: &'static str,
        destination: String,
    },

    #[error(
        "the state differs from that after one delivery of each message, in order\n  \
         expected: {expected}\n  found:    {found}\n\
         Look for a write that is not repeatable under `natural`, an effect outside the transaction such as a \
         write through the pool, or a dependence on order that calls for `versioned`"
    )]
    StateDiffers { expected: String, found: String },

    #[error(
        "messages[{message}] is never acked, because its handler fails: {error}{}",
        lock_advice(error)
    )]
    Failed { message: usize, error: String },

    #[error(
        "messages[{message}] was still being handled after {limit:?}\n{PAST_THE_TRANSACTION}. If the handler is \
         only slow, raise `Kit::time_limit`"
    )]
    Hung { message: usize, limit: Duration },
}

/// The delivery ran alone, so only the handler itself can have held what it waited for. Its error
/// may be of any type, which leaves the words of sqlx and the databases to go by.
fn lock_advice(error: &str) -> String {
    let waits = [
        "is locked",
        "is deadlocked",
        "lock timeout",
        "Lock wait timeout",
        "pool timed out",
    ];
    if waits.iter().any(|words| error.contains(words)) {
        format!("\n{PAST_THE_TRANSACTION}")
    } else {
        String::new()
    }
}
