//! Publishes dead letters, on a connection of their own.
//!
//! A refused publish closes its channel, and an alarm blocks its connection. On the consumer's
//! connection the first would give back every held message, and the second would stop the acks.

use std::time::Duration;

use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::protocol::AMQPSoftError;
use lapin::types::ShortString;
use lapin::{BasicProperties, Confirmation};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::link::{self, Connect, Link, queue_name, refusal};
use crate::SourceError;

const CONFIRM_LIMIT: Duration = Duration::from_secs(3);

pub(super) struct DeadLetterQueue {
    name: String,
    /// Locked while publishing, since a returned message does not say which publish it answers.
    link: Mutex<Option<Link>>,
}

impl DeadLetterQueue {
    pub fn new(name: String) -> Self {
        Self {
            name,
            link: Mutex::default(),
        }
    }

    /// Refuses a queue that is missing or forbidden, before any message is delivered.
    pub async fn check(&self, connect: &Connect) -> Result<(), SourceError> {
        let (name, mut link) = (&self.name, self.link.lock().await);
        let open = opened(&mut link, connect)
            .await
            .map_err(SourceError::unavailable)?;
        if let Err(error) = link::waiting(&open.connection, queue_name(name)?).await
            && refusal(&error) == Some(&AMQPSoftError::NOTFOUND)
        {
            return Err(SourceError::fatal(format!(
                "the dead-letter queue {name:?} does not exist; declare it"
            )));
        }
        // Only a publish shows the permission. This one reaches no queue.
        let nowhere = queue_name(&format!("idem-{}", uuid::Uuid::new_v4()))?;
        let probe = publish(open, nowhere, &[], BasicProperties::default());
        match timeout(CONFIRM_LIMIT, probe).await {
            Ok(Err(error)) if refusal(&error) == Some(&AMQPSoftError::ACCESSREFUSED) => {
                Err(SourceError::fatal(format!(
                    "this user cannot publish to the dead-letter queue {name:?}; give it write permission on `amq.default`"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Whether the server confirmed the copy. If not, the store has to take the message.
    pub async fn send(
        &self,
        connect: &Connect,
        body: &[u8],
        properties: BasicProperties,
    ) -> Result<bool, SourceError> {
        let name = queue_name(&self.name)?;
        let send = async {
            let mut link = self.link.lock().await;
            let open = opened(&mut link, connect).await?;
            if open.connection.status().blocked() {
                return Ok(Some("the server has raised an alarm"));
            }
            lapin::Result::Ok(match publish(open, name, body, properties).await? {
                Confirmation::Ack(None) => None,
                Confirmation::Ack(Some(_)) => Some("the queue does not exist"),
                _ => Some("the queue refused it"),
            })
        };
        let reason = match timeout(CONFIRM_LIMIT, send).await {
            Ok(Ok(None)) => return Ok(true),
            Ok(Ok(Some(reason))) => reason.to_owned(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the server did not confirm it".to_owned(),
        };
        tracing::warn!(
            reason,
            "cannot publish a dead letter; parking it in the store"
        );
        Ok(false)
    }
}

async fn opened<'a>(link: &'a mut Option<Link>, connect: &Connect) -> lapin::Result<&'a Link> {
    if let Some(open) = link.take().filter(|open| open.channel.status().connected()) {
        return Ok(link.insert(open));
    }
    let open = Link::open(connect).await?;
    open.channel
        .confirm_select(ConfirmSelectOptions::default())
        .await?;
    Ok(link.insert(open))
}

async fn publish(
    link: &Link,
    queue: ShortString,
    body: &[u8],
    properties: BasicProperties,
) -> lapin::Result<Confirmation> {
    let options = BasicPublishOptions {
        mandatory: true,
        ..BasicPublishOptions::default()
    };
    link.channel
        .basic_publish(ShortString::default(), queue, options, body, properties)
        .await?
        .await
}
