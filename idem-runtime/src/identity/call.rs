//! From the fields of one message to its identity in a store.

use std::borrow::Cow;
use std::sync::Arc;

use super::{
    Advance, Claim, Fingerprint, Guard, Handler, Identity, InvalidKey, Scope, Strategy, Version,
    VersionPart, digest,
};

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

    pub(crate) fn identify(mut self, scope: &Arc<Scope>) -> Result<Identity, InvalidKey> {
        let handler = self.handler;
        if let Some(path) = self.unusable {
            let message = format!(
                "`{}` got a message whose `{path}` is absent, blank or the nil UUID, so it cannot be \
                 told from other messages; have the producer set that field",
                handler.name
            );
            return Err(InvalidKey(message));
        }
        let digest = digest::claim(scope, handler.name, &self.key);
        let guard = match handler.strategy {
            Strategy::DedupTable => {
                // Reordering the list in the attribute must not change what is compared.
                self.verify.sort_unstable();
                let fingerprint = (!self.verify.is_empty()).then(|| Fingerprint::of(&self.verify));
                Guard::Claim(Claim {
                    digest,
                    handler: digest::handler_id(handler.name),
                    fingerprint,
                })
            }
            Strategy::Versioned => Guard::Advance(Advance {
                entity: digest::entity(scope, handler.stream(), &self.entity),
                stream: digest::stream_id(handler.stream()),
                scope: scope.id(),
                version: self.version.sortable(),
                claim: digest,
            }),
            Strategy::Natural => Guard::None,
        };
        let (scope, key, version) = (Arc::clone(scope), self.key, self.version);
        Ok(Identity {
            handler,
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
    text.filter(|text| digest::is_usable(text))
        .map(Cow::into_owned)
}
