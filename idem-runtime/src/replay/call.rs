//! What `replay` adds to one call: a last step of its body, and a look at what the guard found.

use std::sync::Arc;

use super::codec::{Codec, Likeness, MOST_BYTES, Replayable};
use super::reply::Reply;
use super::rows::Rows;
use crate::identity::{Call, Handler, ReplyCell};
use crate::tables::replies::{self, Row};
use crate::{Backend, Error, ErrorKind, Outcome, Result, Tx};

/// One call of a handler that has `replay`, and returns a `T`.
pub struct Replay<T> {
    handler: &'static Handler,
    kept_secs: Option<i64>,
    cell: ReplyCell,
    codec: Codec<T>,
    likeness: Likeness<T>,
}

impl<T> Replay<T> {
    /// Has the guard of `call` look for its reply. `kept_secs` is `None` for forever.
    pub fn of(call: &mut Call, kept_secs: Option<i64>, likeness: Likeness<T>) -> Self
    where
        T: Replayable,
    {
        Self {
            handler: call.handler,
            kept_secs,
            cell: Arc::clone(call.reply.insert(ReplyCell::default())),
            codec: T::CODEC,
            likeness,
        }
    }

    /// Has the body's `value` commit with its effects, and gives it back.
    ///
    /// # Errors
    ///
    /// If it cannot be serialised or written, which fails the body.
    ///
    /// # Panics
    ///
    /// If `tx` is that of another call.
    pub async fn keep<DB: Backend>(&self, tx: &mut Tx<DB>, value: T) -> Result<T> {
        let message = tx.ambient.message();
        let recall = message.recall.as_ref().expect("asked for by `of`");
        let json = self.encode(&value)?;
        if let Some(observer) = &tx.store.observer
            && let Some(flaw) = self.codec.flaw(&value, &json, &self.likeness)
        {
            observer.cannot_replay(self.handler.name, flaw);
        }
        let row = Row {
            digest: message.digest,
            handler: self.handler.id(),
            kept_secs: self.kept_secs,
            fingerprint: recall.fingerprint,
            reply: self.within_limit(json),
        };
        if tx.ambient.is_nested() {
            // A nested call's reply is for later guards of this transaction to find, and goes with
            // its claim when any savepoint around it is rolled back.
            Box::pin(replies::save(&mut tx.work.transaction, vec![row])).await?;
            return Ok(value);
        }
        if let Some(reply) = &row.reply {
            let shared = self.cell.lock();
            if Arc::strong_count(&shared) > 1 {
                let _ = shared.set(reply.clone());
            }
        }
        tx.deferred::<Rows>().push(row);
        Ok(value)
    }

    /// What the handler returns for `outcome`.
    pub fn reply(&self, outcome: Outcome<T>) -> Reply<T> {
        if let Outcome::Applied(value) = outcome {
            return Reply::Applied(value);
        }
        let shared = Arc::clone(&self.cell.lock());
        let replayed = shared.get().and_then(|json| self.decode(json));
        #[cfg(feature = "metrics")]
        {
            let outcome = if replayed.is_some() {
                "replayed"
            } else {
                "forgotten"
            };
            metrics::counter!("idem_replays_total", "handler" => self.handler.name, "outcome" => outcome)
                .increment(1);
        }
        replayed.map_or(Reply::Forgotten, Reply::Replayed)
    }

    fn encode(&self, value: &T) -> Result<Vec<u8>> {
        (self.codec.encode)(value).map_err(|error| {
            let message = format!(
                "`{}` was rolled back, because `replay` could not store what it returned as JSON: {error}",
                self.handler.name
            );
            Error::new(ErrorKind::Misuse, message)
        })
    }

    fn within_limit(&self, json: Vec<u8>) -> Option<Vec<u8>> {
        if json.len() > MOST_BYTES {
            tracing::warn!(
                handler = self.handler.name,
                bytes = json.len(),
                "a reply over 256 KiB is not stored, so a repeat will be `Forgotten`"
            );
            return None;
        }
        Some(json)
    }

    fn decode(&self, json: &[u8]) -> Option<T> {
        // The error's own text may quote the reply.
        let warn = |error: &serde_json::Error| {
            tracing::warn!(
                handler = self.handler.name,
                at_byte = error.column(),
                "a stored reply no longer fits the handler's type, and is `Forgotten`"
            );
        };
        (self.codec.decode)(json).inspect_err(warn).ok()
    }
}
