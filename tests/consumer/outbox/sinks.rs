//! Each sink on its broker.

use std::collections::HashSet;
use std::time::Duration;

use idem_consumer::{Error, Message, Pause, Relay, Sink, SinkError, Source, State, Verdict};
use idem_runtime::Outgoing;
use idem_runtime::testing::published;
use idem_support::database::TestDb;
use idem_support::wait::{until, within};
use sqlx::Postgres;

use super::fixture::{
    ORDERS, assert_in_order, held, labelled, labels, publish, publish_labels, start, until_rows,
};
use crate::brokers::{Broker, Remote, broker_tests};
use crate::fixture::{Script, consumer, dead_letters, drain, event, queue};

broker_tests!([kafka, nats, amqp, sqs] create_ordered:
    messages_arrive_whole_and_in_order,
    a_message_over_the_limit_is_set_aside_and_others_go_on,
);
broker_tests!([sqs] create: a_standard_queue_gets_every_message);
broker_tests!([kafka, nats, amqp, sqs] create_breakable: an_outage_drops_nothing);
broker_tests!([kafka, nats, amqp, sqs] create: dead_letters_go_to_a_sink_or_else_to_the_store);
broker_tests!([nats, sqs] create_ordered: the_broker_drops_a_copy_by_its_id);
broker_tests!([nats, amqp] create: a_message_that_nothing_takes_waits_and_others_go_on);
broker_tests!([kafka, amqp, sqs] create: a_missing_target_stops_the_relay);
broker_tests!([kafka] create_breakable: a_refusal_after_the_call_is_not_a_confirmation);
broker_tests!([amqp] create: a_full_queue_confirms_nothing);

type Db = TestDb<Postgres>;

/// Takes messages from the broker, acking each, until it has seen `count` distinct bodies.
async fn receive(broker: &impl Broker, count: usize) -> Vec<Message> {
    let (mut source, mut messages) = (broker.source().await, Vec::<Message>::new());
    source.set_prefetch(1000);
    let distinct = |messages: &[Message]| {
        let bodies = messages.iter().map(|it| &it.body);
        bodies.collect::<HashSet<_>>().len()
    };
    while distinct(&messages) < count {
        // More would be several requests at once, between which moto, unlike SQS, can split a group.
        let deliveries = within("a message", source.receive(10)).await.unwrap();
        let (new, receipts): (Vec<_>, _) = deliveries
            .into_iter()
            .map(|it| (it.message, it.receipt))
            .unzip();
        source.ack(receipts).await.unwrap();
        messages.extend(new);
    }
    source.close(Vec::new()).await.unwrap();
    messages
}

fn bodies(messages: &[Message]) -> Vec<String> {
    let text = |it: &Message| String::from_utf8(it.body.clone().unwrap().into()).unwrap();
    messages.iter().map(text).collect()
}

/// Over each broker's limit on their size, and over SQS's on their number.
fn too_many_headers() -> impl Iterator<Item = (String, String)> {
    (0..12).map(|number| (format!("note-{number}"), "x".repeat(100 << 10)))
}

async fn relay_all(db: &Db, sink: impl Sink, left: i64) {
    let relay = start(Relay::new(ORDERS, &db.store().await, sink));
    until_rows(db, left).await;
    relay.stop().await;
}

async fn messages_arrive_whole_and_in_order(broker: &impl Remote, db: &Db) {
    let (store, mut expected) = (db.store().await, labels(120, 12));
    publish_labels(&store, &expected).await;
    expected.extend(["a long key é:1".to_owned(), "keyless".to_owned()]);
    let typed = labelled("a long key é:1").with_header("type", "order.paid");
    publish(&store, vec![typed, labelled("keyless")]).await;
    let id = published(&store).await[120].id.to_string();
    relay_all(db, broker.sink().await, 0).await;

    let messages = receive(broker, expected.len()).await;
    assert_in_order(&bodies(&messages), &expected);
    let typed = messages
        .iter()
        .find(|it| it.header("type").is_some())
        .unwrap();
    let header = |name| typed.header(name).map(|it| str::from_utf8(it).unwrap());
    let headers = ["type", "idem-id", "idem-key"].map(header);
    assert_eq!(headers, ["order.paid", &id, "a long key é"].map(Some));
    assert!(header("amqp.message_id").is_none_or(|it| it == id));
}

async fn a_standard_queue_gets_every_message(broker: &impl Remote, db: &Db) {
    let mut expected = labels(30, 30);
    publish_labels(&db.store().await, &expected).await;
    relay_all(db, broker.sink().await, 0).await;
    let mut arrived = bodies(&receive(broker, 30).await);
    arrived.sort();
    expected.sort();
    assert_eq!(arrived, expected);
}

