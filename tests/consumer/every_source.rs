//! What must hold on every broker: the ack is tied to the outcome.

use std::sync::Arc;
use std::time::Duration;

use idem_consumer::{Delivery, Message, Source, SourceError};
use idem_runtime::{Outcome, Store};
use idem_support::database::TestDb;
use idem_support::proxy::Proxy;
use idem_support::wait::until;
use sqlx::Postgres;
use sqlx::postgres::PgPoolOptions;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::brokers::{Broker, Remote, broker_tests};
use crate::fixture::{Script, consumer, dead_letters, event, events, ids};

broker_tests!([memory, kafka, nats, amqp, sqs] create:
    a_backlog_with_copies_applies_once_and_is_acked,
    a_message_unfinished_at_shutdown_is_handled_later,
    a_lost_ack_brings_a_duplicate_which_is_acked,
    a_database_outage_uses_no_attempts,
    a_handler_may_outlast_the_ack_deadline,
    a_poison_message_is_parked_whole_and_acked,
);
broker_tests!([nats, sqs] create: a_slow_message_is_not_given_to_another);
broker_tests!([kafka] create: a_slow_member_stays_in_its_group);
broker_tests!([memory, kafka, sqs] create_ordered: a_failing_message_holds_back_its_key_and_no_other);
broker_tests!([kafka, nats, amqp, sqs] create_breakable: the_consumer_resumes_after_its_connection_is_cut);

type Db = TestDb<Postgres>;

/// The messages are there before the consumer, or its Kafka group, first starts.
async fn a_backlog_with_copies_applies_once_and_is_acked(broker: &impl Broker, db: &Db) {
    let (store, ids) = (db.store().await, ids(120));
    for (batches, ids) in [(false, &ids[..60]), (true, &ids[60..])] {
        broker
            .publish([events(ids), events(&ids[..10])].concat())
            .await;
        let script = Script::succeeding();
        let running = script.start(consumer(&store, broker.source().await).batches(batches));
        script.until_outcomes(70).await;
        broker.until_drained().await;
        running.stop().await;
        assert_eq!(script.applied().len(), 60);
        assert_eq!(broker.unacked().await, 0);
    }
    assert_eq!(db.effects().await, ids);
}

async fn a_message_unfinished_at_shutdown_is_handled_later(broker: &impl Broker, db: &Db) {
    let store = db.store().await;
    broker.publish(vec![event("hangs"), event("quick")]).await;
    let script = Script::hanging_on("hangs");
    let running =
        script.start(consumer(&store, broker.source().await).grace(Duration::from_millis(50)));
    script.until_runs("hangs", 1).await;
    script.until_outcomes(1).await;
    running.stop().await;
    assert_eq!(db.effects().await, ["quick"]);

    let script = Script::succeeding();
    let running = script.start(consumer(&store, broker.source().await));
    until("the redelivery", async || script.applied() == ["hangs"]).await;
    broker.until_drained().await;
    running.stop().await;
    assert_eq!(db.effects().await, ["hangs", "quick"]);
}

struct LosesAcks<S>(S);

impl<S: Source> Source for LosesAcks<S> {
    type Receipt = S::Receipt;

    async fn receive(&self, limit: usize) -> Result<Vec<Delivery<S::Receipt>>, SourceError> {
        self.0.receive(limit).await
    }

    async fn ack(&self, _: Vec<S::Receipt>) -> Result<(), SourceError> {
        Err(SourceError::unavailable("the ack was lost"))
    }

    async fn close(self, unfinished: Vec<S::Receipt>) -> Result<(), SourceError> {
        self.0.close(unfinished).await
    }
}

async fn a_lost_ack_brings_a_duplicate_which_is_acked(broker: &impl Broker, db: &Db) {
    let store = db.store().await;
    broker.publish(vec![event("e")]).await;
    let script = Script::succeeding();
    let running = script.start(consumer(&store, LosesAcks(broker.source().await)));
    script.until_outcomes(1).await;
    running.stop().await;
    until("the message to return", async || {
        broker.unacked().await == 1
    })
    .await;

    let script = Script::succeeding();
    let running = script.start(consumer(&store, broker.source().await));
    script.until_outcomes(1).await;
    running.stop().await;
    assert_eq!(script.ended(Outcome::Duplicate)[0], "e");
    assert_eq!(broker.unacked().await, 0);
    assert_eq!(db.effects().await, ["e"]);
}

/// The outage outlasts the ack deadline, the pool's timeout and every backoff. `IDEM_FULL=1` makes it
/// a minute long.
async fn a_database_outage_uses_no_attempts(broker: &impl Broker, db: &Db) {
    let proxy = Proxy::start(db.url());
    let pool = PgPoolOptions::new().acquire_timeout(Duration::from_secs(2));
    let store = Store::open(pool.connect(proxy.url()).await.unwrap())
        .await
        .unwrap();
    let ids = ids(60);
    broker.publish(events(&ids)).await;

    let gate = Arc::new(Semaphore::new(0));
    let script = gated(&gate);
    let running = script.start(
        consumer(&store, broker.source().await)
            .max_attempts(1)
            .prefetch(20),
    );
    gate.add_permits(10);
    script.until_outcomes(10).await;
    proxy.refuse();
    gate.close();
    let full = std::env::var_os("IDEM_FULL").map(|_| Duration::from_mins(1));
    sleep(full.unwrap_or(broker.ack_deadline() * 2)).await;
    proxy.admit();

    until("every effect", async || {
        db.effects().await.len() >= ids.len()
    })
    .await;
    broker.until_drained().await;
    running.stop().await;
    assert_eq!(db.effects().await, ids);
    assert!(dead_letters(&store).await.is_empty());
}

