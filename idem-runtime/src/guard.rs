//! Deciding which messages may run. One message or a whole group takes the same path.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::backend::{Advance, Claim, Session, Sharing, Sql};
use crate::call::{Guard, Identity};
use crate::key::{Digest, Fingerprint};
use crate::lease::{Lease, Patience};
use crate::{Backend, Error, ErrorKind, Outcome, Store};

/// How long past its wait a guard is given up without the database's word: the network may be gone,
/// or SQLite's `busy_timeout` may be longer.
const GRACE: Duration = Duration::from_secs(3);

/// What a message comes to if its transaction commits. `Applied` means that the body must run.
pub(crate) type Verdict = Result<Outcome<()>, Error>;

/// Begins a transaction with the guards of `messages`, in a new one each time that another
/// transaction gets in the way, for up to `wait`.
pub(crate) async fn begin<DB: Backend>(
    store: &Store<DB>,
    messages: &[&Identity],
    wait: Duration,
) -> Result<(Lease<DB>, Vec<Verdict>), Error> {
    let mut lease = store.lease(wait).await?;
    // Time in the pool's queue has its own limit.
    let mut patience = Patience::new(wait);
    loop {
        if messages.len() > 1 {
            lease.sharing = Sharing::Group;
        }
        let judged = judge(&mut lease, messages, patience.left());
        let error = match tokio::time::timeout(patience.left().saturating_add(GRACE), judged).await
        {
            Ok(Ok(verdicts)) => return Ok((lease, verdicts)),
            Ok(Err(error)) => error,
            Err(_) if DB::ONE_WRITER => {
                return Err(Error::new(ErrorKind::Busy, "the database is locked"));
            }
            Err(_) => {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    "the database did not answer the guard in time",
                ));
            }
        };
        lease.ends_between_statements();
        drop(lease);
        patience.outlast(error).await?;
        lease = store.lease(patience.left()).await?;
    }
}

/// Runs the guards in the session's transaction, and gives each message the verdict that it would
/// get if those before it had already committed.
pub(crate) async fn judge<DB: Backend>(
    session: &mut Session<DB>,
    messages: &[&Identity],
    wait: Duration,
) -> Result<Vec<Verdict>, Error> {
    // Sorted, and versions before claims, so that guards take their locks in one order.
    let mut highest = BTreeMap::<Digest, &Advance>::new();
    let mut first = BTreeMap::<Digest, &Claim>::new();
    for message in messages {
        match &message.guard {
            Guard::Advance(advance) => {
                let held = highest.entry(advance.entity).or_insert(advance);
                if advance.version > held.version {
                    *held = advance;
                }
            }
            Guard::Claim(claim) => drop(first.entry(claim.digest).or_insert(claim)),
            Guard::None => {}
        }
    }

    let mut known = Known::default();
    if !highest.is_empty() {
        let advances: Vec<_> = highest.into_values().collect();
        let priors = DB::advance(session, &advances, wait).await?;
        known
            .versions
            .extend(priors.into_iter().map(|prior| (prior.entity, prior.held)));
    }
    if !first.is_empty() {
        let claims: Vec<_> = first.values().copied().collect();
        for won in DB::claim(session, &claims, wait).await? {
            first.remove(&won);
        }
        known
            .claims
            .extend(first.into_keys().map(|lost| (lost, None)));
        known.load_fingerprints(session, messages).await?;
    }
    let verdicts: Vec<_> = messages
        .iter()
        .map(|message| known.admit(message))
        .collect();
    if verdicts.iter().any(admits) {
        session.begin().await?;
    }
    Ok(verdicts)
}

pub(crate) fn admits(verdict: &Verdict) -> bool {
    matches!(verdict, Ok(Outcome::Applied(())))
}

/// What the database held before these messages, updated as each is admitted.
#[derive(Default)]
struct Known {
    claims: HashMap<Digest, Option<Fingerprint>>,
    versions: HashMap<Digest, Option<(Vec<u8>, Digest)>>,
}

impl Known {
    async fn load_fingerprints<DB: Backend>(
        &mut self,
        session: &mut Session<DB>,
        messages: &[&Identity],
    ) -> Result<(), Error> {
        let verifies = |message: &&&Identity| {
            matches!(
                message.guard,
                Guard::Claim(Claim {
                    fingerprint: Some(_),
                    ..
                })
            )
        };
        let repeated = messages
            .iter()
            .filter(verifies)
            .map(|message| message.digest);
        let repeated: Vec<Digest> = repeated
            .filter(|digest| self.claims.contains_key(digest))
            .collect();
        if repeated.is_empty() {
            return Ok(());
        }
        let marks = vec!["?"; repeated.len()].join(",");
        let select = format!(
            "SELECT digest, fingerprint FROM idem_claims WHERE digest IN ({marks}) {}",
            DB::READ_LATEST
        );
        for row in session
            .run(repeated.into_iter().fold(Sql::new(select), Sql::bind))
            .await?
            .rows
        {
            self.claims
                .insert(row.get(0)?, row.optional(1)?.map(Fingerprint));
        }
        Ok(())
    }

    fn admit(&mut self, message: &Identity) -> Verdict {
        match &message.guard {
            Guard::Claim(claim) => self.admit_claim(claim, message),
            Guard::Advance(advance) => self.admit_version(advance, message),
            Guard::None => Ok(Outcome::Applied(())),
        }
    }

    fn admit_claim(&mut self, claim: &Claim, message: &Identity) -> Verdict {
        let Some(earlier) = self.claims.get(&claim.digest) else {
            self.claims.insert(claim.digest, claim.fingerprint);
            return Ok(Outcome::Applied(()));
        };
        if earlier
            .zip(claim.fingerprint)
            .is_some_and(|(earlier, this)| earlier.contradicts(this))
        {
            let message = format!(
                "`{}` already handled {message} with other values in its `verify` fields. These are two \
                 messages with one key; key the handler on an id that is unique to each message",
                message.handler.name
            );
            return Err(Error::new(ErrorKind::KeyConflict, message));
        }
        Ok(Outcome::Duplicate)
    }

    fn admit_version(&mut self, advance: &Advance, message: &Identity) -> Verdict {
        let held = self
            .versions
            .get_mut(&advance.entity)
            .ok_or(sqlx::Error::RowNotFound)?;
        match held {
            Some((version, _)) if advance.version < *version => Ok(Outcome::Stale),
            Some((version, claim)) if advance.version == *version && advance.claim == *claim => {
                Ok(Outcome::Duplicate)
            }
            Some((version, _)) if advance.version == *version => {
                let message = format!(
                    "`{}` got {message}, but another message already set that version of the entity in stream \
                     {:?}; have the producer give each change its own version",
                    message.handler.name,
                    message.handler.stream()
                );
                Err(Error::new(ErrorKind::KeyConflict, message))
            }
            _ => {
                *held = Some((advance.version.clone(), advance.claim));
                Ok(Outcome::Applied(()))
            }
        }
    }
}
