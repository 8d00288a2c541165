//! Change events that Debezium reads from PostgreSQL and MySQL, in JSON.
//!
//! ```
//! use idem_consumer::debezium::{self, Change};
//! # use idem_consumer::{Consumer, memory::MemorySource};
//! # use idem_runtime::sqlx::{self, Sqlite};
//! # use idem_runtime::{Tx, idempotent};
//!
//! #[derive(serde::Deserialize)]
//! struct Key { id: i64 }
//!
//! #[derive(serde::Deserialize, serde::Serialize)]
//! struct Customer { email: String }
//!
//! #[idempotent(key = "key.id", strategy = "versioned", entity = "key.id", version = "position", verify = "after")]
//! async fn project(tx: &mut Tx<Sqlite>, change: &Change<Key, Customer>) -> sqlx::Result<()> {
//!     // Upsert `change.after`, or delete the row if that is `None`.
//!     Ok(())
//! }
//!
//! # async fn example(consumer: Consumer<Sqlite, MemorySource>) -> Result<(), idem_consumer::Error> {
//! consumer.run_with(debezium::decode, |slot, change| async move { project(slot, &change).await }).await
//! # }
//! ```

mod row;
mod source;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use self::source::Source;
use crate::{BoxError, Message, json};

/// The state of one row after a change. A changed primary key arrives as two: a delete and an insert.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change<K, R> {
    /// The primary key's columns.
    pub key: K,
    /// The row, or `None` if it was deleted.
    pub after: Option<R>,
    /// What happened to it.
    pub op: Op,
    /// `schema.table` from PostgreSQL, `database.table` from MySQL. Where one handler gets several tables, make
    /// it a part of `key` and `entity`.
    pub table: String,
    /// Its place in the source's log, for `version`. It rises with each change of one row.
    pub position: [u64; 4],
}

/// What a [`Change`] did to its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// A snapshot read it.
    Read,
    /// It was inserted, or got this primary key.
    Create,
    /// Its other columns changed.
    Update,
    /// It was deleted, or got another primary key.
    Delete,
}

#[derive(Deserialize)]
struct Envelope {
    op: String,
    before: Option<Map<String, Value>>,
    after: Option<Map<String, Value>>,
    source: Source,
}

/// A decoder for [`Consumer::run_with`](crate::Consumer::run_with). `K` and `R` are structs with the columns of the
/// primary key, and with those that the handler needs. It skips the tombstone that follows a delete.
///
/// # Errors
///
/// If the message is no change of one row, as a `TRUNCATE` is not, or lacks a column of `K` or `R`.
pub fn decode<K: DeserializeOwned, R: DeserializeOwned>(
    message: &Message,
) -> Result<Option<Change<K, R>>, BoxError> {
    let Some(envelope) = envelope(message)? else {
        return Ok(None);
    };
    let op = match &*envelope.op {
        "r" => Op::Read,
        "c" => Op::Create,
        "u" => Op::Update,
        "d" => Op::Delete,
        "t" => Err(
            "it is a TRUNCATE, which names no row; empty the projection and run `idem reset`, then replay from here",
        )?,
        _ => Err("its `op` is no change of a row; subscribe to the table's topic alone")?,
    };
    let columns = match op {
        Op::Delete => envelope.before.ok_or(
            "it is a delete with no `before`; give the table a primary key, or a replica identity",
        )?,
        _ => envelope.after.ok_or("it has no `after`")?,
    };
    Ok(Some(Change {
        key: row::read(&columns)?,
        after: (op != Op::Delete)
            .then(|| row::read(&columns))
            .transpose()?,
        op,
        table: envelope.source.table(),
        position: envelope.source.position(op != Op::Read)?,
    }))
}

/// The event, without any schema around it. `None` for a tombstone.
fn envelope(message: &Message) -> Result<Option<Envelope>, BoxError> {
    // Only Kafka can carry no body at all.
    if message.body.as_deref().is_none_or(<[u8]>::is_empty) {
        return Ok(None);
    }
    let mut event: Value = json(message)?;
    if event.as_object().is_some_and(|it| it.len() == 2)
        && event.get("schema").is_some()
        && let Some(payload) = event.get_mut("payload")
    {
        event = payload.take();
    }
    serde_json::from_value(event).map_err(|error| {
        format!(
            "it is no change event from PostgreSQL or MySQL ({error}); subscribe to the table's topic alone, and \
             take any `ExtractNewRecordState` out of the connector"
        )
        .into()
    })
}
