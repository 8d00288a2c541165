//! RabbitMQ's properties, and queues that are missing.

use idem_consumer::{Error, Header, SourceError};
use idem_support::database::TestDb;
use idem_support::wait::until;
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use sqlx::Postgres;

use crate::brokers::amqp::Amqp;
use crate::brokers::{Broker, broker_tests};
use crate::fixture::{Script, consumer, dead_letters, event};

broker_tests!([amqp] create:
    properties_and_typed_headers_become_headers,
    a_missing_queue_is_an_error_at_the_start,
    a_queue_that_is_made_again_is_read_again,
);

type Db = TestDb<Postgres>;

async fn properties_and_typed_headers_become_headers(amqp: &Amqp, db: &Db) {
    let store = db.store().await;
    let mut table = FieldTable::default();
    table.insert("retries".into(), AMQPValue::LongInt(-3));
    table.insert("urgent".into(), AMQPValue::Boolean(true));
    let properties = BasicProperties::default()
        .with_headers(table)
        .with_message_id("m1".into());
    amqp.send(b"poison", properties).await.await.unwrap();
    let running = Script::succeeding().start(consumer(&store, amqp.source().await));
    until("the dead letter", async || {
        !dead_letters(&store).await.is_empty()
    })
    .await;
    running.stop().await;

    let expected = [
        ("retries", "-3"),
        ("urgent", "true"),
        ("amqp.message_id", "m1"),
    ];
    let letter = dead_letters(&store).await.remove(0).letter;
    assert_eq!(
        letter.headers,
        expected.map(|(name, value)| Header::new(name, value))
    );
}

async fn a_missing_queue_is_an_error_at_the_start(amqp: &Amqp, db: &Db) {
    amqp.delete().await;
    let running = Script::succeeding().start(consumer(&db.store().await, amqp.source().await));
    assert!(matches!(
        running.error().await,
        Error::Source(SourceError::Fatal(_))
    ));
}

/// The server cancels the subscription and leaves the connection open.
async fn a_queue_that_is_made_again_is_read_again(amqp: &Amqp, db: &Db) {
    let script = Script::succeeding();
    let running = script.start(consumer(&db.store().await, amqp.source().await));
    amqp.publish(vec![event("before")]).await;
    script.until_outcomes(1).await;
    amqp.delete().await;
    amqp.declare().await;
    amqp.publish(vec![event("after")]).await;
    script.until_outcomes(2).await;
    running.stop().await;
    assert_eq!(db.effects().await, ["after", "before"]);
}
