//! `idem_outbox_leases`: which relay serves each destination.

use std::fmt;
use std::time::{Duration, SystemTime};

use super::script::{Script, Tag, explain_missing};
use crate::db::{Db, Sql};
use crate::tables::time;
use crate::{Backend, Result};

/// How long a lease lasts unless it is renewed.
pub(crate) const TERM: Duration = Duration::from_secs(5);

/// What a relay believes its lease row to hold. Each renewal raises the epoch, so the belief also
/// fails if the database goes back in time.
#[derive(Clone, Copy)]
pub(crate) struct Tenure {
    pub(crate) destination: i64,
    pub(crate) holder: i64,
    pub(crate) epoch: i64,
}

/// The row as a condition.
impl fmt::Display for Tenure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (destination, holder, epoch) = (self.destination, self.holder, self.epoch);
        write!(
            f,
            "destination = {destination} AND holder = {holder} AND epoch = {epoch}"
        )
    }
}

impl Tenure {
    /// Keeps a statement to this destination's rows, and to none once the lease is another's.
    pub(super) fn fence(self) -> String {
        format!(
            "destination = {} AND EXISTS (SELECT 1 FROM idem_outbox_leases WHERE {self})",
            self.destination
        )
    }

    /// Takes the lease if it is free or already this holder's, and returns its epoch.
    pub(crate) async fn take<DB: Backend>(
        self,
        db: &Db<DB>,
        name: &str,
        relay: &str,
    ) -> Result<Option<i64>> {
        let (destination, holder) = (self.destination, self.holder);
        let (row, now) = (format!("destination = {destination}"), DB::NOW_MS);
        let is_free = format!("(holder = {holder} OR expires_at < {now})");
        // A relay that stands by should neither write nor lock.
        let taken = format!("SELECT 1 FROM idem_outbox_leases WHERE {row} AND NOT {is_free}");
        let taken = db.read(Sql::new(taken)).await.map_err(explain_missing)?;
        if !taken.rows.is_empty() {
            return Ok(None);
        }
        let insert = format!(
            "INSERT INTO idem_outbox_leases (destination, holder, epoch, expires_at, name, relay) \
             VALUES ({destination}, 0, 0, 0, ?, '') {}",
            Sql::skip_existing::<DB>("destination")
        );
        let update = format!(
            "UPDATE idem_outbox_leases SET holder = {holder}, relay = ?, {} WHERE {row} AND {is_free}",
            extension::<DB>()
        );
        let select =
            format!("SELECT epoch FROM idem_outbox_leases WHERE {row} AND holder = {holder}");
        let statements = [
            Sql::new(insert).bind(name),
            Sql::new(update).bind(relay),
            Sql::new(select),
        ];
        Ok(db.write(&statements).await?.map(|row| row.get(0))?.pop())
    }

    /// Also locks the row, so that nobody takes over while the script runs.
    pub(crate) fn renew<DB: Backend>(&mut self, script: &mut Script) {
        let extension = extension::<DB>();
        script.push(format!(
            "UPDATE idem_outbox_leases SET {extension} WHERE {self}"
        ));
        self.epoch += 1;
    }

    /// Answers with [`Tag::Epoch`] if the lease still holds.
    pub(crate) fn check(self, script: &mut Script) {
        script.push(format!(
            "SELECT {}, epoch FROM idem_outbox_leases WHERE {self}",
            Tag::Epoch
        ));
    }

    pub(crate) fn release(self, script: &mut Script) {
        script.push(format!(
            "UPDATE idem_outbox_leases SET expires_at = 0 WHERE {self}"
        ));
    }
}

fn extension<DB: Backend>() -> String {
    let (now, term) = (DB::NOW_MS, TERM.as_millis());
    format!("epoch = epoch + 1, expires_at = {now} + {term}")
}

/// A relay that holds a lease.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// Its host, if that is known, and its process.
    pub relay: String,
    /// When it last renewed its lease, by the database's clock.
    pub seen_at: SystemTime,
}

/// Each destination that a relay has ever served, with the one that serves it now.
pub(crate) async fn all<DB: Backend>(db: &Db<DB>) -> Result<Vec<(String, Option<Holder>)>> {
    let select = format!(
        "SELECT name, relay, CASE WHEN expires_at >= {} THEN expires_at END FROM idem_outbox_leases",
        DB::NOW_MS
    );
    db.read(Sql::new(select)).await?.map(|row| {
        let relay = row.get(1)?;
        let holder = row.optional(2)?.map(|expires_at| Holder {
            relay,
            seen_at: time(expires_at) - TERM,
        });
        Ok((row.get(0)?, holder))
    })
}
