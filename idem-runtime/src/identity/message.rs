//! A message as idem knows it, and the row that it has to win.

use std::fmt;
use std::sync::Arc;

use super::{Digest, Fingerprint, Handler, Recall, Scope, Version};

/// One message, for one handler, in one scope.
pub(crate) struct Identity {
    pub(crate) handler: &'static Handler,
    pub(crate) scope: Arc<Scope>,
    pub(crate) key: Vec<String>,
    pub(crate) version: Version,
    pub(crate) digest: Digest,
    pub(crate) guard: Guard,
    pub(crate) recall: Option<Recall>,
}

/// What a message has to win in the database before its body may run.
pub(crate) enum Guard {
    Claim(Claim),
    Advance(Advance),
    None,
}

/// A row of `idem_claims`.
pub(crate) struct Claim {
    pub(crate) digest: Digest,
    pub(crate) handler: i32,
    pub(crate) fingerprint: Option<Fingerprint>,
}

/// A candidate for a row of `idem_versions`.
pub(crate) struct Advance {
    pub(crate) entity: Digest,
    pub(crate) stream: i64,
    pub(crate) scope: i64,
    pub(crate) version: Vec<u8>,
    /// The message that carries this version.
    pub(crate) claim: Digest,
    pub(crate) fingerprint: Option<Fingerprint>,
}

impl Guard {
    pub(crate) fn shares_row_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Claim(this), Self::Claim(other)) => this.digest == other.digest,
            (Self::Advance(this), Self::Advance(other)) => this.entity == other.entity,
            _ => false,
        }
    }
}

/// Names the message for people, with its producer's text escaped and cut short.
impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key {}", Quoted(&self.key))?;
        if !self.version.0.is_empty() {
            write!(
                f,
                " at version {}",
                self.version.spelt(self.handler.version)
            )?;
        }
        if !self.scope.names().is_empty() {
            write!(f, " in scope {}", Quoted(self.scope.names()))?;
        }
        Ok(())
    }
}

/// Other people's text, made safe for a log line.
pub(crate) struct Quoted<'a>(pub(crate) &'a [String]);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_BYTES: usize = 256;
        for (index, part) in self.0.iter().enumerate() {
            let space = if index == 0 { "" } else { " " };
            let shown = &part[..part.floor_char_boundary(SHOWN_BYTES)];
            let cut = if shown.len() < part.len() { "…" } else { "" };
            write!(f, "{space}{shown:?}{cut}")?;
        }
        Ok(())
    }
}

impl Identity {
    /// The row that its guard locks.
    pub(crate) fn row(&self) -> Digest {
        match &self.guard {
            Guard::Advance(advance) => advance.entity,
            Guard::Claim(_) | Guard::None => self.digest,
        }
    }
}
