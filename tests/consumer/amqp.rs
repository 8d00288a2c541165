//! RabbitMQ's properties, queue types, permissions and alarms.

use std::time::Duration;

use idem_consumer::{Error, Header, Message, SourceError};
use idem_support::database::TestDb;
use idem_support::wait::until;
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use sqlx::Postgres;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::brokers::amqp::{Amqp, OwnServer, quorum};
use crate::brokers::{Broker, Remote, broker_tests};
use crate::fixture::{Script, consumer, dead_letters, event, events, ids, refusal};

broker_tests!([amqp] create:
    properties_and_typed_headers_become_headers,
    a_missing_queue_is_an_error_at_the_start,
    a_queue_that_is_made_again_is_read_again,
    a_property_that_the_client_cannot_read_is_an_error,
    large_messages_after_small_ones_all_apply,
);
broker_tests!([amqp] create_stream: a_stream_is_refused);
broker_tests!([amqp] create_quorum: restarts_do_not_use_up_a_delivery_limit);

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

async fn a_stream_is_refused(amqp: &Amqp, db: &Db) {
    let running = Script::succeeding().start(consumer(&db.store().await, amqp.source().await));
    assert!(refusal(running.error().await).contains("is a stream"));
}

/// Each stop gives back all that the consumer held, which the queue counts against those messages.
async fn restarts_do_not_use_up_a_delivery_limit(amqp: &Amqp, db: &Db) {
    let (store, ids) = (db.store().await, ids(30));
    amqp.publish(events(&ids)).await;
    for _ in 0..6 {
        let stuck = Script::new(|_, _| std::future::pending());
        let consumer = consumer(&store, amqp.source().await);
        let running = stuck.start(consumer.grace(Duration::ZERO));
        tokio::time::sleep(Duration::from_secs(1)).await;
        running.stop().await;
    }
    let script = Script::succeeding();
    let running = script.start(consumer(&store, amqp.source().await));
    script.until_applied(ids.len()).await;
    running.stop().await;
    assert_eq!(db.effects().await, ids);
}

/// lapin cannot send such a property, so a relay spoils one on its way to the server.
async fn a_property_that_the_client_cannot_read_is_an_error(amqp: &Amqp, db: &Db) {
    let mut url = reqwest::Url::parse(&amqp.address()[0]).unwrap();
    let server = url.socket_addrs(|| None).unwrap();
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(relay.local_addr().unwrap().port()))
        .unwrap();
    tokio::spawn(async move {
        let (mut requests, mut to_client) = relay.accept().await?.0.into_split();
        let (mut replies, mut to_server) = TcpStream::connect(&*server).await?.into_split();
        tokio::spawn(async move { tokio::io::copy(&mut replies, &mut to_client).await });
        let mut bytes = Vec::new();
        while requests.read_buf(&mut bytes).await? > 0 {
            if let Some(at) = bytes.windows(5).position(|word| word == b"SPOIL") {
                bytes[at] = 0xff;
            }
            to_server.write_all(&std::mem::take(&mut bytes)).await?;
        }
        std::io::Result::Ok(())
    });
    let producer = Amqp::create_at(url.as_str(), FieldTable::default()).await;
    let properties = BasicProperties::default().with_correlation_id("SPOIL".into());
    producer.send(b"{}", properties).await.await.unwrap();

    let source = Amqp::attach(&amqp.address()[0], &producer.queue).await;
    let running = Script::succeeding().start(consumer(&db.store().await, source));
    assert!(refusal(running.error().await).contains("UTF-8"));
    producer.remove().await;
}

/// The server pushes more of the large ones than fit, and gets them back.
async fn large_messages_after_small_ones_all_apply(amqp: &Amqp, db: &Db) {
    let ids = ids(1200);
    let padding = " ".repeat(3 << 20);
    let message = |(number, id)| match number {
        20..80 => Message::new(format!(r#"{{"id": "{id}"}}{padding}"#)),
        _ => event(id),
    };
    amqp.publish(
        ids.iter()
            .map(String::as_str)
            .enumerate()
            .map(message)
            .collect(),
    )
    .await;
    let script = Script::new(|id, _| async move {
        if id == "e00020" {
            tokio::time::sleep(Duration::from_secs(3)).await;
        }
        Ok(())
    });
    let consumer = consumer(&db.store().await, amqp.source().await);
    let running = script.start(consumer.concurrency(1).prefetch(100));
    script.until_applied(ids.len()).await;
    running.stop().await;
    assert_eq!(db.effects().await, ids);
    assert_eq!(amqp.unacked().await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL, and starts a RabbitMQ"]
async fn a_dead_letter_queue_that_is_forbidden_or_blocked_loses_and_stalls_nothing() {
    let (server, db) = (OwnServer::start().await, Db::create().await);
    let (store, ids) = (db.store().await, ids(200));
    let amqp = Amqp::create_at(&server.url, quorum()).await;
    let dead = Amqp::create_at(&server.url, FieldTable::default()).await;
    amqp.publish([vec![Message::new("poison")], events(&ids)].concat())
        .await;
    let start = async |script: &Script| {
        let source = amqp.source().await.dead_letter_queue(&dead.queue);
        script.start(consumer(&store, source).prefetch(16))
    };

    // More starts than the queue's delivery limit, as under a supervisor.
    server.control("set_permissions guest '.*' '^$' '.*'").await;
    for _ in 0..6 {
        let error = start(&Script::succeeding()).await.error().await;
        assert!(refusal(error).contains("write permission"));
    }

    server.control("set_permissions guest '.*' '.*' '.*'").await;
    server.control("set_vm_memory_high_watermark 0").await;
    let script = Script::succeeding();
    let running = start(&script).await;
    script.until_applied(ids.len()).await;
    until("the dead letter", async || {
        dead_letters(&store).await.len() == 1
    })
    .await;
    running.stop().await;
    assert_eq!(db.effects().await, ids);
    db.remove().await;
}