/// RabbitMQ takes any body that the outbox does. It has a limit on headers, and closes the channel
/// over a `CC` that is not a list.
async fn a_message_over_the_limit_is_set_aside_and_others_go_on(broker: &impl Remote, db: &Db) {
    let (store, others) = (db.store().await, labels(40, 20));
    let large = Outgoing::new(ORDERS, "x".repeat(2 << 20)).with_header("CC", "x");
    let wordy = too_many_headers().fold(labelled("wordy"), |it, (name, value)| {
        it.with_header(name, value)
    });
    let mut messages: Vec<_> = others.iter().map(|it| labelled(it)).collect();
    messages.splice(
        3..3,
        [large.with_key("large"), wordy, labelled("large:behind")],
    );
    publish(&store, messages).await;
    let relay = start(Relay::new(ORDERS, &store, broker.sink().await));
    until("two to be set aside", async || {
        held(&store).await.len() == 2
    })
    .await;
    until_rows(db, 3).await;
    relay.stop().await;
    let held = held(&store).await;
    let states: Vec<_> = held.iter().map(|it| (it.retry_at, it.behind)).collect();
    assert_eq!(states, [(None, 1), (None, 0)], "{held:?}");
    assert_in_order(&bodies(&receive(broker, 40).await), &others);
}

async fn an_outage_drops_nothing(broker: &impl Remote, db: &Db) {
    let (store, expected) = (db.store().await, labels(40, 40));
    let relay = Relay::new(ORDERS, &store, broker.sink().await);
    let relay = start(relay.deadline(Duration::from_secs(2)));
    publish_labels(&store, &expected[..20]).await;
    until_rows(db, 0).await;
    broker.set_reachable(false);
    publish_labels(&store, &expected[20..]).await;
    relay.until_it_is(State::Paused(Pause::Broker)).await;
    assert_eq!(
        (published(&store).await.len(), held(&store).await),
        (20, vec![])
    );
    broker.set_reachable(true);
    until_rows(db, 0).await;
    relay.stop().await;
    assert_in_order(&bodies(&receive(broker, 40).await), &expected);
}

async fn dead_letters_go_to_a_sink_or_else_to_the_store(broker: &impl Remote, db: &Db) {
    let store = db.store().await;
    let unfit = too_many_headers().fold(event("bad too"), |it, (name, value)| {
        it.with_header(name, value)
    });
    let queue = queue([event("bad").with_header("trace-id", "abc"), unfit]);
    let consumer = consumer(&store, queue.source());
    let consumer = consumer.classify(|_| Some(Verdict::DeadLetter));
    let running =
        Script::failing_if(|_| true).start(consumer.dead_letter_sink(broker.sink().await));
    drain(&queue, running).await;
    let moved = receive(broker, 1).await.remove(0);
    assert_eq!(
        (moved.header("trace-id"), &moved.body),
        (Some(&b"abc"[..]), &event("bad").body)
    );
    assert_eq!(moved.header("idem-error"), Some(&b"the script fails"[..]));
    assert_eq!(dead_letters(&store).await.len(), 1);
}

async fn the_broker_drops_a_copy_by_its_id(broker: &impl Remote, db: &Db) {
    publish_labels(&db.store().await, &["a:1"]).await;
    db.run(
        "INSERT INTO idem_outbox (destination, id, name, message_key, headers, body) \
         SELECT destination, id, name, message_key, headers, body FROM idem_outbox",
    )
    .await;
    relay_all(db, broker.sink().await, 0).await;
    assert_eq!(broker.unacked().await, 1);
}

