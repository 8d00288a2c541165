//! CloudEvents, in structured JSON and in binary mode.
//!
//! ```
//! use idem_consumer::cloudevents::{self, CloudEvent};
//! # use idem_consumer::{Consumer, memory::MemorySource};
//! # use idem_runtime::sqlx::{self, Sqlite};
//! # use idem_runtime::{Tx, idempotent};
//!
//! #[derive(serde::Deserialize, serde::Serialize)]
//! struct Deposit { amount: i64 }
//!
//! #[idempotent(key = "source, id", strategy = "dedup_table", verify = "data")]
//! async fn credit(tx: &mut Tx<Sqlite>, event: &CloudEvent<Deposit>) -> sqlx::Result<()> {
//!     Ok(())
//! }
//!
//! # async fn example(consumer: Consumer<Sqlite, MemorySource>) -> Result<(), idem_consumer::Error> {
//! consumer.run_with(cloudevents::decode, |slot, event| async move { credit(slot, &event).await }).await
//! # }
//! ```

mod binary;
mod data;
mod structured;

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use crate::{BoxError, Message};

/// An event, the same in either mode. `source` and `id` identify it together: use both as the key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CloudEvent<T> {
    /// Where it happened.
    pub source: String,
    /// Unique within its `source` only.
    pub id: String,
    /// What happened, such as `com.example.order.paid`.
    pub r#type: String,
    /// What it happened to, within its `source`.
    pub subject: Option<String>,
    /// When it happened, in RFC 3339. As a version, it is `"time as time"`.
    pub time: Option<String>,
    /// Its other attributes as text, such as `datacontenttype` and `traceparent`.
    pub attributes: BTreeMap<String, String>,
    /// Its data. Where events have none, `T` is an `Option` or `()`.
    pub data: T,
}

/// A decoder for [`Consumer::run_with`](crate::Consumer::run_with). It skips a tombstone that is no event.
///
/// Data is read as JSON, unless its content type is another: then `T` is a `String` or a `Vec<u8>`.
///
/// # Errors
///
/// If the message is not one event of version 1, or its data is not a `T`.
pub fn decode<T: DeserializeOwned>(message: &Message) -> Result<Option<CloudEvent<T>>, BoxError> {
    let content_type = binary::content_type(message).map(data::media_type);
    let format = content_type
        .as_deref()
        .and_then(|it| it.strip_prefix("application/cloudevents"));
    let (mut attributes, payload) = match format {
        Some("" | "+json") => structured::read(message)?,
        Some(_) => Err(
            "it is a batch of CloudEvents, or in a format other than JSON; have the producer send each event alone, \
             as `application/cloudevents+json` or in binary mode",
        )?,
        None if binary::has_attributes(message) => binary::read(message)?,
        None if message.body.is_none() => return Ok(None),
        // SQS and older NATS have no content type.
        None => structured::read(message)?,
    };
    let mut required = |name| {
        let value = attributes.remove(name).filter(|it| !it.is_empty());
        value.ok_or_else(|| {
            format!("it is no CloudEvent: neither a header nor its body gives its `{name}`")
        })
    };
    if !required("specversion")?.starts_with("1.") {
        return Err("its `specversion` is not 1.0; have the producer send that version".into());
    }
    Ok(Some(CloudEvent {
        source: required("source")?,
        id: required("id")?,
        r#type: required("type")?,
        subject: attributes.remove("subject"),
        time: attributes.remove("time"),
        data: payload
            .read(&attributes)
            .map_err(|error| format!("its data: {error}"))?,
        attributes,
    }))
}
