//! The relay loses nothing and keeps each key's order, whatever befalls it.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use idem_consumer::memory::MemoryQueue;
use idem_consumer::{Consumer, Envelope, Error, Pause, Relay, Relayed, SinkError, State};
use idem_runtime::testing::published;
use idem_runtime::{ErrorKind, Outgoing, Store, Tx, idempotent};
use idem_support::database::{TestDb, pool_options};
use idem_support::database_tests;
use idem_support::proxy::{Cut, Point, Proxy};
use idem_support::sql::{Dialect, TestBackend, record};
use idem_support::wait::{until, within};
use sqlx::Postgres;
use tokio::sync::{Notify, Semaphore};
use tokio::time::sleep;

use super::fixture::{
    ORDERS, Scripted, assert_in_order, held, labelled, labels, publish, publish_labels, start,
    until_rows,
};

database_tests!(
    two_services_apply_each_message_once,
    each_key_keeps_its_order_through_random_failures,
    a_row_stays_until_it_is_confirmed,
    one_of_two_relays_sends_and_hands_over,
    a_relay_that_wakes_past_its_lease_changes_nothing,
    large_messages_are_held_a_few_at_a_time,
    numbers_are_never_used_again,
    a_later_row_that_got_a_lost_ones_number_is_not_deleted,
);
database_tests!(servers:
    a_row_that_commits_late_arrives_before_the_next_of_its_key,
    writers_that_share_a_lock_arrive_in_the_order_of_their_commits,
    another_relay_sends_the_rows_of_one_that_was_killed,
    reads_begin_after_what_was_sent,
    a_relay_outlasts_its_database,
);
database_tests!(postgres: polls_pass_no_dead_rows_behind_a_long_transaction);
database_tests!(sqlite:
    an_outage_delays_messages_and_blames_none,
    a_commit_in_the_same_process_wakes_the_relay,
    a_graceful_stop_finishes_what_is_under_way,
    a_sink_that_hangs_or_panics_is_tried_again,
    what_only_a_person_can_mend_stops_the_relay,
);

#[idempotent(key = "id", strategy = "dedup_table")]
async fn bill<DB: TestBackend>(tx: &mut Tx<DB>, order: &Relayed<String>) -> sqlx::Result<()> {
    record(&mut *tx, &order.body).await
}

async fn two_services_apply_each_message_once<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, queue) = (db.store().await, MemoryQueue::new());
    let paid = Outgoing::json(ORDERS, "paid").unwrap();
    let paid = paid.with_key(7).with_header("type", "order.paid");
    publish(&store, vec![paid.clone(), paid, Outgoing::new("other", "")]).await;

    // The first confirmation of each is lost on its way back.
    let (broker, seen) = (queue.clone(), Arc::new(Mutex::new(Vec::new())));
    let log = Arc::clone(&seen);
    let relay = start(Relay::new(ORDERS, &store, move |envelope: Envelope| {
        broker.publish(envelope.message.clone());
        let mut log = log.lock().unwrap();
        log.push(envelope);
        let is_lost = log.len() % 2 == 1;
        async move { if is_lost { Err("lost".into()) } else { Ok(()) } }
    }));
    until_rows(db, 1).await;
    relay.stop().await;
    assert_eq!(queue.unacked(), 4);
    let Envelope { id, message, .. } = seen.lock().unwrap().remove(0);
    let header = |name| str::from_utf8(message.header(name).unwrap()).unwrap();
    let expected = ["order.paid", &id.to_string(), "7"];
    assert_eq!(["type", "idem-id", "idem-key"].map(header), expected);
    assert_eq!((&*message.topic, message.key), (ORDERS, Some("7".into())));

    Consumer::new("billing", &store, queue.source())
        .until(queue.drained())
        .run_with(Relayed::json, |slot, order| async move {
            bill(slot, &order).await
        })
        .await
        .unwrap();
    assert_eq!(db.effects().await, ["paid", "paid"]);
    assert_eq!(published(&store).await[0].destination, "other");
}

