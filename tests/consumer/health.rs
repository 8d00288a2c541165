//! What a consumer says of itself.

use std::time::Duration;

use idem_consumer::{Consumer, Error, Health, Pause, State};
use idem_runtime::Store;
use idem_support::database::{TestDb, pool_options};
use idem_support::database_tests;
use idem_support::proxy::Proxy;
use idem_support::sql::TestBackend;
use idem_support::wait::until;
use sqlx::Postgres;

use crate::brokers::{Broker, Remote, broker_tests};
use crate::fixture::{Script, consumer, event, events, ids, queue};

database_tests!(sqlite: it_follows_a_consumer_from_start_to_stop, bad_settings_are_an_error_at_the_start);
database_tests!(postgres: a_database_outage_is_a_pause);
broker_tests!([memory, kafka, nats, amqp, sqs] create: the_lag_is_what_waits_at_the_broker);
broker_tests!([kafka, nats, amqp, sqs] create_breakable: a_broker_outage_is_a_pause);

async fn until_state(health: &Health, state: State) {
    until(&format!("the state {state}"), async || {
        health.report().state == state
    })
    .await;
}

async fn it_follows_a_consumer_from_start_to_stop<DB: TestBackend>(db: &TestDb<DB>) {
    let queue = queue([]);
    let consumer = consumer(&db.store().await, queue.source()).max_attempts(u32::MAX);
    let consumer = consumer.stall_after(Duration::from_secs(1));
    let health = consumer.health();
    let probes = || (health.report().is_live(), health.report().is_ready());
    assert_eq!(
        (health.report().state, probes()),
        (State::Starting, (true, false))
    );

    let running = Script::failing_if(|id| id != "good").start(consumer);
    until_state(&health, State::Running).await;
    assert_eq!(
        (health.report().last_success, probes()),
        (None, (true, true))
    );

    queue.publish(event("bad"));
    until_state(&health, State::Stalled).await;
    assert_eq!((health.report().held, probes()), (1, (false, false)));

    for id in ids(6) {
        queue.publish(event(&id));
    }
    until_state(&health, State::Paused(Pause::Failures)).await;
    assert_eq!(probes(), (true, false));

    queue.publish(event("good"));
    until("a success", async || health.report().last_success.is_some()).await;
    running.task.abort();
    until_state(&health, State::Stopped).await;
}

async fn bad_settings_are_an_error_at_the_start<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, queue) = (db.store().await, queue([event("e")]));
    for (consumer, advice) in [
        (Consumer::new(" ", &store, queue.source()), "name"),
        (
            consumer(&store, queue.source()).deadline(Duration::ZERO),
            "`deadline`",
        ),
        (
            consumer(&store, queue.source()).max_message_size(0),
            "`max_message_size`",
        ),
        (
            consumer(&store, queue.source()).dead_letter_retention(Duration::ZERO),
            "`dead_letter_retention`",
        ),
    ] {
        let health = consumer.health();
        let error = Script::succeeding().start(consumer).error().await;
        assert!(error.to_string().contains(advice), "{error}");
        assert_eq!(health.report().state, State::Stopped);
    }
    let blank = consumer(&store.scoped(" "), queue.source());
    assert!(matches!(
        Script::succeeding().start(blank).error().await,
        Error::Store(_)
    ));
    assert_eq!(queue.unacked(), 1);
}

async fn a_database_outage_is_a_pause<DB: TestBackend>(db: &TestDb<DB>) {
    let (proxy, queue) = (Proxy::start(db.url()), queue([]));
    let pool = pool_options::<DB>(4).acquire_timeout(Duration::from_secs(1));
    let store = Store::open(pool.connect(proxy.url()).await.unwrap())
        .await
        .unwrap();
    let consumer = consumer(&store, queue.source());
    let health = consumer.health();
    let running = Script::succeeding().start(consumer);
    // It notices with no message to fail.
    proxy.refuse();
    until_state(&health, State::Paused(Pause::Database)).await;
    proxy.admit();
    until_state(&health, State::Running).await;
    running.stop().await;
}

async fn the_lag_is_what_waits_at_the_broker(broker: &impl Broker, db: &TestDb<Postgres>) {
    broker.publish(events(&ids(50))).await;
    let consumer = consumer(&db.store().await, broker.source().await).prefetch(2);
    let health = consumer.health();
    let running = Script::new(|_, _| std::future::pending()).start(consumer.grace(Duration::ZERO));
    until("the lag", async || {
        let report = health.report();
        report.held == 2 && report.lag.is_some_and(|lag| (48..=50).contains(&lag))
    })
    .await;
    running.stop().await;
}

async fn a_broker_outage_is_a_pause(broker: &impl Remote, db: &TestDb<Postgres>) {
    let consumer = consumer(&db.store().await, broker.source().await);
    let (health, script) = (consumer.health(), Script::succeeding());
    let running = script.start(consumer);
    broker.publish(vec![event("e")]).await;
    script.until_outcomes(1).await;
    broker.set_reachable(false);
    until_state(&health, State::Paused(Pause::Broker)).await;
    broker.set_reachable(true);
    until_state(&health, State::Running).await;
    running.stop().await;
}
