//! Which partitions this consumer owns, as rebalances change that.

use std::collections::HashMap;
use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rdkafka::ClientContext;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::topic_partition_list::TopicPartitionList;

use super::errors::is_nothing_to_commit;
use super::offsets::Offsets;

/// One assignment of one partition. If the partition returns it gets a new `Tenure`, so a record
/// from before the rebalance cannot move the offset after it.
#[derive(Debug)]
pub(super) struct Tenure {
    pub topic: String,
    pub partition: i32,
    pub first_polled: Instant,
    /// `None` once the partition is revoked.
    offsets: Mutex<Option<Offsets>>,
}

impl Tenure {
    /// Returns the offset to commit, unless the partition was revoked.
    pub fn finish(&self, offset: i64) -> Option<i64> {
        Some(lock(&self.offsets).as_mut()?.finish(offset))
    }

    pub fn is_revoked(&self) -> bool {
        lock(&self.offsets).is_none()
    }
}

/// The client's context: it follows rebalances, and leaves the rest to the user's own.
pub(super) struct Assignment<C> {
    tenures: Mutex<HashMap<(String, i32), Arc<Tenure>>>,
    commit_failed: AtomicBool,
    user: C,
}

impl<C> Assignment<C> {
    pub fn new(user: C) -> Self {
        Self {
            tenures: Mutex::default(),
            commit_failed: AtomicBool::new(false),
            user,
        }
    }

    /// Notes a record as unfinished. Also returns the offset to commit at once, if there is one.
    pub fn polled(&self, topic: &str, partition: i32, offset: i64) -> (Arc<Tenure>, Option<i64>) {
        let mut tenures = lock(&self.tenures);
        let tenure = tenures
            .entry((topic.to_owned(), partition))
            .or_insert_with(|| {
                Arc::new(Tenure {
                    topic: topic.to_owned(),
                    partition,
                    first_polled: Instant::now(),
                    offsets: Mutex::new(Some(Offsets::default())),
                })
            });
        let lowered = lock(&tenure.offsets)
            .as_mut()
            .and_then(|offsets| offsets.polled(offset));
        (Arc::clone(tenure), lowered)
    }

    /// Whether a commit has failed since this was last asked.
    pub fn take_commit_failure(&self) -> bool {
        self.commit_failed.swap(false, Relaxed)
    }
}

impl<C: ClientContext> ConsumerContext for Assignment<C> {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Revoke(revoked) = rebalance else {
            return;
        };
        for element in revoked.elements() {
            let partition = (element.topic().to_owned(), element.partition());
            if let Some(tenure) = lock(&self.tenures).remove(&partition) {
                *lock(&tenure.offsets) = None;
            }
        }
        // A pause outlives the assignment, and would silence the partition if it came back.
        if let Err(error) = consumer.resume(revoked) {
            tracing::warn!(%error, "cannot resume revoked partitions");
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        if let Err(error) = result
            && !is_nothing_to_commit(&error)
        {
            self.commit_failed.store(true, Relaxed);
            tracing::warn!(%error, "cannot commit offsets; some records may come again");
        }
    }
}

impl<C: ClientContext> ClientContext for Assignment<C> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = C::ENABLE_REFRESH_OAUTH_TOKEN;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.user.log(level, facility, message);
    }

    fn stats_raw(&self, statistics: &[u8]) {
        self.user.stats_raw(statistics);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.user.error(error, reason);
    }

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.user.generate_oauth_token(config)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