async fn each_key_keeps_its_order_through_random_failures<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, expected) = (db.store().await, labels(6000, 300));
    let random = Mutex::new(fastrand::Rng::with_seed(1));
    let sink = Scripted::new(move |_, _| {
        let draw = random.lock().unwrap().u8(..100);
        async move {
            match draw {
                0 => return Err(SinkError::unavailable("busy")),
                1..10 => sleep(Duration::from_millis(draw.into())).await,
                _ => {}
            }
            Ok(())
        }
    });
    publish_labels(&store, &expected[..5000]).await;
    let relay = sink.start(&store);
    for labels in expected[5000..].chunks(50) {
        publish_labels(&store, labels).await;
    }
    until_rows(db, 0).await;
    relay.stop().await;
    assert_in_order(&sink.labels(), &expected);
    assert_eq!(sink.labels().len(), expected.len());
}

async fn a_row_stays_until_it_is_confirmed<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, answers) = (db.store().await, Arc::new(Semaphore::new(0)));
    let awaited = Arc::clone(&answers);
    let sink = Scripted::new(move |label, try_number| {
        let awaited = Arc::clone(&awaited);
        async move {
            if label == "a:1" {
                awaited.acquire().await.unwrap().forget();
            }
            match (&*label, try_number) {
                ("a:1", 1) => Err(SinkError::unavailable("nacked")),
                _ => Ok(()),
            }
        }
    });
    publish_labels(&store, &["a:1", "a:2", "b:1"]).await;
    let relay = sink.start(&store);
    for try_number in 1..=2 {
        sink.until_tries("a:1", try_number).await;
        publish_labels(&store, &["other"]).await;
        sink.until_tries("other", try_number).await;
        until_rows(db, 2).await;
        assert_eq!(sink.tries("a:2"), 0);
        answers.add_permits(1);
    }
    until_rows(db, 0).await;
    relay.stop().await;
    assert_in_order(&sink.labels(), &["a:1", "a:2", "b:1", "other"]);
}

async fn one_of_two_relays_sends_and_hands_over<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, expected) = (db.store().await, labels(400, 3));
    let (first, second) = (Scripted::confirming(), Scripted::confirming());
    let serving = first.start(&store);
    serving.until_it_is(State::Running).await;
    let waiting = second.start(&db.store().await);
    waiting.until_it_is(State::Standby).await;
    assert!(waiting.health.report().is_ready());
    publish_labels(&store, &expected[..200]).await;
    first.until_confirmed(200).await;
    serving.stop().await;
    publish_labels(&store, &expected[200..]).await;
    until_rows(db, 0).await;
    waiting.stop().await;
    assert_eq!([first.labels().len(), second.labels().len()], [200, 200]);
    assert_in_order(&[first.labels(), second.labels()].concat(), &expected);
}

async fn another_relay_sends_the_rows_of_one_that_was_killed<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, expected) = (db.store().await, labels(30, 3));
    let stuck = Scripted::new(|_, _| pending());
    publish_labels(&store, &expected).await;
    let killed = stuck.start(&store);
    stuck.until_tries(&expected[0], 1).await;
    let sink = Scripted::confirming();
    let successor = sink.start(&store);
    killed.task.abort();
    until_rows(db, 0).await;
    successor.stop().await;
    assert_in_order(&sink.labels(), &expected);
}

async fn a_relay_that_wakes_past_its_lease_changes_nothing<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let outbox = store.outbox().unwrap();
    let [mut paused, mut successor] = [(); 2].map(|()| outbox.lease(ORDERS).unwrap());
    publish_labels(&store, &["a:1", "a:2", "b:1"]).await;
    assert!(paused.take().await.unwrap() && !successor.take().await.unwrap());
    let read = paused.read(10, 1 << 20).await.unwrap().messages;

    db.run("UPDATE idem_outbox_leases SET expires_at = 0").await;
    assert!(successor.take().await.unwrap());
    publish_labels(&store, &["a:3"]).await;
    assert!(paused.read(10, 1 << 20).await.unwrap().messages.is_empty());
    // Out of line, `a:1` would be overtaken by what its successor has in memory.
    paused.hold(read[0].number, vec![], "refused".to_owned(), None);
    assert_eq!(paused.save().await.unwrap_err().kind(), ErrorKind::Busy);
    assert!(!paused.take().await.unwrap());
    assert_eq!(held(&store).await, []);
    assert_eq!(successor.read(10, 1 << 20).await.unwrap().messages.len(), 4);
}

