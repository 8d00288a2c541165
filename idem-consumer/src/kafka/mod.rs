//! Kafka, through [`rdkafka`].

mod assignment;
mod config;
mod errors;
mod offsets;

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{CommitMode, Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{ClientConfig, ClientContext, Message as _, Offset, TopicPartitionList};
use tokio::sync::{Mutex, oneshot};

use self::assignment::{Assignment, Tenure};
use self::errors::{is_fatal, is_nothing_to_commit};
use crate::{Delivery, Header, Message, Position, Source, SourceError};

/// A pause throws away what librdkafka has fetched, so a consumer that is merely slow sets aside this
/// many records first.
const RECORDS_BEFORE_PAUSE: usize = 8;

/// Reads Kafka topics as a member of a consumer group.
///
/// It commits each partition up to its first unfinished record, once a second, at a rebalance and
/// when it closes. Records with the same key run in order.
///
/// ```no_run
/// # fn main() -> Result<(), idem_consumer::SourceError> {
/// use idem_consumer::kafka::KafkaSource;
///
/// let mut config = rdkafka::ClientConfig::new();
/// config.set("bootstrap.servers", "localhost:9092").set("group.id", "payments");
/// let source = KafkaSource::subscribe(&config, &["charges"])?;
/// # Ok(()) }
/// ```
pub struct KafkaSource<C: ClientContext + 'static = DefaultClientContext> {
    client: StreamConsumer<Assignment<C>>,
    /// Locked by whoever is polling.
    poller: Mutex<Poller>,
    poll_interval: Duration,
}

#[derive(Default)]
struct Poller {
    /// Records that were polled and not yet handed over. Dropping one would stall its partition.
    records: VecDeque<Delivery<KafkaReceipt>>,
    received_lately: bool,
    paused: bool,
}

/// Settles one Kafka record.
#[derive(Clone, Debug)]
pub struct KafkaReceipt {
    tenure: Arc<Tenure>,
    offset: i64,
}

crate::never_a_key!(KafkaReceipt);

impl KafkaSource {
    /// Joins the group that `config` names. A new group starts at the earliest offset. Call it
    /// inside a Tokio runtime.
    ///
    /// # Errors
    ///
    /// If the configuration is invalid, lacks `group.id`, or would lose messages
    /// (`enable.auto.offset.store=true`, `auto.offset.reset=latest`).
    pub fn subscribe(config: &ClientConfig, topics: &[&str]) -> Result<Self, SourceError> {
        Self::subscribe_with_context(config, topics, DefaultClientContext)
    }
}

impl<C: ClientContext + 'static> KafkaSource<C> {
    /// Like [`subscribe`](KafkaSource::subscribe), with a context for OAuth tokens, logs and
    /// statistics.
    ///
    /// # Errors
    ///
    /// As for [`subscribe`](KafkaSource::subscribe).
    pub fn subscribe_with_context(
        config: &ClientConfig,
        topics: &[&str],
        context: C,
    ) -> Result<Self, SourceError> {
        let config = config::make_safe(config).map_err(SourceError::Fatal)?;
        let client: StreamConsumer<_> = config
            .create_with_context(Assignment::new(context))
            .map_err(SourceError::fatal)?;
        client.subscribe(topics).map_err(SourceError::fatal)?;
        Ok(Self {
            client,
            poller: Mutex::default(),
            poll_interval: config::poll_interval(&config).map_err(SourceError::Fatal)?,
        })
    }

    fn accept(
        &self,
        poller: &mut Poller,
        event: KafkaResult<BorrowedMessage<'_>>,
    ) -> Result<(), SourceError> {
        match event {
            Ok(record) => {
                let offset = record.offset();
                let tenure =
                    self.client
                        .context()
                        .polled(record.topic(), record.partition(), offset);
                poller.records.push_back(Delivery {
                    message: message(&record),
                    receipt: KafkaReceipt { tenure, offset },
                });
            }
            Err(KafkaError::PartitionEOF(_)) => {}
            Err(error) if is_fatal(&error) => return Err(SourceError::fatal(error)),
            // librdkafka reconnects by itself, with its own backoff.
            Err(error) => tracing::warn!(%error, "Kafka is unavailable"),
        }
        Ok(())
    }
}

