//! One handler's claims and keys.

use std::collections::BTreeSet;
use std::time::SystemTime;

use uuid::Uuid;

use super::{Attempt, claim_time, names, version};
use crate::backend::{Claim, Sql};
use crate::call::Quoted;
use crate::handler::Strategy;
use crate::key::{self, Digest, Version};
use crate::lease::Patience;
use crate::registry::Record;
use crate::{Backend, Error, ErrorKind, OutboundKey, Store};

/// A handler that the database knows, in the scope of the store that found it.
///
/// A key is given as the text of each of its [fields](Self::key_fields), in their order.
///
/// # Errors
///
/// Besides database errors, each method refuses a key with a blank part or the wrong number of
/// parts, and a question that the handler's strategy cannot answer.
#[derive(Debug)]
pub struct StoredHandler<'a, DB: Backend> {
    store: &'a Store<DB>,
    record: Record,
    key_fields: Vec<String>,
}

/// Where an entity of a `versioned` handler stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EntityVersion {
    /// The highest version that was applied, such as `7` or `7,120,0`.
    pub version: String,
    /// Whether the message that was asked about is the one that set it.
    pub set_by_key: bool,
}

impl<DB: Backend> Store<DB> {
    /// The handler that some program registered under `name`.
    ///
    /// # Errors
    ///
    /// If there is none, the error gives the nearest names.
    pub async fn handler(&self, name: &str) -> Result<StoredHandler<'_, DB>, Error> {
        let mut records = Record::load_all(&self.leases).await?;
        if let Some(index) = records.iter().position(|record| record.name == name) {
            let record = records.swap_remove(index);
            let select = Sql::new("SELECT key_paths FROM idem_handlers WHERE id = ?");
            let reply = self.leases.read(select.bind(record.id)).await?;
            let paths: String = reply.row()?.get(0)?;
            let field = |path| if path == "_" { "id" } else { path }.to_owned();
            return Ok(StoredHandler {
                store: self,
                record,
                key_fields: paths.split(", ").map(field).collect(),
            });
        }
        let message = format!(
            "this database knows no handler named {name:?}.{} A new handler becomes known when a program that \
             contains it runs `Store::open` here; that program need not handle any message",
            names::suggest(name, records.iter().map(|record| &*record.name))
        );
        Err(Error::new(ErrorKind::Registration, message))
    }
}