async fn large_messages_are_held_a_few_at_a_time<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, gate) = (db.store().await, Arc::new(Semaphore::new(0)));
    let awaited = Arc::clone(&gate);
    let sink = Scripted::new(move |_, _| {
        let awaited = Arc::clone(&awaited);
        async move { awaited.acquire().await.map(drop).map_err(SinkError::fatal) }
    });
    let body = |number: u8| vec![b'a' + number; [3 << 20, 64][usize::from(number % 2)]];
    let messages = (0..20).map(|number| Outgoing::new(ORDERS, body(number)).with_key("k"));
    publish(&store, messages.collect()).await;
    let relay = sink.start(&store);
    until("a full window", async || {
        let report = relay.health.report();
        (report.held, report.lag) == (11, Some(9))
    })
    .await;
    gate.add_permits(1);
    until_rows(db, 0).await;
    relay.stop().await;
    let bodies = sink
        .envelopes()
        .into_iter()
        .map(|it| it.message.body.unwrap());
    assert!(bodies.eq((0..20).map(body)));
}

async fn numbers_are_never_used_again<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    publish_labels(&store, &["a"]).await;
    let first = published(&store).await[0].number;
    db.run("DELETE FROM idem_outbox").await;
    publish_labels(&store, &["b"]).await;
    assert!(published(&store).await[0].number > first);
}

/// As after a failover to a replica that lacked the first row.
async fn a_later_row_that_got_a_lost_ones_number_is_not_deleted<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let mut lease = store.outbox().unwrap().lease(ORDERS).unwrap();
    publish_labels(&store, &["a"]).await;
    assert!(lease.take().await.unwrap());
    let read = lease.read(10, 1 << 20).await.unwrap().messages;
    db.run("UPDATE idem_outbox SET published_at = published_at + 1000")
        .await;
    lease.confirm(read[0].number);
    lease.save().await.unwrap();
    assert_eq!(published(&store).await.len(), 1);
}

async fn a_row_that_commits_late_arrives_before_the_next_of_its_key<DB: TestBackend>(
    db: &TestDb<DB>,
) {
    let (store, sink) = (db.store().await, Scripted::confirming());
    let relay = sink.start(&store);
    let mut slow = store.pool().begin().await.unwrap();
    store.publish(&mut *slow, labelled("a:1")).await.unwrap();
    // Each wave, and each renewal, gives the relay a chance to move its cursor past the open row.
    for wave in 1..=3 {
        publish_labels(&store, &labels(1500, 50)).await;
        sink.until_confirmed(wave * 1500).await;
        let epoch = async || db.int("SELECT epoch FROM idem_outbox_leases").await;
        let before = epoch().await;
        until("a renewal", async || epoch().await > before).await;
    }
    slow.commit().await.unwrap();
    publish_labels(&store, &["a:2"]).await;
    sink.until_tries("a:2", 1).await;
    relay.stop().await;
    assert_eq!(sink.labels()[4500..], ["a:1", "a:2"]);
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn count<DB: TestBackend>(tx: &mut Tx<DB>, id: &str, key: usize) -> sqlx::Result<()> {
    let row = format!("WHERE name = {key}");
    let update = format!("UPDATE counters SET total = total + 1 {row}");
    idem_support::sql::run(&mut *tx, &update).await?;
    let select = format!("SELECT total FROM counters {row}");
    let total = idem_support::sql::run(&mut *tx, &select)
        .await?
        .remove(0)
        .remove(0);
    Ok(tx.publish(labelled(&format!("{key}:{total}")))?)
}

async fn writers_that_share_a_lock_arrive_in_the_order_of_their_commits<DB: TestBackend>(
    db: &TestDb<DB>,
) {
    db.run("CREATE TABLE counters (name INT PRIMARY KEY, total INT); INSERT INTO counters VALUES (0, 0), (1, 0), (2, 0)")
        .await;
    let (store, sink) = (&db.store().await, Scripted::confirming());
    let relay = sink.start(store);
    let write = async |writer: usize| {
        for number in 0..150 {
            let id = format!("{writer}-{number}");
            count(store, &id, (writer + number) % 3).await.unwrap();
        }
    };
    futures_util::future::join_all((0..6).map(write)).await;
    until_rows(db, 0).await;
    relay.stop().await;
    let expected = (1..=300).flat_map(|total| (0..3).map(move |key| format!("{key}:{total}")));
    assert_in_order(&sink.labels(), &expected.collect::<Vec<_>>());
}

/// A row is planted among those that were sent, where no publisher could put one.
async fn reads_begin_after_what_was_sent<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let mut lease = store.outbox().unwrap().lease(ORDERS).unwrap();
    publish_labels(&store, &["sent"]).await;
    assert!(lease.take().await.unwrap());
    let sent = lease.read(10, 1 << 20).await.unwrap().messages[0].number;
    lease.confirm(sent);
    lease.save().await.unwrap();

    publish_labels(&store, &["planted"]).await;
    if DB::DIALECT == Dialect::Postgres {
        db.run("ALTER TABLE idem_outbox ALTER seq SET GENERATED BY DEFAULT")
            .await;
    }
    db.run(&format!("UPDATE idem_outbox SET seq = {sent}"))
        .await;
    assert!(lease.read(10, 1 << 20).await.unwrap().messages.is_empty());
    assert!(lease.take().await.unwrap());
    assert_eq!(lease.read(10, 1 << 20).await.unwrap().messages.len(), 1);
}

