//! What each handler has in the store.

use std::time::{Duration, SystemTime};

use crate::db::Db;
use crate::identity::{Strategy, digest};
use crate::tables::handlers::{self, Stored};
use crate::tables::sample::{Counting, Sample};
use crate::tables::{attempts, claims, replies, versions};
use crate::upkeep::replies::are_in_reach;
use crate::{Backend, Result, Store};

/// Every handler that the database knows, with its rows in all scopes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The handlers, in the order of their names.
    pub handlers: Vec<HandlerStatus>,
    /// Whether the figures for claims come from a sample, which can miss a handler that has few.
    pub claims_estimated: bool,
    /// The same for entities.
    pub entities_estimated: bool,
    /// The same for replies.
    pub replies_estimated: bool,
}

/// One handler in a [`Status`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HandlerStatus {
    /// Its durable name.
    pub name: String,
    /// `dedup_table`, `versioned` or `natural`.
    pub strategy: String,
    /// Its stream, if it is `versioned`.
    pub stream: Option<String>,
    /// How long its claims are kept at least. `None` is forever.
    pub retention: Option<Duration>,
    /// How many claims it has.
    pub claims: u64,
    /// When the oldest was made.
    pub oldest_claim: Option<SystemTime>,
    /// How many are past their retention, and past the time that a partition may take to go.
    pub overdue: u64,
    /// How many replies it has stored.
    pub replies: u64,
    /// How many bytes of JSON those hold.
    pub reply_bytes: u64,
    /// How many of them are past their `replay` time.
    pub overdue_replies: u64,
    /// How many entities its stream has.
    pub entities: u64,
    /// How many messages may have called out and not committed, including those under way.
    pub unresolved_attempts: u64,
}

impl<DB: Backend> Store<DB> {
    /// Counts each handler's claims, replies, entities and unresolved attempts.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn status(&self, counting: Counting) -> Result<Status> {
        let (db, layout) = (&self.db, self.layout().await?);
        let mut status = Status {
            handlers: handlers::load(db)
                .await?
                .into_iter()
                .map(HandlerStatus::of)
                .collect(),
            claims_estimated: false,
            entities_estimated: false,
            replies_estimated: false,
        };
        for sample in Sample::all(db, &claims::all(), counting).await? {
            status.claims_estimated |= sample.is_estimate();
            for count in claims::count(db, layout, &sample).await? {
                if let Some(handler) = status.named(&count.handler) {
                    handler.claims += count.claims;
                    handler.overdue += count.overdue;
                    handler.oldest_claim =
                        handler.oldest_claim.into_iter().chain([count.oldest]).min();
                }
            }
        }
        if are_in_reach(self).await? {
            status.count_replies(db, counting).await?;
        }
        for sample in Sample::all(db, &versions::all(), counting).await? {
            status.entities_estimated |= sample.is_estimate();
            for (stream, entities) in versions::count(db, &sample).await? {
                for handler in &mut status.handlers {
                    if handler.stream.as_deref().map(digest::stream_id) == Some(stream) {
                        handler.entities += entities;
                    }
                }
            }
        }
        for (name, messages) in attempts::count_unresolved(db).await? {
            if let Some(handler) = status.named(&name) {
                handler.unresolved_attempts = messages;
            }
        }
        Ok(status)
    }
}

impl Status {
    async fn count_replies<DB: Backend>(&mut self, db: &Db<DB>, counting: Counting) -> Result<()> {
        for sample in Sample::all(db, &replies::all(), counting).await? {
            self.replies_estimated |= sample.is_estimate();
            for count in replies::count(db, &sample).await? {
                if let Some(handler) = self.named(&count.handler) {
                    handler.replies += count.replies;
                    handler.reply_bytes += count.bytes;
                    handler.overdue_replies += count.overdue;
                }
            }
        }
        Ok(())
    }

    fn named(&mut self, name: &str) -> Option<&mut HandlerStatus> {
        self.handlers
            .iter_mut()
            .find(|handler| handler.name == name)
    }
}

impl HandlerStatus {
    fn of(stored: Stored) -> Self {
        Self {
            retention: stored.retention(),
            stream: (stored.strategy == Strategy::Versioned.name()).then_some(stored.stream),
            name: stored.name,
            strategy: stored.strategy,
            ..Self::default()
        }
    }
}
