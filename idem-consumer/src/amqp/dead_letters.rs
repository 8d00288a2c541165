//! A consumer's own queue for dead letters.

use std::sync::Arc;
use std::time::Duration;

use lapin::protocol::AMQPSoftError;
use lapin::types::ShortString;
use lapin::{BasicProperties, Connection};
use tokio::time::timeout;

use super::link::{self, Connect, queue_name, refusal};
use super::publisher::{Publication, Publisher};
use crate::sink::was_taken;
use crate::{SinkError, SourceError};

const CONFIRM_LIMIT: Duration = Duration::from_secs(3);

pub(super) struct DeadLetterQueue {
    name: String,
    publisher: Publisher,
}

impl DeadLetterQueue {
    pub fn new(name: String, connect: Arc<Connect>) -> Self {
        Self {
            name,
            publisher: Publisher::new(connect),
        }
    }

    /// Refuses a queue that is missing or forbidden, before any message is delivered.
    pub async fn check(&self, connection: &Connection) -> Result<(), SourceError> {
        let name = &self.name;
        if let Err(error) = link::waiting(connection, queue_name(name)?).await
            && refusal(&error) == Some(&AMQPSoftError::NOTFOUND)
        {
            return Err(SourceError::fatal(format!(
                "the dead-letter queue {name:?} does not exist; declare it"
            )));
        }
        // Only a publish shows the permission. This one reaches no queue.
        let nowhere = queue_name(&format!("idem-{}", uuid::Uuid::new_v4()))?;
        match self.publish(nowhere, &[], BasicProperties::default()).await {
            Err(SinkError::Fatal(_)) => Err(SourceError::fatal(format!(
                "this user cannot publish to the dead-letter queue {name:?}; give it write permission on `amq.default`"
            ))),
            _ => Ok(()),
        }
    }

    /// Whether the server confirmed the copy. If not, the store has to take the message.
    pub async fn send(
        &self,
        body: &[u8],
        properties: BasicProperties,
    ) -> Result<bool, SourceError> {
        let queue = queue_name(&self.name)?;
        Ok(was_taken(self.publish(queue, body, properties).await))
    }

    async fn publish(
        &self,
        queue: ShortString,
        body: &[u8],
        properties: BasicProperties,
    ) -> Result<(), SinkError> {
        let publication = Publication {
            exchange: ShortString::default(),
            routing_key: queue,
            properties,
            body,
        };
        let sent = timeout(CONFIRM_LIMIT, self.publisher.publish_one(&publication)).await;
        sent.map_err(SinkError::unavailable)?
    }
}
