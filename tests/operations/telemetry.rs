//! What a call reports to `tracing` and to `metrics`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{future, io};

use anyhow::ensure;
use idem_runtime::{Tx, idempotent};
use idem_support::database::TestDb;
use metrics::{
    Counter, CounterFn, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder,
    SharedString, Unit,
};
use sqlx::Sqlite;
use tokio::sync::Notify;
use tracing_subscriber::fmt::format::FmtSpan;

const KEY: &str = "a-customers-key";
const WORK: Duration = Duration::from_millis(20);

/// Every value recorded, by `name{labels}`.
static VALUES: Mutex<BTreeMap<String, Vec<f64>>> = Mutex::new(BTreeMap::new());
static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Capture;
struct Series(String);

impl Series {
    fn of(key: &Key) -> Arc<Self> {
        let labels: Vec<_> = key
            .labels()
            .map(|label| format!("{}={}", label.key(), label.value()))
            .collect();
        Arc::new(Self(format!("{}{{{}}}", key.name(), labels.join(","))))
    }
}

impl HistogramFn for Series {
    fn record(&self, value: f64) {
        VALUES
            .lock()
            .unwrap()
            .entry(self.0.clone())
            .or_default()
            .push(value);
    }
}

impl CounterFn for Series {
    fn increment(&self, value: u64) {
        (0..value).for_each(|_| self.record(1.0));
    }

    fn absolute(&self, _: u64) {}
}

impl Recorder for Capture {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(Series::of(key))
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Series::of(key))
    }
}

impl io::Write for Capture {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[idempotent(
    key = "id",
    strategy = "versioned",
    assume_stable = "one change a version",
    entity = "id",
    version = "version",
    name = "observed"
)]
async fn observed(_tx: &mut Tx<Sqlite>, change: &Change<'_>) -> anyhow::Result<()> {
    tracing::info!("in the body");
    tokio::time::sleep(WORK).await;
    if let Some(hung) = change.hangs {
        hung.notify_one();
        future::pending::<()>().await;
    }
    ensure!(change.version < 9, "refused");
    Ok(())
}

struct Change<'a> {
    id: &'a str,
    version: u8,
    hangs: Option<&'a Notify>,
}

/// One test, because the recorder and the subscriber are the whole process's.
#[tokio::test]
async fn each_call_has_a_span_and_metrics_that_name_no_key() {
    metrics::set_global_recorder(Capture).ok().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_ansi(false)
        .with_span_events(FmtSpan::CLOSE);
    subscriber.with_writer(|| Capture).init();
    let db = TestDb::<Sqlite>::create().await;
    let store = db.store().await;

    let change = |version, hangs| Change {
        id: KEY,
        version,
        hangs,
    };
    for version in [2, 2, 1, 3, 9] {
        let _ = observed(&store, &change(version, None)).await;
    }
    let hung = Notify::new();
    let hanging = change(4, Some(&hung));
    tokio::select! {
        _ = observed(&store, &hanging) => unreachable!("the body never returns"),
        () = hung.notified() => {}
    }

    let log = String::from_utf8(LOG.lock().unwrap().clone()).unwrap();
    let span = r#"idempotent{handler="observed" strategy="versioned""#;
    let lines = || {
        log.lines()
            .filter_map(|line| Some(line.split_once(span)?.1))
    };
    let outcomes: Vec<_> = lines()
        .filter_map(|line| line.strip_prefix(" outcome=\"")?.split('"').next())
        .collect();
    assert_eq!(
        outcomes,
        [
            "applied",
            "duplicate",
            "stale",
            "applied",
            "error",
            "abandoned"
        ]
    );
    assert_eq!(
        lines().filter(|line| line.ends_with("in the body")).count(),
        4
    );
    assert!(!log.contains(KEY));

    let mut values = VALUES.lock().unwrap().clone();
    values.retain(|series, _| series.contains("handler=observed"));
    let counts: Vec<_> = values
        .iter()
        .map(|(series, values)| (&**series, values.len()))
        .collect();
    assert_eq!(
        counts,
        [
            ("idem_guard_seconds{handler=observed}", 6),
            ("idem_handler_seconds{handler=observed}", 3),
            ("idem_outcomes_total{handler=observed,outcome=abandoned}", 1),
            ("idem_outcomes_total{handler=observed,outcome=applied}", 2),
            ("idem_outcomes_total{handler=observed,outcome=duplicate}", 1),
            ("idem_outcomes_total{handler=observed,outcome=error}", 1),
            ("idem_outcomes_total{handler=observed,outcome=stale}", 1),
        ]
    );
    let times = &values["idem_handler_seconds{handler=observed}"];
    assert!(times.iter().all(|&seconds| seconds >= WORK.as_secs_f64()));
}
