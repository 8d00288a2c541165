//! The outbox as an operator and a relay see it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::lease::Lease;
use super::outgoing::{destination_id, misuse};
use crate::identity::digest;
use crate::tables::outbox::holds::{self, Held};
use crate::tables::outbox::leases::{self, Holder};
use crate::tables::outbox::{Published, messages};
use crate::{Backend, ErrorKind, Result, Store};

const HOLDS_A_TRANSACTION: usize = 500;

/// The messages that wait in a store, from [`Store::outbox`].
#[derive(Debug)]
pub struct Outbox<'a, DB: Backend>(&'a Store<DB>);

/// What waits for one destination, and who sends it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Destination {
    /// Its name.
    pub name: String,
    /// How many messages are in line to be sent.
    pub backlog: u64,
    /// When the oldest of those was published.
    pub oldest: Option<SystemTime>,
    /// How many are [`Held`], or wait behind one that is.
    pub held: u64,
    /// How many of those wait for an operator's decision.
    pub set_aside: u64,
    /// The relay that serves it, if any does.
    pub relay: Option<Holder>,
}

impl<DB: Backend> Store<DB> {
    /// The messages that have been published and not yet sent.
    ///
    /// # Errors
    ///
    /// If the store is [scoped](Self::scoped). A destination has the messages of every scope.
    pub fn outbox(&self) -> Result<Outbox<'_, DB>> {
        if self.scope.names().is_empty() {
            return Ok(Outbox(self));
        }
        Err(misuse(
            "a destination has the messages of every scope, so a scoped store would reach those of other tenants; \
             pass the store that was opened, and to keep tenants apart give each a destination"
                .to_owned(),
        ))
    }
}

#[allow(
    clippy::missing_errors_doc,
    reason = "each fails only if the database does, or on a name that no destination can have"
)]
impl<DB: Backend> Outbox<'_, DB> {
    /// Each destination that has messages or has had a relay, in the order of their names. There is
    /// none where the outbox's tables were never made.
    pub async fn destinations(&self) -> Result<Vec<Destination>> {
        match self.0.require("outbox").await {
            Err(error) if error.kind() == ErrorKind::Schema => return Ok(Vec::new()),
            checked => checked?,
        }
        let (db, mut all) = (&self.0.db, BTreeMap::<_, Destination>::new());
        for tally in messages::tally(db).await? {
            let it = all.entry(tally.name).or_default();
            (it.backlog, it.oldest, it.held) =
                (tally.in_line, tally.oldest_in_line, tally.out_of_line);
        }
        for (name, count) in holds::count_set_aside(db).await? {
            all.entry(name).or_default().set_aside = count;
        }
        for (name, holder) in leases::all(db).await? {
            all.entry(name).or_default().relay = holder;
        }
        let named = all.into_iter().map(|(name, it)| Destination { name, ..it });
        Ok(named.collect())
    }

    /// The first held messages whose numbers are above `after`, of one destination or of all.
    pub async fn held(
        &self,
        destination: Option<&str>,
        after: i64,
        limit: u32,
    ) -> Result<Vec<Held>> {
        let destination = destination.map(destination_id).transpose()?;
        let numbers = after.saturating_add(1)..=i64::MAX;
        self.0.require("outbox").await?;
        holds::list(&self.0.db, destination, numbers, limit).await
    }

    /// The held message with this number, and its content.
    pub async fn get(&self, number: i64) -> Result<Option<(Held, Published)>> {
        let db = &self.0.db;
        self.0.require("outbox").await?;
        let Some(held) = holds::list(db, None, number..=number, 1).await?.pop() else {
            return Ok(None);
        };
        let message = holds::message(db, digest::destination_id(&held.destination), number).await?;
        Ok(message.map(|message| (held, message)))
    }

    /// Has their relays send these messages again, and then those behind them. Returns how many were
    /// still held.
    pub async fn retry(&self, held: &[Held]) -> Result<u64> {
        self.make_due(held, false).await
    }

    /// Deletes these messages, **which are then never sent,** and lets those behind them go. Returns
    /// how many were still held.
    pub async fn remove(&self, held: &[Held]) -> Result<u64> {
        self.make_due(held, true).await
    }

    async fn make_due(&self, held: &[Held], drops: bool) -> Result<u64> {
        let row = |held: &Held| (digest::destination_id(&held.destination), held.number);
        let (rows, mut count) = (held.iter().map(row).collect::<Vec<_>>(), 0);
        for rows in rows.chunks(HOLDS_A_TRANSACTION) {
            count += holds::make_due(&self.0.db, rows, drops).await?;
        }
        Ok(count)
    }

    /// A lease on `destination`, which has yet to be taken.
    pub fn lease(&self, destination: &str) -> Result<Lease<DB>> {
        let id = destination_id(destination)?;
        Ok(Lease::new(self.0, destination, id))
    }
}
