//! What a guard's result means for each message.

use std::collections::HashMap;

use crate::identity::{Advance, Claim, Digest, Fingerprint, Guard, Identity};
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
}

impl Known {
    pub(super) fn judge(&mut self, message: &Identity) -> Verdict {
        match &message.guard {
            Guard::Claim(claim) => self.judge_claim(claim, message),
            Guard::Advance(advance) => self.judge_version(advance, message),
            Guard::None => Verdict::Run,
        }
    }

    fn judge_claim(&mut self, claim: &Claim, message: &Identity) -> Verdict {
        let Some(earlier) = self.claims.get(&claim.digest) else {
            self.claims.insert(claim.digest, claim.fingerprint);
            return Verdict::Run;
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
        match held {
            Some((version, _)) if advance.version < *version => Verdict::Stale,
            Some((version, claim)) if advance.version == *version && advance.claim == *claim => {
                Verdict::Duplicate
            }
            Some((version, _)) if advance.version == *version => {
                let message = format!(
                    "`{}` got {message}, but another message already set that version of the entity in stream \
                     {:?}; have the producer give each change its own version",
                    message.handler.name,
                    message.handler.stream()
                );
                Verdict::Refuse(Error::new(ErrorKind::KeyConflict, message))
            }
            _ => {
                *held = Some((advance.version.clone(), advance.claim));
                Verdict::Run
            }
        }
    }
}
