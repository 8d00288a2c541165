//! One handler's claims and keys.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use uuid::Uuid;

use super::attempts::parse_version;
use super::{Attempt, StoredReply, names};
use crate::db::{Purpose, retry};
use crate::identity::key_type::{self, KeyType};
use crate::identity::{Claim, Quoted, Strategy, Version, digest};
use crate::tables::handlers::{self, Stored};
use crate::tables::identities::History;
use crate::tables::{claims, partitions, replies, retentions, versions};
use crate::upkeep::replies::are_in_reach;
use crate::{Backend, Error, ErrorKind, Layout, OutboundKey, Result, Store};

/// A handler that the database knows, in the scope of the store that found it.
///
/// A key is given as the text of each of its [fields](Self::key_fields), in their order. It is read as
/// the field's [type](Self::key_types), so a UUID may be in upper case.
///
/// # Errors
///
/// Besides database errors, each method refuses a key with the wrong number of parts, or with
/// one that is blank or not of its type, and a question that the handler's strategy cannot answer.
#[derive(Debug)]
pub struct StoredHandler<'a, DB: Backend> {
    store: &'a Store<DB>,
    stored: Stored,
    key_fields: Vec<String>,
    key_types: Vec<KeyType>,
}

/// Where an entity of a `versioned` handler stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EntityVersion {
    /// The highest version that was applied, such as `7`, `7,120,0`, `0x55AE` or `2027-01-31T09:30:00Z`.
    pub version: String,
    /// Whether the message that was asked about is the one that set it.
    pub set_by_key: bool,
}

impl EntityVersion {
    /// Whether `version` is this one, however it is spelt.
    ///
    /// # Errors
    ///
    /// If it is no version.
    pub fn is(&self, version: &str) -> Result<bool> {
        Ok(Some(parse_version(version)?) == Version::parse(&self.version))
    }
}

impl<DB: Backend> Store<DB> {
    /// The handler that some program registered under `name`.
    ///
    /// # Errors
    ///
    /// If there is none, the error gives the nearest names.
    pub async fn handler(&self, name: &str) -> Result<StoredHandler<'_, DB>> {
        let mut known = handlers::load(&self.db).await?;
        if let Some(index) = known.iter().position(|stored| stored.name == name) {
            let stored = known.swap_remove(index);
            let field = |path| if path == "_" { "id" } else { path }.to_owned();
            let history = History::load(&self.db).await?;
            let types = history.values(name, key_type::ASPECT);
            return Ok(StoredHandler {
                key_types: key_type::recorded(&stored.key_paths, &types),
                store: self,
                key_fields: stored.key_paths.split(", ").map(field).collect(),
                stored,
            });
        }
        let message = format!(
            "this database knows no handler named {name:?}.{} A new handler becomes known when a program that \
             contains it runs `Store::open` here; that program need not handle any message",
            names::suggest(name, known.iter().map(|stored| &*stored.name))
        );
        Err(Error::new(ErrorKind::Registration, message))
    }
}

