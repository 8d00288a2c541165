//! Confirmed publishing, on a connection of its own.
//!
//! A refused publish closes its channel, and an alarm blocks its connection. On a consumer's
//! connection the first would give back every held message, and the second would stop the acks.

use std::slice;
use std::sync::Arc;

use futures_util::future::join_all;
use lapin::message::BasicReturnMessage;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::protocol::AMQPSoftError;
use lapin::protocol::basic::gen_properties;
use lapin::types::ShortString;
use lapin::{BasicProperties, Channel, Confirmation, Connection};
use tokio::sync::Mutex;

use super::link::{Connect, refusal};
use crate::SinkError;
use crate::source::CALL_LIMIT;

/// What a frame has beside the properties.
const FRAME_OVERHEAD: usize = 20;

pub(super) struct Publication<'a> {
    pub exchange: ShortString,
    pub routing_key: ShortString,
    pub properties: BasicProperties,
    pub body: &'a [u8],
}

pub(super) struct Publisher {
    connect: Arc<Connect>,
    /// Locked for a whole batch, since lapin hands a returned message to any of its confirmations.
    line: Mutex<Line>,
}

#[derive(Default)]
struct Line {
    connection: Option<Connection>,
    /// Taken while in use, so that none with confirmations outstanding is used again.
    channel: Option<Channel>,
}

impl Publisher {
    pub fn new(connect: Arc<Connect>) -> Self {
        Self {
            connect,
            line: Mutex::default(),
        }
    }

    pub async fn publish_one(&self, publication: &Publication<'_>) -> Result<(), SinkError> {
        self.publish(slice::from_ref(publication)).await.remove(0)
    }

    /// Returns a result for each.
    pub async fn publish(&self, batch: &[Publication<'_>]) -> Vec<Result<(), SinkError>> {
        let mut line = self.line.lock().await;
        let mut results = self.publish_together(&mut line, batch).await;
        if batch.len() > 1 {
            // The server closes the channel over one message, and does not say which.
            for (publication, result) in batch.iter().zip(&mut results) {
                if matches!(result, Err(SinkError::Refused(_))) {
                    let alone = self.publish_together(&mut line, slice::from_ref(publication));
                    *result = alone.await.remove(0);
                }
            }
        }
        results
    }

    async fn publish_together(
        &self,
        line: &mut Line,
        batch: &[Publication<'_>],
    ) -> Vec<Result<(), SinkError>> {
        let opened = tokio::time::timeout(CALL_LIMIT, self.open(line)).await;
        let (channel, frame_max) =
            match opened.unwrap_or_else(|late| Err(SinkError::unavailable(late))) {
                Ok(opened) => opened,
                Err(error) => return error.for_all(batch.len()),
            };
        let answers = batch.iter().map(|it| publish(&channel, it, frame_max));
        let mut answers = join_all(answers).await;
        line.channel = Some(channel);

        // Those that came too late to hear why the channel closed.
        let is_refusal = |answer: &_| matches!(answer, Err(SinkError::Refused(_)));
        let has_refusal = answers.iter().any(is_refusal);
        for answer in answers.iter_mut().filter(|_| has_refusal) {
            if matches!(answer, Err(SinkError::Unavailable(_))) {
                *answer = Err(SinkError::refused("the channel closed"));
            }
        }
        let returned: Vec<_> = answers.iter().flatten().filter_map(returned).collect();
        let returned: Vec<_> = returned
            .iter()
            .map(|it| it.properties.message_id().clone())
            .collect();
        let judge = |(publication, answer): (&Publication<'_>, Result<_, _>)| {
            let failure = match answer? {
                _ if returned.contains(publication.properties.message_id()) => "no queue takes it",
                Confirmation::Ack(_) => return Ok(()),
                _ => "a queue refused it, and is probably full",
            };
            Err(SinkError::unavailable(failure))
        };
        batch.iter().zip(answers).map(judge).collect()
    }

    /// A channel in confirm mode, and the size of its largest frame.
    async fn open(&self, line: &mut Line) -> Result<(Channel, usize), SinkError> {
        let connection = match line.connection.take().filter(|it| it.status().connected()) {
            Some(connection) => connection,
            None => (self.connect)().await.map_err(failure)?,
        };
        let connection = line.connection.insert(connection);
        if connection.status().blocked() {
            return Err(SinkError::unavailable("the server has raised an alarm"));
        }
        let frame_max = connection.configuration().frame_max() as usize;
        if let Some(channel) = line.channel.take().filter(|it| it.status().connected()) {
            return Ok((channel, frame_max));
        }
        // One that has fallen silent is not kept.
        let connection = line.connection.take().expect("just put there");
        let channel = connection.create_channel().await.map_err(failure)?;
        let confirms = channel.confirm_select(ConfirmSelectOptions::default());
        confirms.await.map_err(failure)?;
        line.connection = Some(connection);
        Ok((channel, frame_max))
    }
}

async fn publish(
    channel: &Channel,
    publication: &Publication<'_>,
    frame_max: usize,
) -> Result<Confirmation, SinkError> {
    // The server would close the connection.
    let encoded = gen_properties(&publication.properties)(Vec::new().into());
    if encoded.map_or(true, |it| it.write.len() + FRAME_OVERHEAD > frame_max) {
        return Err(SinkError::refused(format!(
            "its headers do not fit in a frame of {frame_max} bytes"
        )));
    }
    let options = BasicPublishOptions {
        mandatory: true,
        ..BasicPublishOptions::default()
    };
    let sent = channel.basic_publish(
        publication.exchange.clone(),
        publication.routing_key.clone(),
        options,
        publication.body,
        publication.properties.clone(),
    );
    sent.await.map_err(failure)?.await.map_err(failure)
}

fn returned(confirmation: &Confirmation) -> Option<&BasicReturnMessage> {
    match confirmation {
        Confirmation::Ack(returned) | Confirmation::Nack(returned) => returned.as_ref(),
        Confirmation::NotRequested => None,
    }
}

fn failure(error: lapin::Error) -> SinkError {
    match refusal(&error) {
        Some(AMQPSoftError::NOTFOUND | AMQPSoftError::ACCESSREFUSED) => SinkError::fatal(error),
        Some(AMQPSoftError::PRECONDITIONFAILED | AMQPSoftError::CONTENTTOOLARGE) => {
            SinkError::refused(error)
        }
        _ => SinkError::unavailable(error),
    }
}