#[allow(clippy::missing_errors_doc, reason = "the type lists them")]
impl<DB: Backend> StoredHandler<'_, DB> {
    /// `dedup_table`, `versioned` or `natural`.
    #[must_use]
    pub fn strategy(&self) -> &str {
        &self.record.strategy
    }

    /// The paths in its `key` option. A parameter that is itself the key is called `id`.
    #[must_use]
    pub fn key_fields(&self) -> &[String] {
        &self.key_fields
    }

    /// Whether it is known to make outbound calls.
    #[must_use]
    pub fn calls_out(&self) -> bool {
        self.record.calls_out
    }

    /// The digest that stands for a message in idem's tables.
    pub fn message_id(&self, key: &[impl AsRef<str>]) -> Result<Uuid, Error> {
        let parts = self.key_fields.len();
        if key.len() != parts {
            let message = format!(
                "the key of {:?} is `{}`, so it takes {parts} value(s), not {}",
                self.record.name,
                self.key_fields.join(", "),
                key.len()
            );
            return Err(Error::new(ErrorKind::InvalidKey, message));
        }
        let scope = self.store.scope()?;
        Ok(key::claim(scope, &self.record.name, usable(key)?))
    }

    /// When a `dedup_table` handler processed the message, if its claim is still kept.
    pub async fn claimed_at(&self, key: &[impl AsRef<str>]) -> Result<Option<SystemTime>, Error> {
        self.require(Strategy::DedupTable, "claims")?;
        let select = Sql::new("SELECT min(claimed_at) FROM idem_claims WHERE digest = ?");
        let select = select.bind(self.message_id(key)?);
        let reply = self.store.leases.read(select).await?;
        Ok(reply.row()?.optional(0)?.map(claim_time))
    }

    /// Where a `versioned` handler's stream has brought `entity`, if it has seen it.
    pub async fn entity_version(
        &self,
        entity: &[impl AsRef<str>],
        key: &[impl AsRef<str>],
    ) -> Result<Option<EntityVersion>, Error> {
        self.require(Strategy::Versioned, "versions")?;
        let message = self.message_id(key)?;
        let entity = key::entity(self.store.scope()?, &self.record.stream, usable(entity)?);
        let select = Sql::new("SELECT version, claim FROM idem_versions WHERE entity = ?");
        let reply = self.store.leases.read(select.bind(entity)).await?;
        let mut held = reply.map(|row| {
            Ok(EntityVersion {
                version: version::stored_text(&row.get::<Vec<u8>>(0)?),
                set_by_key: row.get::<Digest>(1)? == message,
            })
        })?;
        Ok(held.pop())
    }

    /// The key that [`Tx::outbound_key`](crate::Tx::outbound_key) gives a message for `step`.
    /// `version` is the message's, which a `versioned` handler needs and no other takes.
    pub fn outbound_key(
        &self,
        key: &[impl AsRef<str>],
        version: Option<&str>,
        step: &[impl AsRef<str>],
    ) -> Result<OutboundKey, Error> {
        let version = match version {
            Some(text) => {
                self.require(Strategy::Versioned, "versions")?;
                version::parse(text)?
            }
            None if self.strategy() == Strategy::Versioned.name() => {
                let message = format!(
                    "the outbound keys of {:?} differ for each version; give the message's version",
                    self.record.name
                );
                return Err(Error::new(ErrorKind::InvalidKey, message));
            }
            None => Version::default(),
        };
        let key = key::outbound(self.message_id(key)?, &version, usable(step)?);
        Ok(OutboundKey(key.to_string()))
    }

    /// The message's attempts to call out, as [`Store::attempts_of`] gives them.
    pub async fn attempts(
        &self,
        key: &[impl AsRef<str>],
        version: Option<&str>,
    ) -> Result<Vec<Attempt>, Error> {
        self.store.attempts_of(self.message_id(key)?, version).await
    }

    /// Removes a message's claim, so that **its next delivery applies again**. False if it had none.
    pub async fn forget(&self, key: &[impl AsRef<str>]) -> Result<bool, Error> {
        self.require(Strategy::DedupTable, "claims")?;
        let delete = Sql::new("DELETE FROM idem_claims WHERE digest = ?");
        let delete = delete.bind(self.message_id(key)?);
        Ok(self.store.leases.write(&[delete]).await?.affected > 0)
    }

    /// Claims messages without running the handler, so that **each is a duplicate from now on**.
    /// Returns how many claims were new. Their retention counts from now.
    ///
    /// It commits a few hundred at a time, and is safe to repeat and to run beside the handler.
    pub async fn import(&self, keys: &[Vec<String>]) -> Result<u64, Error> {
        const AT_ONCE: usize = 500;
        self.require(Strategy::DedupTable, "claims")?;
        // Sorted, as the guard takes its locks.
        let digests: Result<BTreeSet<_>, _> = keys.iter().map(|key| self.message_id(key)).collect();
        let handler = key::handler_id(&self.record.name);
        let claim = |digest| Claim {
            digest,
            handler,
            fingerprint: None,
        };
        let claims: Vec<Claim> = digests?.into_iter().map(claim).collect();
        let mut imported = 0;
        for claims in claims.chunks(AT_ONCE) {
            let mut patience = Patience::new(self.store.pool().options().get_acquire_timeout());
            imported += loop {
                match self.commit_claims(claims).await {
                    Ok(won) => break won,
                    Err(error) => patience.outlast(error).await?,
                }
            };
        }
        Ok(imported)
    }

    async fn commit_claims(&self, claims: &[Claim]) -> Result<u64, Error> {
        let wait = self.store.guard_wait;
        let mut lease = self.store.lease(wait).await?;
        let won = DB::claim(&mut lease, &Vec::from_iter(claims), wait).await?;
        // On MySQL, claims that were all there already began nothing.
        lease.begin().await?;
        lease.commit().await?;
        Ok(won.len() as u64)
    }

    fn require(&self, needed: Strategy, kept: &str) -> Result<(), Error> {
        if self.strategy() == needed.name() {
            return Ok(());
        }
        let message = format!(
            "{:?} has the strategy {:?}, which keeps no {kept}; only {:?} does",
            self.record.name,
            self.strategy(),
            needed.name()
        );
        Err(Error::new(ErrorKind::Misuse, message))
    }
}

fn usable<T: AsRef<str>>(parts: &[T]) -> Result<&[T], Error> {
    if parts.iter().all(|part| key::is_usable(part.as_ref())) {
        return Ok(parts);
    }
    let parts: Vec<String> = parts.iter().map(|part| part.as_ref().into()).collect();
    let message = format!(
        "{} has a part that is blank or the nil UUID, which no handler accepts",
        Quoted(&parts)
    );
    Err(Error::new(ErrorKind::InvalidKey, message))
}
