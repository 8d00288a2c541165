//! Takes what the server pushes as it arrives, and subscribes anew when the window changes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::options::{BasicCancelOptions, BasicConsumeOptions, BasicNackOptions, BasicQosOptions};
use lapin::protocol::AMQPSoftError;
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, Connection, Consumer};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::link::refusal;
use super::window::{Change, Window};

pub(super) struct Subscription {
    /// Ends after an error, or when the server cancels the subscription.
    pub arrivals: mpsc::UnboundedReceiver<lapin::Result<Delivery>>,
    _reader: JoinSet<()>,
}

impl Subscription {
    /// `window_size` is kept up to date with how many messages the server may push.
    pub async fn start(
        channel: Channel,
        queue: ShortString,
        prefetch: u16,
        window_size: Arc<AtomicU16>,
    ) -> lapin::Result<Self> {
        let (arrived, arrivals) = mpsc::unbounded_channel();
        let mut reader = Reader {
            channel,
            queue,
            window: Window::new(prefetch),
            window_size,
            arrived,
        };
        let consumer = reader.subscribe().await?;
        let mut task = JoinSet::new();
        task.spawn(async move {
            if let Err(error) = reader.read(consumer).await {
                let _ = reader.arrived.send(Err(error));
            }
        });
        Ok(Self {
            arrivals,
            _reader: task,
        })
    }
}

struct Reader {
    channel: Channel,
    queue: ShortString,
    window: Window,
    window_size: Arc<AtomicU16>,
    arrived: mpsc::UnboundedSender<lapin::Result<Delivery>>,
}

impl Reader {
    async fn subscribe(&self) -> lapin::Result<Consumer> {
        self.window_size.store(self.window.size(), Relaxed);
        consume(
            &self.channel,
            self.queue.clone(),
            self.window.size(),
            FieldTable::default(),
        )
        .await
    }

    async fn read(&mut self, mut consumer: Consumer) -> lapin::Result<()> {
        while let Some(delivery) = consumer.next().await.transpose()? {
            let change = self.window.observe(delivery.data.len());
            let _ = self.arrived.send(Ok(delivery));
            if let Some(change) = change {
                consumer = self.replace(consumer, &change).await?;
            }
        }
        Ok(())
    }

    /// A limit applies only to new consumers. The new one starts first, since the server deletes an
    /// auto-delete queue with its last consumer.
    async fn replace(&self, old: Consumer, change: &Change) -> lapin::Result<Consumer> {
        let tag = old.tag();
        let swap = async {
            let new = self.subscribe().await?;
            self.channel
                .basic_cancel(tag, BasicCancelOptions::default())
                .await?;
            lapin::Result::Ok(new)
        };
        let mut surplus = Vec::new();
        let drain = async {
            let mut old = old;
            while let Some(delivery) = old.next().await.transpose()? {
                match change {
                    // Its bytes are freed at once, and it comes again when there is room.
                    Change::Narrowed => surplus.push(delivery.acker),
                    Change::Widened => drop(self.arrived.send(Ok(delivery))),
                }
            }
            Ok(())
        };
        let (mut new, ()) = tokio::try_join!(swap, drain)?;
        // What the new one was sent meanwhile would overtake the surplus.
        while !surplus.is_empty()
            && let Some(Some(delivery)) = new.next().now_or_never()
        {
            surplus.push(delivery?.acker);
        }
        for acker in surplus {
            acker
                .nack(BasicNackOptions {
                    requeue: true,
                    multiple: false,
                })
                .await?;
        }
        Ok(new)
    }
}

async fn consume(
    channel: &Channel,
    queue: ShortString,
    prefetch: u16,
    arguments: FieldTable,
) -> lapin::Result<Consumer> {
    channel
        .basic_qos(prefetch, BasicQosOptions::default())
        .await?;
    channel
        .basic_consume(
            queue,
            ShortString::default(),
            BasicConsumeOptions::default(),
            arguments,
        )
        .await
}

/// Only a stream takes a consumer with an offset. Other queues refuse it before any delivery.
pub(super) async fn is_stream(connection: &Connection, queue: ShortString) -> lapin::Result<bool> {
    let channel = connection.create_channel().await?;
    let mut arguments = FieldTable::default();
    arguments.insert(
        "x-stream-offset".into(),
        AMQPValue::LongString("next".into()),
    );
    match consume(&channel, queue, 1, arguments).await {
        Ok(_consumer) => channel
            .close(REPLY_SUCCESS, ShortString::default())
            .await
            .map(|()| true),
        Err(error) if refusal(&error) == Some(&AMQPSoftError::PRECONDITIONFAILED) => Ok(false),
        Err(error) => Err(error),
    }
}
