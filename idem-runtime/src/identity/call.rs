//! From the fields of one message to its identity in a store.

use std::borrow::Cow;
use std::sync::Arc;

use super::content::Content;
use super::implementor::Implementor;
use super::{
    Advance, Claim, Fingerprint, Guard, Handler, Identity, InvalidKey, Recall, ReplyCell, Scope,
    Strategy, Version, VersionPart, digest, refuse_placeholder,
};

/// The fields that the attribute read from one message.
#[must_use]
pub struct Call {
    pub(crate) handler: &'static Handler,
    key: Vec<String>,
    entity: Vec<String>,
    version: Version,
    verify: Vec<(&'static str, Option<String>)>,
    pub(crate) reply: Option<ReplyCell>,
    /// The first reason found why the message has no identity.
    fault: Option<InvalidKey>,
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
            reply: None,
            fault: None,
        }
    }

    /// Says that the handler is a method of `T`.
    pub fn method_of<T: ?Sized>(mut self, implementor: &Implementor) -> Self {
        self.fault = implementor.rivals::<T>().map(|[first, second]| {
            InvalidKey(format!(
                "`{}` is a method of both `{first}` and `{second}`, so each would skip the messages that the other \
                 handled; annotate each implementation, under a `name` of its own",
                self.handler.name
            ))
        });
        self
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
        match self.require(path, part) {
            Some(VersionPart(Ok(part))) => self.version = self.version.then(part),
            Some(VersionPart(Err(problem))) => self.refuse(path, problem),
            None => {}
        }
        self
    }

    /// Adds a field that must repeat.
    pub fn verify(mut self, path: &'static str, text: Option<Cow<'_, str>>) -> Self {
        self.verify.push((path, text.map(Cow::into_owned)));
        self
    }

    /// Adds a field of any type that must repeat.
    pub fn verify_content(mut self, path: &'static str, content: Content<'_>) -> Self {
        match content {
            Content::Text(text) => self.verify(path, text),
            // With one more path, the list counts as changed.
            Content::Reordered(text) => self
                .verify("(sorted)", None)
                .verify(path, text.map(Cow::Owned)),
            Content::Unreadable => {
                self.refuse(path, "fails to serialise");
                self
            }
        }
    }

    #[cold]
    fn refuse(&mut self, path: &str, problem: &str) {
        self.fault.get_or_insert(InvalidKey(format!(
            "`{}` got a message whose `{path}` {problem}, so it cannot be compared with other messages; \
             mend that field, or what the attribute says of it",
            self.handler.name
        )));
    }

    fn require<T>(&mut self, path: &'static str, value: Option<T>) -> Option<T> {
        if value.is_none() {
            self.fault.get_or_insert(InvalidKey(format!(
                "`{}` got a message whose `{path}` is absent, blank or the nil UUID, so it cannot be \
                 told from other messages; have the producer set that field",
                self.handler.name
            )));
        }
        value
    }

    pub(crate) fn identify(mut self, scope: &Arc<Scope>) -> Result<Identity, InvalidKey> {
        let handler = self.handler;
        self.fault.map_or(Ok(()), Err)?;
        refuse_placeholder(handler, "key", &self.key)?;
        refuse_placeholder(handler, "entity", &self.entity)?;
        refuse_placeholder(handler, "scope", scope.names())?;
        // Reordering the list in the attribute must not change what is compared.
        self.verify.sort_unstable();
        let fingerprint = (!self.verify.is_empty()).then(|| Fingerprint::of(&self.verify));
        let digest = digest::claim(scope, handler.name, &self.key);
        let guard = match handler.strategy {
            Strategy::DedupTable => Guard::Claim(Claim {
                digest,
                handler: digest::handler_id(handler.name),
                fingerprint,
            }),
            Strategy::Versioned => Guard::Advance(Advance {
                entity: digest::entity(scope, handler.stream(), &self.entity),
                stream: digest::stream_id(handler.stream()),
                scope: scope.id(),
                version: self.version.sortable(),
                claim: digest,
                fingerprint,
            }),
            Strategy::Natural => Guard::None,
        };
        let recall = self.reply.map(|cell| Recall {
            fingerprint: digest::full_fingerprint(&self.verify),
            cell,
        });
        let (scope, key, version) = (Arc::clone(scope), self.key, self.version);
        Ok(Identity {
            handler,
            scope,
            key,
            version,
            digest,
            guard,
            recall,
        })
    }
}

/// The text of an id, if it can identify anything.
pub(crate) fn usable(text: Option<Cow<'_, str>>) -> Option<String> {
    text.filter(|text| digest::is_usable(text))
        .map(Cow::into_owned)
}
