//! The consumer's counters.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use idem_consumer::memory::MemoryQueue;
use idem_support::database::TestDb;
use idem_support::wait::within;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};

use crate::fixture::{NAME, Script, consumer, event};

#[derive(Default)]
struct Counters {
    retries: Arc<AtomicU64>,
    dead_letters: Arc<AtomicU64>,
}

impl Recorder for Counters {
    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        let labels: Vec<_> = key
            .labels()
            .map(|label| (label.key(), label.value()))
            .collect();
        match (key.name(), &*labels) {
            ("idem_retries_total", [("consumer", NAME)]) => Arc::clone(&self.retries).into(),
            ("idem_dead_letters_total", [("consumer", NAME)]) => {
                Arc::clone(&self.dead_letters).into()
            }
            _ => Counter::noop(),
        }
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }

    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
}

/// On one thread, so that every task reports to this test's recorder.
#[tokio::test]
async fn retries_and_dead_letters_are_counted() {
    let counters = Counters::default();
    let _recording = metrics::set_default_local_recorder(&counters);
    let (db, queue) = (TestDb::<sqlx::Sqlite>::create().await, MemoryQueue::new());
    queue.publish(event("bad"));
    queue.publish(event("good"));
    let consumer = consumer(&db.store().await, queue.source()).max_attempts(3);
    let running = Script::failing_on("bad").start(consumer);
    within("every ack", queue.drained()).await;
    running.stop().await;
    assert_eq!(counters.retries.load(SeqCst), 2);
    assert_eq!(counters.dead_letters.load(SeqCst), 1);
}
