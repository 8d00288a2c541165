//! A message is blamed only for its own failure: not for an outage, a neighbour or a full pool.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use idem_consumer::{Consumer, Message, Pause, RunError, Source, State, Verdict};
use idem_runtime::{Store, Tx, idempotent};
use idem_support::database::{TestDb, pool_options};
use idem_support::database_tests;
use idem_support::sql::{TestBackend, record, run};
use idem_support::wait::{until, within};
use sqlx::Postgres;
use tokio::time::sleep;

use crate::brokers::{Broker, broker_tests};
use crate::fixture::{
    Event, NAME, Script, apply, consumer, dead_letters, drain, event, events, ids, parked, queue,
};

database_tests!(
    a_missing_table_of_the_application_parks_nothing,
    a_missing_table_of_idem_is_an_error,
);
database_tests!(sqlite:
    a_providers_outage_parks_nothing,
    duplicates_do_not_hide_an_outage,
    a_run_of_poison_does_not_hold_back_what_follows,
    failing_keys_do_not_hold_back_the_others,
    waiting_for_the_one_writer_is_no_failure,
    the_classifier_sees_failures_that_have_no_error,
    misuse_is_never_retried,
    failures_among_a_batchs_successes_are_no_outage,
    a_classifier_can_pause_for_one_message,
    a_pause_that_nothing_can_end_is_given_up,
);
database_tests!(servers: a_body_may_read_from_a_small_pool);
database_tests!(postgres: a_read_only_database_parks_nothing);
database_tests!(mysql: a_message_larger_than_a_packet_is_parked_whole);
broker_tests!([memory, kafka, nats, amqp, sqs] create:
    an_outage_with_a_backlog_parks_nothing,
    a_failing_tenth_does_not_hold_back_the_rest,
);

/// Long enough for every message to use up its attempts many times over.
const OUTAGE: Duration = Duration::from_secs(2);

/// A script that fails every event until the flag is set.
fn outage() -> (Script, Arc<AtomicBool>) {
    let over = Arc::new(AtomicBool::new(false));
    let is_over = Arc::clone(&over);
    (Script::failing_if(move |_| !is_over.load(SeqCst)), over)
}

async fn a_providers_outage_parks_nothing<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, ids) = (db.store().await, ids(60));
    for (max_attempts, ids) in [(1, &ids[..30]), (3, &ids[30..])] {
        let (queue, (script, over)) = (queue(events(ids)), outage());
        let running = script.start(consumer(&store, queue.source()).max_attempts(max_attempts));
        until("many failures", async || script.all_runs() >= 25).await;
        over.store(true, SeqCst);
        drain(&queue, running).await;
    }
    assert_eq!(parked(&store).await, []);
    assert_eq!(db.effects().await, ids);
}

async fn an_outage_with_a_backlog_parks_nothing(broker: &impl Broker, db: &TestDb<Postgres>) {
    let (store, ids, (script, over)) = (db.store().await, ids(300), outage());
    broker.publish(events(&ids)).await;
    let running = script.start(consumer(&store, broker.source().await).max_attempts(2));
    until("a failure", async || script.all_runs() > 0).await;
    sleep(OUTAGE).await;
    assert_eq!(parked(&store).await, []);
    over.store(true, SeqCst);
    script.until_applied(ids.len()).await;
    running.stop().await;
    assert_eq!(parked(&store).await, []);
    assert_eq!(db.effects().await, ids);
}

async fn duplicates_do_not_hide_an_outage<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, ids) = (db.store().await, ids(20));
    let queue = queue([event("old")]);
    drain(
        &queue,
        Script::succeeding().start(consumer(&store, queue.source())),
    )
    .await;

    for id in &ids {
        queue.publish(event(id));
        queue.publish(event("old"));
    }
    let (script, over) = outage();
    let running = script.start(consumer(&store, queue.source()).max_attempts(1));
    until("many failures", async || script.all_runs() >= 20).await;
    over.store(true, SeqCst);
    drain(&queue, running).await;
    assert_eq!(parked(&store).await, []);
    assert_eq!(script.applied().len(), 20);
}

async fn a_missing_table_of_the_application_parks_nothing<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, ids) = (db.store().await, ids(20));
    db.run("ALTER TABLE effects RENAME TO elsewhere").await;
    let (queue, script) = (queue(events(&ids)), Script::succeeding());
    let running = script.start(consumer(&store, queue.source()).max_attempts(1));
    until("many failures", async || script.all_runs() >= 15).await;
    db.run("ALTER TABLE elsewhere RENAME TO effects").await;
    drain(&queue, running).await;
    assert_eq!(db.effects().await, ids);
}

async fn a_missing_table_of_idem_is_an_error<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    db.run("ALTER TABLE idem_claims RENAME TO elsewhere").await;
    let queue = queue(events(&ids(20)));
    let running = Script::succeeding().start(consumer(&store, queue.source()).max_attempts(1));
    let error = anyhow::Error::from(running.error().await);
    assert!(format!("{error:#}").contains("idem_claims"), "{error:#}");
    assert_eq!(queue.unacked(), 20);
}