async fn polls_pass_no_dead_rows_behind_a_long_transaction(db: &TestDb<Postgres>) {
    let (store, sink) = (db.store_on(db.pool(1).await).await, Scripted::confirming());
    let pool = db.pool(1).await;
    let long = pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT txid_current()");
    let long = long.await.unwrap();
    let relay = sink.start(&store);
    publish_labels(&store, &labels(5000, 100)).await;
    until_rows(db, 0).await;

    let counts = async || {
        let select =
            "SELECT idx_scan, idx_tup_read FROM pg_stat_user_indexes WHERE relname = 'idem_outbox'";
        let row = db.run(select).await.remove(0);
        [0, 1].map(|column| row[column].parse::<u64>().unwrap())
    };
    until("polls that pass few rows", async || {
        let before = counts().await;
        until("polls", async || counts().await[0] >= before[0] + 3).await;
        before[1] >= 5000 && counts().await[1] - before[1] < 100
    })
    .await;
    relay.stop().await;
    long.rollback().await.unwrap();
}

async fn a_relay_outlasts_its_database<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, proxy, sink) = (
        db.store().await,
        Proxy::start(db.url()),
        Scripted::confirming(),
    );
    let pool = pool_options::<DB>(2).acquire_timeout(Duration::from_secs(2));
    let remote = Store::open(pool.connect(proxy.url()).await.unwrap()).await;
    let (relay, expected) = (sink.start(&remote.unwrap()), labels(60, 3));
    relay.until_it_is(State::Running).await;
    for (labels, cut) in expected.chunks(20).zip([Cut::Request, Cut::Reply]) {
        proxy.cut(cut(Point::Word("BETWEEN")));
        publish_labels(&store, labels).await;
        until_rows(db, 0).await;
    }
    assert!(proxy.cancel_cut().is_none());
    proxy.refuse();
    relay.until_it_is(State::Paused(Pause::Database)).await;
    publish_labels(&store, &expected[40..]).await;
    proxy.admit();
    until_rows(db, 0).await;
    relay.stop().await;
    assert_in_order(&sink.labels(), &expected);
    assert_eq!(sink.labels().len(), 60, "what was confirmed was sent again");
}

