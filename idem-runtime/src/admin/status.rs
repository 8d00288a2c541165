//! What each handler has in the store.

use std::time::{Duration, SystemTime};

use super::claim_time;
use super::sample::{Counting, Slice};
use crate::backend::Sql;
use crate::handler::Strategy;
use crate::registry::Record;
use crate::{Backend, Error, Layout, Store, key};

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
    /// How many entities its stream has.
    pub entities: u64,
    /// How many messages may have called out and not committed, including those under way.
    pub unresolved_attempts: u64,
}

impl<DB: Backend> Store<DB> {
    /// Counts each handler's claims, entities and unresolved attempts.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn status(&self, counting: Counting) -> Result<Status, Error> {
        let records = Record::load_all(&self.leases).await?;
        let mut handlers: Vec<_> = records.into_iter().map(HandlerStatus::of).collect();
        let claims_estimated = self.count_claims(&mut handlers, counting).await?;
        let entities_estimated = self.count_entities(&mut handlers, counting).await?;
        self.count_attempts(&mut handlers).await?;
        Ok(Status {
            handlers,
            claims_estimated,
            entities_estimated,
        })
    }

    async fn count_claims(
        &self,
        handlers: &mut [HandlerStatus],
        counting: Counting,
    ) -> Result<bool, Error> {
        // Around a rollover a claim is in two partitions, and it stays until its partition goes.
        let (distinct, grace) = match self.layout().await? {
            Layout::Flat => ("", ""),
            Layout::Partitioned => ("DISTINCT", "+ h.retention_secs / 7 + 2 * 86400"),
        };
        let count = format!(
            "SELECT h.name, count({distinct} c.digest), min(c.claimed_at), count({distinct} CASE \
             WHEN (SELECT {}) - c.claimed_at - h.retention_secs > 0 {grace} THEN c.digest END) \
             FROM idem_claims c JOIN idem_handlers h ON h.id = c.handler \
             WHERE c.digest BETWEEN ? AND ? GROUP BY h.id, h.name",
            DB::CLAIM_CLOCK
        );
        let slices = Slice::all(&self.leases, "idem_claims", "digest", counting).await?;
        for slice in &slices {
            for row in self.leases.read(slice.bind(&count)).await?.rows {
                let (name, oldest) = (row.get::<String>(0)?, claim_time(row.get(2)?));
                if let Some(handler) = handlers.iter_mut().find(|handler| handler.name == name) {
                    handler.claims += slice.scale(row.get(1)?);
                    handler.overdue += slice.scale(row.get(3)?);
                    handler.oldest_claim = Some(oldest.min(handler.oldest_claim.unwrap_or(oldest)));
                }
            }
        }
        Ok(slices.iter().any(Slice::is_estimate))
    }

    async fn count_entities(
        &self,
        handlers: &mut [HandlerStatus],
        counting: Counting,
    ) -> Result<bool, Error> {
        let count = "SELECT stream, count(*) FROM idem_versions WHERE entity BETWEEN ? AND ? GROUP BY stream";
        let slices = Slice::all(&self.leases, "idem_versions", "entity", counting).await?;
        for slice in &slices {
            for row in self.leases.read(slice.bind(count)).await?.rows {
                let stream = Some(row.get(0)?);
                for handler in &mut *handlers {
                    if handler.stream.as_deref().map(key::stream_id) == stream {
                        handler.entities += slice.scale(row.get(1)?);
                    }
                }
            }
        }
        Ok(slices.iter().any(Slice::is_estimate))
    }

    async fn count_attempts(&self, handlers: &mut [HandlerStatus]) -> Result<(), Error> {
        let count = Sql::new(
            "SELECT h.name, count(*) \
             FROM (SELECT DISTINCT handler, claim, version FROM idem_attempts WHERE settled = 0) a \
             JOIN idem_handlers h ON h.id = a.handler GROUP BY h.id, h.name",
        );
        for row in self.leases.read(count).await?.rows {
            let name: String = row.get(0)?;
            if let Some(handler) = handlers.iter_mut().find(|handler| handler.name == name) {
                handler.unresolved_attempts = row.get::<i64>(1)?.unsigned_abs();
            }
        }
        Ok(())
    }
}

impl HandlerStatus {
    fn of(record: Record) -> Self {
        let retention_secs = record.retention_secs.map(i64::unsigned_abs);
        Self {
            stream: (record.strategy == Strategy::Versioned.name()).then_some(record.stream),
            name: record.name,
            strategy: record.strategy,
            retention: retention_secs.map(Duration::from_secs),
            ..Self::default()
        }
    }
}
