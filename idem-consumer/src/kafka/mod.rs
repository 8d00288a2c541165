//! Kafka, through [`rdkafka`].

mod assignment;
mod config;
mod errors;
mod lag;
mod offsets;
mod sink;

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
use self::errors::{is_fatal, is_missing_topic, is_nothing_to_commit};
pub use self::sink::KafkaSink;
use crate::source::{RECEIVE_BYTES, WATCHED_START};
use crate::{Delivery, Header, History, Message, Position, Source, SourceError};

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
    client: Arc<StreamConsumer<Assignment<C>>>,
    /// The subscribed topics, unless one of them may rightly be missing.
    required_topics: Option<Vec<String>>,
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
    history: History,
}

crate::never_a_key!(KafkaReceipt);

impl KafkaSource {
    /// Joins the group that `config` names. A new group starts at the earliest offset. Call it
    /// inside a Tokio runtime.
    ///
    /// # Errors
    ///
    /// If the configuration is invalid, lacks `group.id`, would lose messages
    /// (`enable.auto.offset.store=true`, `auto.offset.reset=latest`), or would apply aborted ones
    /// (`isolation.level=read_uncommitted`).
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
        let must_exist = config::topics_must_exist(&config, topics).map_err(SourceError::Fatal)?;
        Ok(Self {
            client: Arc::new(client),
            required_topics: must_exist.then(|| topics.iter().map(|&topic| topic.into()).collect()),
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
                let (topic, partition, offset) =
                    (record.topic(), record.partition(), record.offset());
                let (tenure, lowered) = self.client.context().polled(topic, partition, offset);
                // What the last owner handled after its last commit comes first.
                let history = if tenure.first_polled.elapsed() < WATCHED_START {
                    History::Repeated
                } else {
                    History::First
                };
                poller.records.push_back(Delivery {
                    message: message(&record),
                    receipt: KafkaReceipt {
                        tenure,
                        offset,
                        history,
                    },
                });
                if let Some(next) = lowered
                    && let Err(error) = self.store([((topic, partition), next)], true)
                {
                    tracing::warn!(%error, "cannot commit an offset");
                }
            }
            Err(KafkaError::PartitionEOF(_)) => {}
            Err(error) if is_fatal(&error) => return Err(SourceError::fatal(error)),
            Err(error) if is_missing_topic(&error) && self.required_topics.is_some() => {
                let topics = self.required_topics.as_deref().unwrap_or_default();
                return Err(SourceError::fatal(format!(
                    "one of the topics {topics:?} does not exist; correct its name, or create it"
                )));
            }
            // librdkafka reconnects by itself, with its own backoff.
            Err(error) => tracing::warn!(%error, "Kafka is unavailable"),
        }
        Ok(())
    }

    /// Stores where a successor must read from. The periodic commit never goes below the last one,
    /// so `commit` has to be set when the log may have gone back.
    fn store<'a>(
        &self,
        prefixes: impl IntoIterator<Item = ((&'a str, i32), i64)>,
        commit: bool,
    ) -> KafkaResult<()> {
        let mut offsets = TopicPartitionList::new();
        for ((topic, partition), next) in prefixes {
            offsets.add_partition_offset(topic, partition, Offset::Offset(next))?;
        }
        self.client.store_offsets(&offsets)?;
        if commit {
            self.client.commit(&offsets, CommitMode::Async)?;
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
        let mut bytes = 0;
        while poller.records.len() < limit
            && bytes < RECEIVE_BYTES
            && let Some(Some(event)) = events.next().now_or_never()
        {
            bytes += event.as_ref().map_or(0, BorrowedMessage::payload_len);
            self.accept(&mut poller, event)?;
        }
        let count = poller.records.len().min(limit);
        Ok(poller.records.drain(..count).collect())
    }

    async fn ack(&self, receipts: Vec<KafkaReceipt>) -> Result<(), SourceError> {
        let mut prefixes = BTreeMap::new();
        for KafkaReceipt { tenure, offset, .. } in &receipts {
            if let Some(next) = tenure.finish(*offset) {
                prefixes.insert((tenure.topic.as_str(), tenure.partition), next);
            }
        }
        if prefixes.is_empty() {
            return Ok(());
        }
        // Rebalances happen only inside a poll, on this same task, so none can come in between.
        let commit = self.client.context().take_commit_failure();
        self.store(prefixes, commit)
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

    fn history(&self, receipt: &KafkaReceipt) -> History {
        receipt.history
    }

    async fn lag(&self) -> Result<Option<u64>, SourceError> {
        let client = Arc::clone(&self.client);
        let lag = on_a_thread(move || lag::measure(&*client)).await?;
        lag.map_err(SourceError::unavailable)
    }

    async fn close(self, _unfinished: Vec<KafkaReceipt>) -> Result<(), SourceError> {
        let close = move || {
            let committed = self.client.commit_consumer_state(CommitMode::Sync);
            // Dropping the client leaves the group, once no look at the lag is using it.
            while Arc::strong_count(&self.client) > 1 {
                std::thread::sleep(Duration::from_millis(10));
            }
            drop(self);
            committed
        };
        match on_a_thread(close).await? {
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

/// Runs a call that blocks, for long if the cluster is down. Tokio would wait for a blocking task at
/// exit, but not for a thread.
async fn on_a_thread<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
) -> Result<T, SourceError> {
    let (report, reported) = oneshot::channel();
    std::thread::spawn(move || drop(report.send(call())));
    reported.await.map_err(SourceError::unavailable)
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
