//! From the fields of one message to its identity in a store.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use crate::backend::{Advance, Claim};
use crate::handler::{Handler, Strategy};
use crate::key::{self, Digest, Fingerprint, Scope, Version, VersionPart};
use crate::registry::Registered;
use crate::{Backend, Error, ErrorKind, Store};

/// The fields that the attribute read from one message.
#[must_use]
pub struct Call {
    pub(crate) handler: &'static Handler,
    key: Vec<String>,
    entity: Vec<String>,
    version: Version,
    verify: Vec<(&'static str, Option<String>)>,
    /// The path of the first field that had no usable value.
    unusable: Option<&'static str>,
}

impl Call {
    /// A call with no fields yet.
    pub fn new(handler: &'static Handler) -> Self {
        Self {
            handler,
            key: Vec::new(),
            entity: Vec::new(),
            version: Version::default(),
            verify: Vec::new(),
            unusable: None,
        }
    }

    /// Adds the next part of the key.
    pub fn key(mut self, path: &'static str, text: Option<Cow<'_, str>>) -> Self {
        let part = self.require(path, usable(text));
        self.key.extend(part);
        self
    }

    /// Adds the next part of the entity.
    pub fn entity(mut self, path: &'static str, text: Option<Cow<'_, str>>) -> Self {
        let part = self.require(path, usable(text));
        self.entity.extend(part);
        self
    }

    /// Adds the next part of the version.
    pub fn version(mut self, path: &'static str, part: Option<VersionPart>) -> Self {
        let part = self.require(path, part);
        self.version.0.extend(part);
        self
    }

    /// Adds a field that must repeat.
    pub fn verify(mut self, path: &'static str, text: Option<Cow<'_, str>>) -> Self {
        self.verify.push((path, text.map(Cow::into_owned)));
        self
    }

    fn require<T>(&mut self, path: &'static str, value: Option<T>) -> Option<T> {
        if value.is_none() {
            self.unusable.get_or_insert(path);
        }
        value
    }

    pub(crate) fn identify<DB: Backend>(mut self, store: &Store<DB>) -> Result<Identity, Error> {
        let (handler, scope) = (self.handler, store.scope()?);
        if let Some(path) = self.unusable {
            let message = format!(
                "`{}` got a message whose `{path}` is absent, blank or the nil UUID, so it cannot be \
                 told from other messages; have the producer set that field",
                handler.name
            );
            return Err(Error::new(ErrorKind::InvalidKey, message));
        }
        let registered = store.registered(handler)?;
        let digest = key::claim(scope, handler.name, &self.key);
        let guard = match handler.strategy {
            Strategy::DedupTable => {
                // Reordering the list in the attribute must not change what is compared.
                self.verify.sort_unstable();
                let fingerprint = (!self.verify.is_empty()).then(|| Fingerprint::of(&self.verify));
                Guard::Claim(Claim {
                    digest,
                    handler: registered.id,
                    fingerprint,
                })
            }
            Strategy::Versioned => Guard::Advance(Advance {
                entity: key::entity(scope, handler.stream(), &self.entity),
                stream: key::stream_id(handler.stream()),
                scope: scope.id(),
                version: self.version.sortable(),
                claim: digest,
            }),
            Strategy::Natural => Guard::None,
        };
        let (scope, key, version) = (Arc::clone(scope), self.key, self.version);
        Ok(Identity {
            handler,
            registered,
            scope,
            key,
            version,
            digest,
            guard,
        })
    }
}

/// The text of an id, if it can identify anything.
pub(crate) fn usable(text: Option<Cow<'_, str>>) -> Option<String> {
    text.filter(|text| key::is_usable(text))
        .map(Cow::into_owned)
}

/// One message, for one handler, in one scope.
pub(crate) struct Identity {
    pub(crate) handler: &'static Handler,
    pub(crate) registered: Arc<Registered>,
    pub(crate) scope: Arc<Scope>,
    pub(crate) key: Vec<String>,
    pub(crate) version: Version,
    pub(crate) digest: Digest,
    pub(crate) guard: Guard,
}

/// What a message has to win in the database before its body may run.
pub(crate) enum Guard {
    Claim(Claim),
    Advance(Advance),
    None,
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
            write!(f, " at version {}", self.version)?;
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
