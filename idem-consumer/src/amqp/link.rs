//! A connection and its one channel.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use lapin::options::QueueDeclareOptions;
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, Connection, ErrorKind};

use crate::SourceError;

pub(super) type Connect = dyn Fn() -> BoxFuture<'static, lapin::Result<Connection>> + Send + Sync;

pub(super) struct Link {
    pub connection: Arc<Connection>,
    pub channel: Channel,
}

impl Link {
    pub async fn open(connect: &Connect) -> lapin::Result<Self> {
        let connection = Arc::new(connect().await?);
        let channel = connection.create_channel().await?;
        Ok(Self {
            connection,
            channel,
        })
    }

    pub async fn close(self) -> lapin::Result<()> {
        // The server answers the channel's close only after it has taken the acks before it.
        let channel_closed = self
            .channel
            .close(REPLY_SUCCESS, ShortString::default())
            .await;
        let closed = self
            .connection
            .close(REPLY_SUCCESS, ShortString::default())
            .await;
        channel_closed.and(closed)
    }
}

/// How many messages wait in a queue. It asks on a channel of its own, which a refusal closes.
pub(super) async fn waiting(connection: &Connection, queue: ShortString) -> lapin::Result<u32> {
    let passive = QueueDeclareOptions {
        passive: true,
        ..QueueDeclareOptions::default()
    };
    let channel = connection.create_channel().await?;
    let queue = channel
        .queue_declare(queue, passive, FieldTable::default())
        .await?;
    Ok(queue.message_count())
}

/// Why the server closed a channel, if it did.
pub(super) fn refusal(error: &lapin::Error) -> Option<&AMQPSoftError> {
    let ErrorKind::ProtocolError(error) = error.kind() else {
        return None;
    };
    match error.kind() {
        AMQPErrorKind::Soft(refusal) => Some(refusal),
        AMQPErrorKind::Hard(_) => None,
    }
}

pub(super) fn queue_name(name: &str) -> Result<ShortString, SourceError> {
    ShortString::try_new(name).map_err(SourceError::fatal)
}