/// As on a standby: the server answers, and refuses every claim.
async fn a_read_only_database_parks_nothing<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, ids) = (db.store().await, ids(3));
    db.run(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS \
         'BEGIN RAISE read_only_sql_transaction; END'; \
         CREATE TRIGGER refuse BEFORE INSERT ON effects EXECUTE FUNCTION refuse()",
    )
    .await;
    let (queue, script) = (queue(events(&ids)), Script::succeeding());
    let running = script.start(consumer(&store, queue.source()).max_attempts(1));
    sleep(OUTAGE * 2).await;
    db.run("DROP TRIGGER refuse ON effects").await;
    drain(&queue, running).await;
    assert_eq!(db.effects().await, ids);
}

async fn a_run_of_poison_does_not_hold_back_what_follows<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, healthy) = (db.store().await, ids(3));
    let poison = (0..60).map(|number| event(&format!("bad {number}")));
    let queue = queue(poison.chain(events(&healthy)));
    let script = Script::failing_if(|id| id.starts_with("bad"));
    let consumer = consumer(&store, queue.source()).prefetch(8).max_attempts(2);
    drain(&queue, script.start(consumer)).await;
    assert_eq!(db.effects().await, healthy);
    assert_eq!(parked(&store).await.len(), 60);
}

/// No failed message gets its second run before the test ends.
fn with_long_backoff<DB: TestBackend, S: Source>(consumer: Consumer<DB, S>) -> Consumer<DB, S> {
    let long = Duration::from_hours(1);
    consumer.backoff(long, long).prefetch(16)
}

async fn a_failing_tenth_does_not_hold_back_the_rest(broker: &impl Broker, db: &TestDb<Postgres>) {
    let store = db.store().await;
    broker.publish(events(&ids(400))).await;
    let script = Script::failing_if(|id| id.ends_with('7'));
    let running = script.start(with_long_backoff(consumer(&store, broker.source().await)));
    script.until_applied(360).await;
    running.stop().await;
    assert_eq!(parked(&store).await, []);
}

async fn failing_keys_do_not_hold_back_the_others<DB: TestBackend>(db: &TestDb<DB>) {
    let keyed = |id: &String| event(id).with_key(id[id.len() - 1..].to_owned());
    let queue = queue(ids(300).iter().map(keyed));
    let script = Script::failing_on("e00007");
    let running = script.start(with_long_backoff(consumer(
        &db.store().await,
        queue.source(),
    )));
    script.until_applied(270).await;
    running.stop().await;
    assert_eq!(queue.unacked(), 30);
}

async fn a_body_may_read_from_a_small_pool<DB: TestBackend>(db: &TestDb<DB>) {
    let ids = ids(60);
    for (workers, ids) in [(None, &ids[..30]), (Some(8), &ids[30..])] {
        let pool = pool_options::<DB>(5).acquire_timeout(Duration::from_secs(1));
        let pool = pool.connect(db.url()).await.unwrap();
        let store = Store::open(pool.clone()).await.unwrap();
        let script = Script::new(move |_, _| {
            let pool = pool.clone();
            async move {
                sleep(Duration::from_millis(50)).await;
                DB::on_connection(&mut *pool.acquire().await?, "SELECT 1").await?;
                Ok(())
            }
        });
        let queue = queue(events(ids));
        let mut consumer = Consumer::new(NAME, &store, queue.source()).max_attempts(1);
        if let Some(workers) = workers {
            consumer = consumer.concurrency(workers);
        }
        drain(&queue, script.start(consumer)).await;
        // Too many workers find that out once, and the default never has to.
        assert!(script.all_runs() <= ids.len() + workers.map_or(0, |workers| workers * 2));
    }
    assert_eq!(db.effects().await, ids);
}

async fn waiting_for_the_one_writer_is_no_failure<DB: TestBackend>(db: &TestDb<DB>) {
    let ids = ids(16);
    // The first wait ends at the guard's limit, and the second at the consumer's deadline.
    for (guard_wait, ids) in [(1, &ids[..8]), (60_000, &ids[8..])] {
        let store = db
            .store()
            .await
            .with_guard_wait(Duration::from_millis(guard_wait));
        let queue = queue(events(ids));
        let script = Script::new(|_, _| async {
            sleep(Duration::from_millis(300)).await;
            Ok(())
        });
        let consumer = consumer(&store, queue.source())
            .concurrency(8)
            .max_attempts(1);
        drain(&queue, script.start(consumer.deadline(OUTAGE))).await;
    }
    assert_eq!(db.effects().await, ids);
}

