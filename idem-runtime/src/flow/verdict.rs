//! What a guard's result means for each message.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};

use crate::identity::{
    Advance, Claim, Digest, Fingerprint, Guard, Identity, digest, linked_handlers,
};
use crate::tables::fingerprints;
use crate::tables::versions::Held;
use crate::{Error, ErrorKind};

/// What a message comes to, if its transaction commits.
pub(crate) enum Verdict {
    /// The body must run.
    Run,
    Duplicate,
    Stale,
    Refuse(Error),
}

impl Verdict {
    pub(crate) fn runs(&self) -> bool {
        matches!(self, Self::Run)
    }
}

/// What the database held before some messages, updated as each is judged.
#[derive(Default)]
pub(super) struct Known {
    pub(super) claims: HashMap<Digest, Option<Fingerprint>>,
    pub(super) versions: HashMap<Digest, Option<Held>>,
    /// For some entities, a version and the `verify` fields of the message that set it.
    pub(super) fingerprints: HashMap<Digest, (Vec<u8>, Fingerprint)>,
    /// The entities among those whose fingerprint is not stored yet.
    advanced: BTreeSet<Digest>,
}

impl Known {
    /// The entities whose held version is repeated by a message with `verify` fields.
    pub(super) fn entities_to_verify<'a>(
        &self,
        guards: impl Iterator<Item = &'a Guard>,
    ) -> Vec<Digest> {
        let repeated = guards.filter_map(|guard| {
            let Guard::Advance(advance) = guard else {
                return None;
            };
            let (held, _) = self.versions.get(&advance.entity)?.as_ref()?;
            (advance.fingerprint.is_some() && advance.version == *held).then_some(advance.entity)
        });
        repeated.collect()
    }

    pub(super) fn new_fingerprints(&self) -> Vec<fingerprints::Row> {
        let row = |entity: &Digest| (*entity, self.fingerprints[entity].clone());
        self.advanced.iter().map(row).collect()
    }

    pub(super) fn judge(&mut self, message: &Identity) -> Verdict {
        match &message.guard {
            Guard::Claim(claim) => self.judge_claim(claim, message),
            Guard::Advance(advance) => self.judge_version(advance, message),
            Guard::None => Verdict::Run,
        }
    }

    fn judge_claim(&mut self, claim: &Claim, message: &Identity) -> Verdict {
        let earlier = match self.claims.entry(claim.digest) {
            Entry::Occupied(earlier) => *earlier.get(),
            Entry::Vacant(free) => {
                free.insert(claim.fingerprint);
                return Verdict::Run;
            }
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
            return Verdict::Refuse(Error::new(ErrorKind::KeyConflict, message));
        }
        Verdict::Duplicate
    }

    fn judge_version(&mut self, advance: &Advance, message: &Identity) -> Verdict {
        let Some(held) = self.versions.get_mut(&advance.entity) else {
            return Verdict::Refuse(sqlx::Error::RowNotFound.into());
        };
        let conflict = match held {
            Some((version, _)) if advance.version < *version => return Verdict::Stale,
            Some((version, claim)) if advance.version == *version && advance.claim != *claim => {
                rival(message, *claim)
            }
            Some((version, _)) if advance.version == *version => {
                let earlier = self
                    .fingerprints
                    .get(&advance.entity)
                    .filter(|(of, _)| of == version);
                let both = earlier.zip(advance.fingerprint);
                if !both.is_some_and(|((_, earlier), this)| earlier.contradicts(this)) {
                    return Verdict::Duplicate;
                }
                "it already applied that version with other values in its `verify` fields. These are two changes \
                 with one version; add a part to `version` that orders them"
                    .to_owned()
            }
            _ => {
                *held = Some((advance.version.clone(), advance.claim));
                if let Some(fingerprint) = advance.fingerprint {
                    self.fingerprints
                        .insert(advance.entity, (advance.version.clone(), fingerprint));
                    self.advanced.insert(advance.entity);
                }
                return Verdict::Run;
            }
        };
        let message = format!("`{}` got {message}, but {conflict}", message.handler.name);
        Verdict::Refuse(Error::new(ErrorKind::KeyConflict, message))
    }
}

/// Who set the message's version under `claim`, and what to do about it. If that was this very message
/// in another handler, `Duplicate` would hide that this handler never gets to run.
fn rival(message: &Identity, claim: Digest) -> String {
    let stream = message.handler.stream();
    let mut handlers = linked_handlers().into_iter();
    match handlers.find(|other| digest::claim(&message.scope, other.name, &message.key) == claim) {
        Some(other) => format!(
            "`{}` already applied it in stream {stream:?}, whose handlers share each version; send a message to \
             one of them, or give each a `stream` of its own if both need it",
            other.name
        ),
        None => format!(
            "another message already set that version of the entity in stream {stream:?}; have the producer give \
             each change its own version"
        ),
    }
}
