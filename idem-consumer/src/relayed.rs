//! A message from another service's outbox, with the id that tells its copies.

use idem_runtime::outbox::ID_HEADER;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::{BoxError, Message, json};

/// A body that a [`Relay`](crate::Relay) sent, with its id. A handler that takes one has `key = "id"`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relayed<M> {
    /// The `idem-id` header, which every copy of the message has.
    pub id: Uuid,
    /// The decoded body.
    pub body: M,
}

impl<M> Relayed<M> {
    /// Pairs a body that you decoded with its message's id.
    ///
    /// # Errors
    ///
    /// If the message has no such id.
    pub fn new(message: &Message, body: M) -> Result<Self, BoxError> {
        let id = message.header(ID_HEADER).map(Uuid::try_parse_ascii);
        let Some(Ok(id)) = id else {
            return Err("it has no UUID in an `idem-id` header, so no relay sent it; key its handler on an id in \
                        its body"
                .into());
        };
        Ok(Self { id, body })
    }

    /// A decoder of JSON, for [`Consumer::run_with`](crate::Consumer::run_with).
    ///
    /// # Errors
    ///
    /// If the message has no id, or its body is not JSON of this shape.
    pub fn json(message: &Message) -> Result<Option<Self>, BoxError>
    where
        M: DeserializeOwned,
    {
        Self::new(message, json(message)?).map(Some)
    }
}