#[allow(clippy::missing_errors_doc, reason = "the type lists them")]
impl<DB: Backend> StoredHandler<'_, DB> {
    /// `dedup_table`, `versioned` or `natural`.
    #[must_use]
    pub fn strategy(&self) -> &str {
        &self.stored.strategy
    }

    /// The paths in its `key` option. A parameter that is itself the key is called `id`.
    #[must_use]
    pub fn key_fields(&self) -> &[String] {
        &self.key_fields
    }

    /// The type of each of those.
    #[must_use]
    pub fn key_types(&self) -> &[KeyType] {
        &self.key_types
    }

    /// Whether it is known to make outbound calls.
    #[must_use]
    pub fn calls_out(&self) -> bool {
        self.stored.calls_out
    }

    /// How long its claims are kept at least. `None` is forever.
    #[must_use]
    pub fn retention(&self) -> Option<Duration> {
        self.stored.retention()
    }

    /// Sets that, in all scopes. It is the only way to lower it, after which **pruned messages apply
    /// again**. A program whose attribute asks for longer raises it again when it starts.
    pub async fn set_retention(&mut self, retention: Option<Duration>) -> Result<()> {
        const ALLOWED: RangeInclusive<Duration> =
            Duration::from_secs(1)..=Duration::from_hours(100 * 366 * 24);
        self.require(Strategy::DedupTable, "claims")?;
        let secs = match retention {
            None => retentions::FOREVER,
            Some(time) if ALLOWED.contains(&time) => {
                time.as_secs().cast_signed() + i64::from(time.subsec_nanos() > 0)
            }
            Some(_) => {
                let message = "a retention is from a second to 100 years, or forever";
                return Err(Error::new(ErrorKind::Misuse, message));
            }
        };
        retentions::set(&self.store.db, self.stored.id, secs).await?;
        *self = self.store.handler(&self.stored.name).await?;
        Ok(())
    }

    /// The digest that stands for a message in idem's tables.
    pub fn message_id(&self, key: &[impl AsRef<str>]) -> Result<Uuid> {
        let parts = self.key_fields.len();
        if key.len() != parts {
            let message = format!(
                "the key of {:?} is `{}`, so it takes {parts} value(s), not {}",
                self.stored.name,
                self.key_fields.join(", "),
                key.len()
            );
            return Err(Error::new(ErrorKind::InvalidKey, message));
        }
        let read = |at: usize| {
            let (written, key_type) = (key[at].as_ref(), self.key_types[at]);
            key_type.key_text(written).ok_or_else(|| {
                let (field, written) = (&self.key_fields[at], [written.to_owned()]);
                let message = format!("`{field}` is {key_type}, and {} is not", Quoted(&written));
                Error::new(ErrorKind::InvalidKey, message)
            })
        };
        let key: Vec<_> = (0..parts).map(read).collect::<Result<_>>()?;
        let scope = self.store.scope.checked()?;
        Ok(digest::claim(scope, &self.stored.name, usable(&key)?))
    }

    /// When a `dedup_table` handler processed the message, if its claim is still kept.
    pub async fn claimed_at(&self, key: &[impl AsRef<str>]) -> Result<Option<SystemTime>> {
        self.require(Strategy::DedupTable, "claims")?;
        claims::claimed_at(&self.store.db, self.message_id(key)?).await
    }

    /// What a handler with `replay` returned for the message, if that is still kept.
    pub async fn reply(&self, key: &[impl AsRef<str>]) -> Result<Option<StoredReply>> {
        self.require(Strategy::DedupTable, "replies")?;
        let digest = self.message_id(key)?;
        if !are_in_reach(self.store).await? {
            return Ok(None);
        }
        replies::get(&self.store.db, digest).await
    }

    /// Where a `versioned` handler's stream has brought `entity`, if it has seen it.
    pub async fn entity_version(
        &self,
        entity: &[impl AsRef<str>],
        key: &[impl AsRef<str>],
    ) -> Result<Option<EntityVersion>> {
        self.require(Strategy::Versioned, "versions")?;
        let message = self.message_id(key)?;
        let entity = digest::entity(
            self.store.scope.checked()?,
            &self.stored.stream,
            usable(entity)?,
        );
        let held = versions::get(&self.store.db, entity).await?;
        let history = History::load(&self.store.db).await?;
        let paths = history.values(&self.stored.name, "version").pop();
        Ok(held.map(|(version, claim)| EntityVersion {
            version: Version(version).spelt(paths.unwrap_or_default()),
            set_by_key: claim == message,
        }))
    }

    /// The key that [`Tx::outbound_key`](crate::Tx::outbound_key) gives a message for `step`.
    /// `version` is the message's, which a `versioned` handler needs and no other takes.
    pub fn outbound_key(
        &self,
        key: &[impl AsRef<str>],
        version: Option<&str>,
        step: &[impl AsRef<str>],
    ) -> Result<OutboundKey> {
        let version = match version {
            Some(text) => {
                self.require(Strategy::Versioned, "versions")?;
                parse_version(text)?
            }
            None if self.strategy() == Strategy::Versioned.name() => {
                let message = format!(
                    "the outbound keys of {:?} differ for each version; give the message's version",
                    self.stored.name
                );
                return Err(Error::new(ErrorKind::InvalidKey, message));
            }
            None => Version::default(),
        };
        let key = digest::outbound(self.message_id(key)?, &version, usable(step)?);
        Ok(OutboundKey(key.to_string()))
    }

    /// The message's attempts to call out, as [`Store::attempts_of`] gives them.
    pub async fn attempts(
        &self,
        key: &[impl AsRef<str>],
        version: Option<&str>,
    ) -> Result<Vec<Attempt>> {
        self.store.attempts_of(self.message_id(key)?, version).await
    }

    /// Removes a message's claim and any reply, so that **its next delivery applies again**. False if
    /// it had no claim.
    pub async fn forget(&self, key: &[impl AsRef<str>]) -> Result<bool> {
        self.require(Strategy::DedupTable, "claims")?;
        let (digest, mut statements) = (self.message_id(key)?, Vec::new());
        if self.store.layout().await? == Layout::Partitioned {
            // A copy of the claim that is on its way to another partition would be missed.
            statements.push(partitions::pause_carrying::<DB>());
        }
        // First, so that a call which commits meanwhile cannot keep its claim and lose its reply.
        if are_in_reach(self.store).await? {
            statements.push(replies::delete(&[digest]));
        }
        statements.push(claims::delete::<DB>(&[digest]));
        Ok(self.store.db.write(&statements).await?.affected > 0)
    }

    /// Claims messages without running the handler, so that **each is a duplicate from now on**.
    /// Returns how many claims were new. Their retention counts from now.
    ///
    /// It commits a few hundred at a time, and is safe to repeat and to run beside the handler.
    pub async fn import(&self, keys: &[Vec<String>]) -> Result<u64> {
        const AT_ONCE: usize = 500;
        self.require(Strategy::DedupTable, "claims")?;
        // Sorted, as the guard takes its locks.
        let digests: Result<BTreeSet<_>, _> = keys.iter().map(|key| self.message_id(key)).collect();
        let handler = digest::handler_id(&self.stored.name);
        let claim = |digest| Claim {
            digest,
            handler,
            fingerprint: None,
        };
        let claims: Vec<Claim> = digests?.into_iter().map(claim).collect();
        let (mut imported, has_replies) = (0, are_in_reach(self.store).await?);
        for claims in claims.chunks(AT_ONCE) {
            let commit = |_| self.commit_claims(claims, has_replies);
            imported += retry(self.store.db.patience(), commit).await?;
        }
        Ok(imported)
    }

    async fn commit_claims(&self, claims: &[Claim], has_replies: bool) -> Result<u64> {
        let wait = self.store.guard_wait;
        let mut transaction = self
            .store
            .db
            .transaction(Purpose::Write, None, wait)
            .await?;
        let taken = claims::insert(&mut transaction, &Vec::from_iter(claims), false, wait).await?;
        let digests = claims.iter().map(|claim| claim.digest);
        let new: Vec<_> = digests.filter(|digest| !taken.contains(digest)).collect();
        if has_replies && !new.is_empty() {
            // Any that are there answered a former claim.
            transaction.run(replies::delete(&new)).await?;
        }
        transaction.commit().await?;
        Ok(new.len() as u64)
    }

    fn require(&self, needed: Strategy, kept: &str) -> Result<()> {
        if self.strategy() == needed.name() {
            return Ok(());
        }
        let message = format!(
            "{:?} has the strategy {:?}, which keeps no {kept}; only {:?} does",
            self.stored.name,
            self.strategy(),
            needed.name()
        );
        Err(Error::new(ErrorKind::Misuse, message))
    }
}

fn usable<T: AsRef<str>>(parts: &[T]) -> Result<&[T]> {
    if parts.iter().all(|part| digest::is_usable(part.as_ref())) {
        return Ok(parts);
    }
    let parts: Vec<String> = parts.iter().map(|part| part.as_ref().into()).collect();
    let message = format!(
        "{} has a part that is blank or the nil UUID, which no handler accepts",
        Quoted(&parts)
    );
    Err(Error::new(ErrorKind::InvalidKey, message))
}
