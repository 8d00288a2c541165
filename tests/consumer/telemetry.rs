//! The consumer's and the relay's counters and gauges.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use idem_consumer::SinkError;
use idem_consumer::memory::MemoryQueue;
use idem_support::database::TestDb;
use idem_support::wait::{until, within};
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};

use crate::fixture::{NAME, Script, consumer, event};
use crate::outbox::fixture::{ORDERS, Scripted, publish_labels, until_rows};

#[derive(Default)]
struct Counters {
    retries: Arc<AtomicU64>,
    dead_letters: Arc<AtomicU64>,
    /// A relay's, by name.
    of_relay: Mutex<BTreeMap<String, Arc<AtomicU64>>>,
    /// By name, or for the state's by its label.
    gauges: Mutex<BTreeMap<String, Arc<AtomicU64>>>,
}

impl Counters {
    fn gauge(&self, name: &str) -> Option<f64> {
        let bits = self.gauges.lock().unwrap().get(name)?.load(SeqCst);
        Some(f64::from_bits(bits))
    }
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
            (name, [("destination", ORDERS)]) => {
                let mut of_relay = self.of_relay.lock().unwrap();
                Arc::clone(of_relay.entry(name.to_owned()).or_default()).into()
            }
            _ => Counter::noop(),
        }
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        let state = key.labels().find(|label| label.key() == "state");
        let name = state.map_or(key.name(), metrics::Label::value).to_owned();
        Arc::clone(self.gauges.lock().unwrap().entry(name).or_default()).into()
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
async fn retries_dead_letters_and_health_are_reported() {
    let counters = Counters::default();
    let _recording = metrics::set_default_local_recorder(&counters);
    let (db, queue) = (TestDb::<sqlx::Sqlite>::create().await, MemoryQueue::new());
    queue.publish(event("bad"));
    queue.publish(event("good"));
    let consumer = consumer(&db.store().await, queue.source()).max_attempts(3);
    let running = Script::failing_on("bad").start(consumer);
    within("every ack", queue.drained()).await;
    let gauge = |name| counters.gauge(name);
    until("the gauges", async || gauge("running") == Some(1.0)).await;
    running.stop().await;
    let names = ["running", "stopped", "idem_consumer_held_messages"];
    assert_eq!(names.map(gauge), [0.0, 1.0, 0.0].map(Some));
    assert!(gauge("idem_consumer_last_success_timestamp_seconds") > Some(1e9));
    assert!(gauge("idem_consumer_lag_messages").is_some());
    assert_eq!(counters.retries.load(SeqCst), 2);
    assert_eq!(counters.dead_letters.load(SeqCst), 1);
}

#[tokio::test]
async fn a_relay_reports_what_became_of_its_messages() {
    let counters = Counters::default();
    let _recording = metrics::set_default_local_recorder(&counters);
    let db = TestDb::<sqlx::Sqlite>::create().await;
    let sink = Scripted::new(|label, try_number| async move {
        match (&*label, try_number) {
            ("bad", _) => Err(SinkError::refused("too large")),
            ("slow", 1 | 2) => Err(SinkError::unavailable("busy")),
            _ => Ok(()),
        }
    });
    let store = db.store().await;
    publish_labels(&store, &["bad", "slow", "a", "b"]).await;
    let relay = sink.start(&store);
    until_rows(&db, 1).await;
    let gauge = |name| counters.gauge(name);
    until("the lag", async || {
        gauge("idem_relay_lag_messages") == Some(0.0)
    })
    .await;
    assert_eq!(["running", "standby"].map(gauge), [1.0, 0.0].map(Some));
    relay.stop().await;
    assert!(gauge("idem_relay_last_success_timestamp_seconds") > Some(1e9));
    let count = |name| counters.of_relay.lock().unwrap()[name].load(SeqCst);
    let names = [
        "idem_relayed_total",
        "idem_relay_retries_total",
        "idem_set_aside_total",
    ];
    assert_eq!(names.map(count), [3, 2, 1]);
}