impl<C: ClientContext + 'static> Source for KafkaSource<C> {
    type Receipt = KafkaReceipt;

    async fn receive(&self, limit: usize) -> Result<Vec<Delivery<KafkaReceipt>>, SourceError> {
        let mut poller = self.poller.lock().await;
        poller.received_lately = true;
        if poller.paused {
            let resumed = self
                .client
                .assignment()
                .and_then(|all| self.client.resume(&all));
            resumed.map_err(SourceError::unavailable)?;
            poller.paused = false;
        }
        while poller.records.is_empty() {
            self.accept(&mut poller, self.client.recv().await)?;
        }
        let mut events = self.client.stream();
        while poller.records.len() < limit
            && let Some(Some(event)) = events.next().now_or_never()
        {
            self.accept(&mut poller, event)?;
        }
        let count = poller.records.len().min(limit);
        Ok(poller.records.drain(..count).collect())
    }

    async fn ack(&self, receipts: Vec<KafkaReceipt>) -> Result<(), SourceError> {
        let mut prefixes = BTreeMap::new();
        for KafkaReceipt { tenure, offset } in &receipts {
            if let Some(next) = tenure.finish(*offset) {
                prefixes.insert((tenure.topic.as_str(), tenure.partition), next);
            }
        }
        if prefixes.is_empty() {
            return Ok(());
        }
        // Rebalances happen only inside a poll, on this same task, so none can come in between.
        let mut offsets = TopicPartitionList::new();
        for ((topic, partition), next) in prefixes {
            let added = offsets.add_partition_offset(topic, partition, Offset::Offset(next));
            added.map_err(SourceError::fatal)?;
        }
        self.client
            .store_offsets(&offsets)
            .map_err(SourceError::unavailable)
    }

    fn keep_alive_interval(&self) -> Option<Duration> {
        Some(self.poll_interval)
    }

    /// A member that stops polling is thrown out of its group. So while the runner wants no records,
    /// this polls in its place, and in the end with every partition paused.
    async fn keep_alive(&self, _: Vec<KafkaReceipt>) -> Result<(), SourceError> {
        let Ok(mut poller) = self.poller.try_lock() else {
            return Ok(());
        };
        if std::mem::take(&mut poller.received_lately) {
            return Ok(());
        }
        if poller.records.len() >= RECORDS_BEFORE_PAUSE {
            // Again at each call, since a rebalance can bring partitions that are not paused.
            poller.paused = true;
            let paused = self
                .client
                .assignment()
                .and_then(|all| self.client.pause(&all));
            paused.map_err(SourceError::unavailable)?;
        }
        match tokio::time::timeout(Duration::from_millis(20), self.client.recv()).await {
            Ok(event) => self.accept(&mut poller, event),
            Err(_) => Ok(()),
        }
    }

    fn is_revoked(&self, receipt: &KafkaReceipt) -> bool {
        receipt.tenure.is_revoked()
    }

    async fn close(self, _unfinished: Vec<KafkaReceipt>) -> Result<(), SourceError> {
        // Both steps block, for long if the cluster is down. Tokio would wait for a blocking task
        // at exit, but not for a thread.
        let (report, closed) = oneshot::channel();
        std::thread::spawn(move || {
            let committed = self.client.commit_consumer_state(CommitMode::Sync);
            drop(self);
            report.send(committed)
        });
        match closed.await.map_err(SourceError::unavailable)? {
            Err(error) if !is_nothing_to_commit(&error) => Err(SourceError::unavailable(error)),
            _ => Ok(()),
        }
    }
}

impl<C: ClientContext + 'static> fmt::Debug for KafkaSource<C> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("KafkaSource")
            .finish_non_exhaustive()
    }
}

fn message(record: &BorrowedMessage<'_>) -> Message {
    let (topic, partition, offset) = (record.topic(), record.partition(), record.offset());
    Message {
        topic: topic.to_owned(),
        key: record.key().map(Bytes::copy_from_slice),
        headers: record.headers().map(headers).unwrap_or_default(),
        body: record.payload().map(Bytes::copy_from_slice),
        position: Position::new(format!(
            "kafka topic {topic} partition {partition} offset {offset}"
        )),
    }
}

fn headers(headers: &impl Headers) -> Vec<Header> {
    // rdkafka panics on a name that is not UTF-8. No decoder could ask for that header, and the
    // record must not stop its partition for good.
    let read = |index| catch_unwind(AssertUnwindSafe(|| headers.get(index))).ok();
    (0..headers.count())
        .filter_map(read)
        .map(|header| Header {
            name: header.key.to_owned(),
            value: header.value.map(Vec::from),
        })
        .collect()
}