/// A broker whose sink can send each message elsewhere.
trait Routing: Remote {
    async fn routed(&self, route: impl Fn(&Message) -> String + Send + Sync + 'static)
    -> impl Sink;
}

#[cfg(feature = "nats")]
impl Routing for crate::brokers::nats::Nats {
    async fn routed(
        &self,
        route: impl Fn(&Message) -> String + Send + Sync + 'static,
    ) -> impl Sink {
        idem_consumer::nats::NatsSink::routed(self.jetstream.clone(), route)
    }
}

#[cfg(feature = "amqp")]
impl Routing for crate::brokers::amqp::Amqp {
    async fn routed(
        &self,
        route: impl Fn(&Message) -> String + Send + Sync + 'static,
    ) -> impl Sink {
        let [url, _] = self.address();
        idem_consumer::amqp::AmqpSink::routed("", route, crate::brokers::amqp::connector(&url))
    }
}

async fn a_message_that_nothing_takes_waits_and_others_go_on(broker: &impl Routing, db: &Db) {
    let (store, [_, queue]) = (db.store().await, broker.address());
    let is_astray = |label: &[u8]| label.ends_with(b"7");
    let route = move |message: &Message| {
        let suffix = if is_astray(message.body.as_deref().unwrap()) {
            "-none"
        } else {
            ""
        };
        format!("{queue}{suffix}")
    };
    let (astray, others): (Vec<_>, Vec<_>) = labels(200, 200)
        .into_iter()
        .partition(|it| is_astray(it.as_bytes()));
    publish_labels(&store, &labels(200, 200)).await;
    relay_all(db, broker.routed(route).await, 20).await;
    let left = published(&store).await.into_iter().map(|it| it.body);
    assert!(left.eq(astray.into_iter().map(String::into_bytes)));
    assert_in_order(&bodies(&receive(broker, 180).await), &others);
}

trait Missing: Remote {
    async fn sink_to_nowhere(&self) -> Self::Sink {
        let [server, queue] = self.address();
        Self::attach_sink(&server, &format!("{queue}-missing")).await
    }
}

#[cfg(feature = "sqs")]
impl Missing for crate::brokers::sqs::Sqs {}

#[cfg(feature = "amqp")]
impl Missing for crate::brokers::amqp::Amqp {
    async fn sink_to_nowhere(&self) -> Self::Sink {
        let [url, queue] = self.address();
        idem_consumer::amqp::AmqpSink::new(queue, "", crate::brokers::amqp::connector(&url))
    }
}

#[cfg(feature = "kafka")]
impl Missing for crate::brokers::kafka::Kafka {
    async fn sink_to_nowhere(&self) -> Self::Sink {
        let mut config = self.config();
        config
            .set("topic.metadata.propagation.max.ms", "100")
            .set("allow.auto.create.topics", "false");
        if let Some(mock) = &self.mock {
            let unknown = rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
            mock.topic_error("missing", unknown).unwrap();
        }
        idem_consumer::kafka::KafkaSink::new(&config, "missing").unwrap()
    }
}

async fn a_missing_target_stops_the_relay(broker: &impl Missing, db: &Db) {
    let store = db.store().await;
    publish_labels(&store, &labels(5, 5)).await;
    let error = start(Relay::new(ORDERS, &store, broker.sink_to_nowhere().await))
        .error()
        .await;
    assert!(matches!(error, Error::Sink(SinkError::Fatal(_))), "{error}");
    assert_eq!(
        (published(&store).await.len(), held(&store).await),
        (5, vec![])
    );
}

/// The mock refuses whole batches, as a broker does, and one error ends the producer.
#[cfg(feature = "kafka")]
async fn a_refusal_after_the_call_is_not_a_confirmation(
    broker: &crate::brokers::kafka::Kafka,
    db: &Db,
) {
    use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr as Code};

    let (store, expected) = (db.store().await, labels(90, 10));
    let relay = start(Relay::new(ORDERS, &store, broker.sink().await));
    for (labels, error) in expected.chunks(30).zip([
        Code::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE,
        Code::RD_KAFKA_RESP_ERR_POLICY_VIOLATION,
        Code::RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER,
    ]) {
        let mock = broker.mock.as_ref().unwrap();
        mock.request_errors(RDKafkaApiKey::Produce, &[error]);
        publish_labels(&store, labels).await;
        until_rows(db, 0).await;
    }
    relay.stop().await;
    assert_in_order(&bodies(&receive(broker, 90).await), &expected);
}

#[cfg(feature = "amqp")]
async fn a_full_queue_confirms_nothing(broker: &crate::brokers::amqp::Amqp, db: &Db) {
    use lapin::types::{AMQPValue, FieldTable};

    let mut arguments = FieldTable::default();
    arguments.insert("x-max-length".into(), AMQPValue::LongInt(5));
    arguments.insert(
        "x-overflow".into(),
        AMQPValue::LongString("reject-publish".into()),
    );
    let small = crate::brokers::amqp::Amqp::create_at(&broker.address()[0], arguments).await;
    let (store, expected) = (db.store().await, labels(8, 1));
    publish_labels(&store, &expected).await;
    let relay = start(Relay::new(ORDERS, &store, small.sink().await));
    relay.until_it_is(State::Paused(Pause::Broker)).await;
    until_rows(db, 3).await;
    assert_in_order(&bodies(&receive(&small, 8).await), &expected);
    relay.stop().await;
    small.remove().await;
}
