//! Dead letters that go to the broker's own queue.

use idem_consumer::{Error, Source, SourceError};
use idem_support::database::TestDb;
use idem_support::wait::{until, within};
use sqlx::Postgres;

use crate::brokers::{Remote, broker_tests};
use crate::fixture::{Script, consumer, dead_letters, event};

broker_tests!([amqp, sqs] create:
    a_failed_message_moves_to_the_queue,
    a_missing_queue_halts_and_keeps_the_message,
    a_postponed_message_moves_to_the_queue_too,
);
broker_tests!([sqs] create_ordered: a_failed_message_moves_between_fifo_queues);

type Db = TestDb<Postgres>;

trait WithQueue: Remote {
    async fn source_with(&self, dead_letter_queue: &str) -> Self::Source;
}

#[cfg(feature = "amqp")]
impl WithQueue for crate::brokers::amqp::Amqp {
    async fn source_with(&self, queue: &str) -> Self::Source {
        crate::brokers::Broker::source(self)
            .await
            .dead_letter_queue(queue)
    }
}

#[cfg(feature = "sqs")]
impl WithQueue for crate::brokers::sqs::Sqs {
    async fn source_with(&self, url: &str) -> Self::Source {
        crate::brokers::Broker::source(self)
            .await
            .dead_letter_queue(url)
    }
}

async fn a_failed_message_moves_to_the_queue<B: WithQueue>(broker: &B, db: &Db) {
    moves(broker, B::create().await, db).await;
}

async fn a_failed_message_moves_between_fifo_queues<B: WithQueue>(broker: &B, db: &Db) {
    moves(broker, B::create_ordered().await, db).await;
}

async fn moves<B: WithQueue>(broker: &B, target: B, db: &Db) {
    let store = db.store().await;
    let message = event("bad").with_key("a").with_header("trace-id", "abc");
    broker.publish(vec![message.clone()]).await;
    let source = broker.source_with(&target.address()[1]).await;
    let running = Script::failing_on("bad").start(consumer(&store, source).max_attempts(2));
    until("the move", async || target.unacked().await == 1).await;
    running.stop().await;
    assert_eq!(broker.unacked().await, 0);
    assert!(dead_letters(&store).await.is_empty());

    let reader = target.source().await;
    let moved = within("the dead letter", reader.receive(1))
        .await
        .unwrap()
        .remove(0)
        .message;
    assert_eq!(moved.body, message.body);
    assert_eq!(moved.header("trace-id"), Some(&b"abc"[..]));
    assert!(
        String::from_utf8_lossy(moved.header("idem-error").unwrap()).contains("the script fails")
    );
    reader.close(Vec::new()).await.unwrap();
    target.remove().await;
}

async fn a_missing_queue_halts_and_keeps_the_message(broker: &impl WithQueue, db: &Db) {
    broker.publish(vec![event("bad")]).await;
    let source = broker
        .source_with(&format!("{}-missing", broker.address()[1]))
        .await;
    let running =
        Script::failing_on("bad").start(consumer(&db.store().await, source).max_attempts(1));
    assert!(matches!(
        running.error().await,
        Error::Source(SourceError::Fatal(_))
    ));
    until("the message to return", async || {
        broker.unacked().await == 1
    })
    .await;
}

/// With room for one message, the first failure sends it to wait in the store.
async fn a_postponed_message_moves_to_the_queue_too<B: WithQueue>(broker: &B, db: &Db) {
    let (store, target) = (db.store().await, B::create().await);
    broker
        .publish(vec![event("bad").with_header("trace-id", "abc")])
        .await;
    let source = broker.source_with(&target.address()[1]).await;
    let second = std::time::Duration::from_secs(1);
    let consumer = consumer(&store, source)
        .prefetch(1)
        .backoff(second, second)
        .max_attempts(2);
    let running = Script::failing_on("bad").start(consumer);
    let stored = async || db.int("SELECT count(*) FROM idem_dead_letters").await;
    until("the postponement", async || stored().await == 1).await;
    until("the move", async || {
        target.unacked().await == 1 && stored().await == 0
    })
    .await;
    running.stop().await;

    let reader = target.source().await;
    let moved = within("the dead letter", reader.receive(1))
        .await
        .unwrap()
        .remove(0)
        .message;
    assert_eq!(
        (moved.header("trace-id"), &moved.body),
        (Some(&b"abc"[..]), &event("bad").body)
    );
    reader.close(Vec::new()).await.unwrap();
    target.remove().await;
}