async fn the_classifier_sees_failures_that_have_no_error<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let script = Script::new(|id, _| async move {
        assert_ne!(id, "panics");
        std::future::pending().await
    });
    let failing = [
        event("panics"),
        event("hangs"),
        Message::new("?"),
        event(&"x".repeat(200)),
    ];
    for first in failing {
        let queue = queue([first, event("behind")].map(|message| message.with_key("k")));
        let consumer = consumer(&store, queue.source())
            .deadline(Duration::from_millis(200))
            .max_message_size(100)
            .classify(|error| error.is::<RunError>().then_some(Verdict::Halt));
        let error = script.start(consumer).error().await;
        assert!(
            matches!(error, idem_consumer::Error::Halted { .. }),
            "{error}"
        );
        assert_eq!((queue.unacked(), script.runs("behind")), (2, 0));
    }
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn inner<DB: TestBackend>(tx: &mut Tx<DB>, event: &Event) -> sqlx::Result<()> {
    record(&mut *tx, &event.id).await
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn misuse<DB: TestBackend>(
    tx: &mut Tx<DB>,
    event: &Event,
    store: &Store<DB>,
) -> sqlx::Result<()> {
    run(&mut *tx, "SELECT 1").await?;
    inner(store, event).await.map(drop)
}

async fn misuse_is_never_retried<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, queue) = (db.store().await, queue([event("e")]));
    let consumer = consumer(&store, queue.source()).classify(|_| Some(Verdict::Retry));
    let own = store.clone();
    let run = consumer
        .until(queue.drained())
        .run(move |slot, event: Event| {
            let store = own.clone();
            async move { misuse(slot, &event, &store).await }
        });
    within("the run", run).await.unwrap();
    assert_eq!(dead_letters(&store).await[0].summary.attempts, 1);
}

async fn a_message_larger_than_a_packet_is_parked_whole<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let body: Vec<u8> = (0..=250).cycle().take(20 << 20).collect();
    let large = Message::new(body.clone())
        .with_key("k")
        .with_header("a", "b");
    let queue = queue([large.clone(), event("next").with_key("k")]);
    drain(
        &queue,
        Script::succeeding().start(consumer(&store, queue.source())),
    )
    .await;
    assert_eq!(db.effects().await, ["next"]);
    let letter = dead_letters(&store).await.remove(0).letter;
    assert!(letter.body == Some(body));
    assert_eq!(
        (letter.key, letter.headers),
        (Some(b"k".to_vec()), large.headers)
    );
}

async fn a_classifier_can_pause_for_one_message<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, queue, (script, over)) = (db.store().await, queue([event("e")]), outage());
    let consumer = consumer(&store, queue.source())
        .max_attempts(1)
        .classify(|_| Some(Verdict::Pause));
    let health = consumer.health();
    let running = script.start(consumer);
    script.until_runs("e", 5).await;
    assert_eq!(health.report().state, State::Paused(Pause::Classifier));
    over.store(true, SeqCst);
    drain(&queue, running).await;
    assert_eq!(db.effects().await, ["e"]);
}

/// Each healthy message is behind a bad one, so none can serve as a probe.
async fn a_pause_that_nothing_can_end_is_given_up<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, ids) = (db.store().await, ids(8));
    let pair = |id: &String| {
        [event(&format!("bad {id}")), event(id)].map(|message| message.with_key(id.clone()))
    };
    let queue = queue(ids.iter().flat_map(pair));
    let script = Script::failing_if(|id| id.starts_with("bad"));
    let consumer = consumer(&store, queue.source())
        .max_attempts(3)
        .max_pause(Duration::from_millis(500));
    drain(&queue, script.start(consumer)).await;
    assert_eq!(db.effects().await, ids);
    assert_eq!(parked(&store).await.len(), 8);
}

/// A pause would give back their attempts, and run them again at once.
async fn failures_among_a_batchs_successes_are_no_outage<DB: TestBackend>(db: &TestDb<DB>) {
    let (queue, hour) = (queue(events(&ids(30))), Duration::from_hours(1));
    let calls = Arc::new(Mutex::new(Vec::new()));
    let consumer = consumer(&db.store().await, queue.source())
        .concurrency(1)
        .batches(true);
    let stop = {
        let queue = queue.clone();
        async move {
            while queue.unacked() > 15 {
                sleep(Duration::from_millis(10)).await;
            }
            sleep(Duration::from_millis(300)).await;
        }
    };
    let failed = Arc::clone(&calls);
    let run = consumer
        .backoff(hour, hour)
        .until(stop)
        .run(move |slot, event: Event| {
            let failed = Arc::clone(&failed);
            async move {
                let script = Script::failing_if(|id| id.ends_with(['1', '3', '5', '7', '9']));
                let result = apply(slot, &event, &script).await;
                failed
                    .lock()
                    .unwrap()
                    .extend(result.is_err().then_some(event.id));
                result
            }
        });
    within("the run", run).await.unwrap();
    assert_eq!(calls.lock().unwrap().len(), 15);
}