async fn an_outage_delays_messages_and_blames_none<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, expected) = (db.store().await, labels(1000, 500));
    let is_down = Arc::new(AtomicBool::new(true));
    let down = Arc::clone(&is_down);
    let sink =
        Scripted::failing(move |_| down.load(SeqCst).then(|| SinkError::unavailable("down")));
    publish_labels(&store, &expected).await;
    let relay = sink.start(&store);
    relay.until_it_is(State::Paused(Pause::Broker)).await;
    until("probes", async || sink.all_tries() >= 64 + 6).await;
    assert!(sink.all_tries() < 100 && relay.health.report().is_live());
    assert_eq!(held(&store).await, []);
    is_down.store(false, SeqCst);
    until_rows(db, 0).await;
    relay.until_it_is(State::Running).await;
    assert!(relay.health.report().last_success.is_some());
    relay.stop().await;
    assert_in_order(&sink.labels(), &expected);
}

/// The destination is its own, since the tests beside it ring the bell of theirs.
async fn a_commit_in_the_same_process_wakes_the_relay<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, elsewhere) = (db.store().await, db.store().await);
    let rung = store.outbox().unwrap().lease("woken").unwrap().published();
    let rows_when_rung = async {
        within("the bell", rung).await;
        db.int("SELECT count(*) FROM idem_outbox").await
    };
    let commit = publish(&elsewhere, vec![Outgoing::new("woken", "")]);
    assert_eq!(tokio::join!(rows_when_rung, commit).0, 1);
}

async fn a_graceful_stop_finishes_what_is_under_way<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, answer) = (db.store().await, Arc::new(Notify::new()));
    let awaited = Arc::clone(&answer);
    let sink = Scripted::new(move |label, _| {
        let awaited = Arc::clone(&awaited);
        async move {
            match &*label {
                "a:1" => awaited.notified().await,
                _ => pending().await,
            }
            Ok(())
        }
    });
    publish_labels(&store, &["a:1", "a:2", "hangs"]).await;
    let relay = start(Relay::new(ORDERS, &store, sink.clone()).grace(Duration::from_secs(1)));
    sink.until_tries("hangs", 1).await;
    let health = relay.health.clone();
    tokio::join!(relay.stop(), async {
        until("the stop", async || health.report().state == State::Stopped).await;
        answer.notify_one();
    });
    assert_eq!(
        (sink.labels(), sink.tries("a:2")),
        (vec!["a:1".to_owned()], 0)
    );
    assert_eq!(published(&store).await.len(), 2);
    let destinations = store.outbox().unwrap().destinations().await.unwrap();
    assert_eq!(destinations[0].relay, None);
}

async fn a_sink_that_hangs_or_panics_is_tried_again<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let sink = Scripted::new(|_, try_number| async move {
        match try_number {
            1 => pending().await,
            2 => panic!("the sink's own fault"),
            _ => Ok(()),
        }
    });
    publish_labels(&store, &["a"]).await;
    let relay = Relay::new(ORDERS, &store, sink.clone()).deadline(Duration::from_millis(50));
    let relay = start(relay);
    until_rows(db, 0).await;
    relay.stop().await;
    assert_eq!((sink.tries("a"), sink.labels().len()), (3, 1));
}

async fn what_only_a_person_can_mend_stops_the_relay<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    publish_labels(&store, &["a"]).await;
    let refusing = |_: Envelope| async { Err(SinkError::fatal("no such topic").into()) };
    let error = start(Relay::new(ORDERS, &store, refusing)).error().await;
    assert!(matches!(error, Error::Sink(SinkError::Fatal(_))), "{error}");
    assert_eq!(
        (published(&store).await.len(), held(&store).await),
        (1, vec![])
    );

    let sink = Scripted::confirming();
    for (destination, store) in [("", store.clone()), (ORDERS, store.scoped("acme"))] {
        let error = start(Relay::new(destination, &store, sink.clone()))
            .error()
            .await;
        assert!(matches!(error, Error::Store(it) if it.kind() == ErrorKind::Misuse));
    }
    let relay = sink.start(&store);
    until_rows(db, 0).await;
    db.run("DROP TABLE idem_outbox_holds").await;
    let error = relay.error().await;
    assert!(matches!(error, Error::Store(it) if it.kind() == ErrorKind::Schema));

    let relay = sink.start(&store);
    store.pool().close().await;
    assert!(matches!(relay.error().await, Error::PoolClosed));
}
