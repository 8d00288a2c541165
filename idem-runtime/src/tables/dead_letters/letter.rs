//! What a dead letter consists of.

use std::fmt;
use std::time::SystemTime;

use uuid::Uuid;

use crate::tables::headers::Header;

/// A message as its broker delivered it. Its `Debug` output leaves out the key, headers and body.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Letter {
    /// Where the broker kept it, such as a partition and an offset.
    pub origin: String,
    /// Its topic, subject, routing key or queue.
    pub topic: String,
    /// The key by which the broker orders it. This is not a handler's key.
    pub key: Option<Vec<u8>>,
    /// Its headers, in order.
    pub headers: Vec<Header>,
    /// Its payload, or `None` for a tombstone.
    pub body: Option<Vec<u8>>,
}

impl fmt::Debug for Letter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Letter")
            .field("origin", &self.origin)
            .field("topic", &self.topic)
            .finish_non_exhaustive()
    }
}

/// What is known of a dead letter, without its content.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Identifies it. Ids sort by the time of parking.
    pub id: Uuid,
    /// The name of the consumer that parked it, followed by its store's scope if it had one.
    pub consumer: String,
    /// Where the broker kept it.
    pub origin: String,
    /// Why its last run failed. It can quote the payload.
    pub error: String,
    /// How many runs have failed.
    pub attempts: u32,
    /// When it was parked, by the database's clock.
    pub parked_at: SystemTime,
    /// Whether it waits for another run, or is in one.
    pub marked: bool,
}

/// A parked message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// Why and when it was parked.
    pub summary: Summary,
    /// The message.
    pub letter: Letter,
}

/// How many dead letters one consumer has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Count {
    /// The consumer, as in [`Summary::consumer`].
    pub consumer: String,
    /// All of its dead letters.
    pub parked: u64,
    /// Those that are marked for another run.
    pub marked: u64,
}

/// How many messages one consumer has acked and left in the store, to wait for a retry.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Postponed {
    /// The consumer, as in [`Summary::consumer`].
    pub consumer: String,
    /// All of them.
    pub messages: u64,
    /// Those that were due over an hour ago. Perhaps no consumer of that name is running.
    pub overdue: u64,
}
