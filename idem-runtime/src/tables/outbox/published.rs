//! A message as the outbox holds it.

use std::fmt;
use std::time::SystemTime;

use serde::Deserialize;
use uuid::Uuid;

use crate::tables::Header;

/// A message in the outbox. Its `Debug` output leaves out the key, headers and body.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Published {
    /// Its row's number, which is never used again.
    pub number: i64,
    /// What its consumers know it by. A handler that runs again publishes the same ids.
    pub id: Uuid,
    /// Where it is going.
    pub destination: String,
    /// The key by which it is ordered.
    pub key: Option<String>,
    /// Its headers, in order.
    pub headers: Vec<Header>,
    /// Its payload.
    pub body: Vec<u8>,
    /// When it was written, by the database's clock.
    pub published_at: SystemTime,
}

impl Published {
    /// Decodes the body as JSON.
    ///
    /// # Errors
    ///
    /// If it is not JSON of this shape.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_slice(&self.body)
    }
}

impl fmt::Debug for Published {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Published")
            .field("number", &self.number)
            .field("id", &self.id)
            .field("destination", &self.destination)
            .finish_non_exhaustive()
    }
}
