//! The background task, and the metrics that pruning reports.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use idem_support::wait::{until, within};
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use sqlx::Sqlite;

use crate::harness::{APPLIED, DAY, Keeps, age};

database_tests!(the_task_prunes_again_and_again_until_the_pool_closes);

async fn the_task_prunes_again_and_again_until_the_pool_closes<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let task = store.prune_every(Duration::from_millis(20));
    for _ in 0..2 {
        Keeps::Day.expect(&store, "a", APPLIED).await;
        age(db, 2 * DAY).await;
        let is_empty = async || db.int("SELECT count(*) FROM idem_claims").await == 0;
        until("the claim to go", is_empty).await;
    }
    store.pool().close().await;
    within("the task to end", task).await.unwrap();
}

/// Counters by name and label values.
#[derive(Default)]
struct Counters(Mutex<HashMap<String, Arc<AtomicU64>>>);

impl Counters {
    fn cell(&self, name: &str) -> Arc<AtomicU64> {
        Arc::clone(self.0.lock().unwrap().entry(name.to_owned()).or_default())
    }

    fn get(&self, name: &str) -> u64 {
        self.cell(name).load(SeqCst)
    }
}

impl Recorder for Counters {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        let labels: Vec<_> = key.labels().map(metrics::Label::value).collect();
        Counter::from_arc(self.cell(&format!("{} {}", key.name(), labels.join(" "))))
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

// On one thread, which the recorder belongs to.
#[tokio::test]
async fn the_task_outlives_a_failure_and_counts_by_handler() {
    let counters = Counters::default();
    let _recording = metrics::set_default_local_recorder(&counters);
    let db = TestDb::<Sqlite>::create().await;
    let store = db.store().await;
    for (handler, id) in [(Keeps::Day, "a"), (Keeps::Day, "b"), (Keeps::Week, "a")] {
        handler.expect(&store, id, APPLIED).await;
    }
    age(&db, 8 * DAY).await;
    store.prune().dry_run().await.unwrap();

    db.run("ALTER TABLE idem_attempts RENAME TO hidden").await;
    store.prune_every(Duration::from_millis(20));
    let failed = async || counters.get("idem_scheduled_prunes_total error") > 0;
    until("a failure", failed).await;
    db.run("ALTER TABLE hidden RENAME TO idem_attempts").await;
    let succeeded = async || counters.get("idem_scheduled_prunes_total done") > 0;
    until("a success", succeeded).await;

    assert_eq!(counters.get("idem_pruned_claims_total day"), 2);
    assert_eq!(counters.get("idem_pruned_claims_total week"), 1);
}