/// Each run takes a permit, or passes once the gate is closed.
fn gated(gate: &Arc<Semaphore>) -> Script {
    let gate = Arc::clone(gate);
    Script::new(move |_, _| {
        let gate = Arc::clone(&gate);
        async move {
            if let Ok(permit) = gate.acquire().await {
                permit.forget();
            }
            Ok(())
        }
    })
}

async fn a_handler_may_outlast_the_ack_deadline(broker: &impl Broker, db: &Db) {
    outlast(broker, db, 2).await;
}

/// The third consumer is there to get any redelivery.
async fn a_slow_message_is_not_given_to_another(broker: &impl Broker, db: &Db) {
    assert_eq!(outlast(broker, db, 3).await, 0);
}

/// Alone, because a group that is still forming redelivers by right.
async fn a_slow_member_stays_in_its_group(broker: &impl Broker, db: &Db) {
    assert_eq!(outlast(broker, db, 1).await, 0);
}

/// Runs two messages that each take three ack deadlines, and returns the number of redeliveries. A
/// consumer is full while it works, so only `keep_alive` speaks to the broker.
async fn outlast(broker: &impl Broker, db: &Db, consumers: usize) -> usize {
    let store = db.store().await;
    let work = broker.ack_deadline() * 3;
    let script = Script::new(move |id, _| async move {
        if id.starts_with("slow") {
            sleep(work).await;
        }
        Ok(())
    });
    let mut running = Vec::new();
    for _ in 0..consumers {
        let consumer = consumer(&store, broker.source().await);
        running.push(script.start(consumer.prefetch(1).max_attempts(1)));
    }
    broker.publish(vec![event("slow 1"), event("slow 2")]).await;
    until("both effects", async || script.applied().len() == 2).await;
    broker.publish(vec![event("then")]).await;
    until("the next effect", async || script.applied().len() == 3).await;
    broker.until_drained().await;
    for running in running {
        running.stop().await;
    }
    assert_eq!(db.effects().await, ["slow 1", "slow 2", "then"]);
    assert!(dead_letters(&store).await.is_empty());
    script.ended(Outcome::Duplicate).len()
}

async fn a_poison_message_is_parked_whole_and_acked(broker: &impl Broker, db: &Db) {
    let store = db.store().await;
    let poison = Message::new("<not json é>").with_header("trace-id", "abc 123");
    broker.publish(vec![poison, event("good")]).await;
    let script = Script::succeeding();
    let running = script.start(consumer(&store, broker.source().await));
    script.until_outcomes(1).await;
    until("the dead letter", async || {
        !dead_letters(&store).await.is_empty()
    })
    .await;
    running.stop().await;

    assert_eq!(broker.unacked().await, 0);
    let parked = dead_letters(&store).await.remove(0);
    assert_eq!(parked.letter.body.unwrap(), "<not json é>".as_bytes());
    assert_eq!(
        parked.letter.headers,
        [idem_consumer::Header::new("trace-id", "abc 123")]
    );
    assert!(
        parked
            .summary
            .error
            .starts_with("cannot decode the message: expected value")
    );
}

async fn a_failing_message_holds_back_its_key_and_no_other(broker: &impl Broker, db: &Db) {
    let store = db.store().await;
    let messages = [("a1", "a"), ("a2", "a"), ("b1", "b"), ("a3", "a")];
    broker
        .publish(messages.map(|(id, key)| event(id).with_key(key)).into())
        .await;
    let mended = Arc::new(Semaphore::new(0));
    let script = Script::new({
        let mended = Arc::clone(&mended);
        move |id, _| {
            let fails = id == "a1" && !mended.is_closed();
            async move {
                anyhow::ensure!(!fails, "not yet");
                Ok(())
            }
        }
    });
    let consumer = consumer(&store, broker.source().await);
    let running = script.start(consumer.batches(true).max_attempts(u32::MAX));
    script.until_outcomes(1).await;
    script.until_runs("a1", 5).await;
    assert_eq!(script.applied(), ["b1"]);
    assert_eq!(script.runs("a2"), 0);

    mended.close();
    until("every effect", async || script.applied().len() == 4).await;
    running.stop().await;
    assert_eq!(script.applied(), ["b1", "a1", "a2", "a3"]);
}

async fn the_consumer_resumes_after_its_connection_is_cut(broker: &impl Remote, db: &Db) {
    let store = db.store().await;
    broker.publish(vec![event("during")]).await;
    let gate = Arc::new(Semaphore::new(0));
    let script = gated(&gate);
    let running = script.start(consumer(&store, broker.source().await).max_attempts(1));
    script.until_runs("during", 1).await;

    broker.set_reachable(false);
    gate.close();
    script.until_outcomes(1).await;
    sleep(broker.ack_deadline() * 2).await;
    broker.set_reachable(true);

    broker.publish(vec![event("after")]).await;
    until("the next message", async || script.applied().len() == 2).await;
    broker.until_drained().await;
    running.stop().await;
    assert_eq!(db.effects().await, ["after", "during"]);
    assert!(dead_letters(&store).await.is_empty());
}
