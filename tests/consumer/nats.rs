//! JetStream consumers that are unsafe, limited or gone.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, pull};
use futures_util::{FutureExt, StreamExt};
use idem_consumer::nats::NatsSource;
use idem_consumer::{Error, Source, SourceError};
use idem_support::database::TestDb;
use idem_support::wait::within;
use sqlx::Postgres;

use crate::brokers::nats::Nats;
use crate::brokers::{Broker, broker_tests};
use crate::fixture::{Script, consumer, event, events, ids, refusal};

broker_tests!([nats] create:
    settings_that_lose_messages_are_refused,
    requests_keep_to_the_consumers_limits,
    a_deleted_consumer_is_an_error,
    an_ephemeral_consumer_is_refused,
    a_lowered_max_batch_is_followed,
    an_instance_that_is_given_nothing_waits,
    a_held_message_does_not_hold_back_a_pull,
    unacked_messages_come_back_in_the_streams_order,
);

type Db = TestDb<Postgres>;

async fn source(
    nats: &Nats,
    name: &str,
    mut config: pull::Config,
) -> Result<NatsSource, SourceError> {
    config.durable_name = Some(name.to_owned());
    NatsSource::new(
        nats.jetstream
            .create_consumer_on_stream(config, &nats.name)
            .await
            .unwrap(),
    )
}

async fn settings_that_lose_messages_are_refused(nats: &Nats, _: &Db) {
    for (advice, config) in [
        (
            "Explicit",
            pull::Config {
                ack_policy: AckPolicy::All,
                ..Default::default()
            },
        ),
        (
            "max_deliver",
            pull::Config {
                max_deliver: 5,
                ..Default::default()
            },
        ),
        (
            "headers_only",
            pull::Config {
                headers_only: true,
                ..Default::default()
            },
        ),
        (
            "inactive_threshold",
            pull::Config {
                inactive_threshold: Duration::from_mins(5),
                ..Default::default()
            },
        ),
    ] {
        let refused = source(nats, advice, config).await.unwrap_err();
        assert!(matches!(refused, SourceError::Fatal(why) if why.to_string().contains(advice)));
    }
}

async fn requests_keep_to_the_consumers_limits(nats: &Nats, db: &Db) {
    let ids = ids(20);
    nats.publish(ids.iter().map(|id| event(id)).collect()).await;
    let config = pull::Config {
        max_batch: 3,
        max_ack_pending: 5,
        max_expires: Duration::from_millis(200),
        ..Default::default()
    };
    let script = Script::succeeding();
    let running = script.start(consumer(
        &db.store().await,
        source(nats, "limited", config).await.unwrap(),
    ));
    script.until_outcomes(20).await;
    running.stop().await;
    assert_eq!(db.effects().await, ids);
}

async fn a_deleted_consumer_is_an_error(nats: &Nats, db: &Db) {
    let running = Script::succeeding().start(consumer(&db.store().await, nats.source().await));
    nats.jetstream
        .delete_consumer_from_stream(&nats.name, &nats.name)
        .await
        .unwrap();
    assert!(matches!(
        running.error().await,
        Error::Source(SourceError::Fatal(_))
    ));
}

async fn an_ephemeral_consumer_is_refused(nats: &Nats, _: &Db) {
    let config = pull::Config::default();
    let ephemeral = nats.jetstream.create_consumer_on_stream(config, &nats.name);
    let refused = NatsSource::new(ephemeral.await.unwrap()).unwrap_err();
    assert!(refusal(refused.into()).contains("durable_name"));
}

async fn a_lowered_max_batch_is_followed(nats: &Nats, db: &Db) {
    let config = |max_batch| pull::Config {
        max_batch,
        ..Default::default()
    };
    let before = source(nats, "lowered", config(100)).await.unwrap();
    source(nats, "lowered", config(2)).await.unwrap();
    nats.publish(events(&ids(10))).await;
    let script = Script::succeeding();
    let running = script.start(consumer(&db.store().await, before));
    script.until_applied(10).await;
    running.stop().await;
}

fn with_max_ack_pending(max_ack_pending: i64) -> pull::Config {
    pull::Config {
        max_ack_pending,
        ack_wait: Duration::from_mins(10),
        ..Default::default()
    }
}

/// Counts the pull requests of two instances, while a third holds all that the server gives out.
async fn an_instance_that_is_given_nothing_waits(nats: &Nats, db: &Db) {
    nats.publish(events(&ids(3))).await;
    let instance = async || source(nats, "full", with_max_ack_pending(2)).await.unwrap();
    let holder = instance().await;
    for _ in 0..2 {
        assert_eq!(holder.receive(1).await.unwrap().len(), 1);
    }

    let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.full", nats.name);
    let requests = nats.jetstream.client().subscribe(subject).await.unwrap();
    let (store, script) = (db.store().await, Script::succeeding());
    let first = script.start(consumer(&store, instance().await));
    let second = script.start(consumer(&store, instance().await));
    let listening = tokio::time::sleep(Duration::from_secs(2)).boxed();
    let requests = requests.take_until(listening).count().await;
    first.stop().await;
    second.stop().await;
    assert!(requests < 50, "{requests} requests");
}

/// The server cannot fill the request while a message is unacked. What it did send is handed over
/// while the request is still open, and so the same request brings the next message.
async fn a_held_message_does_not_hold_back_a_pull(nats: &Nats, _: &Db) {
    nats.publish(events(&ids(40))).await;
    let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.held", nats.name);
    let mut requests = nats.jetstream.client().subscribe(subject).await.unwrap();
    let source = source(nats, "held", with_max_ack_pending(4)).await.unwrap();
    let _held = source.receive(1).await.unwrap();
    let mut received = 1;
    while received < 40 {
        let deliveries = within("a message", source.receive(4)).await.unwrap();
        received += deliveries.len();
        let receipts = deliveries.into_iter().map(|delivery| delivery.receipt);
        source.ack(receipts.collect()).await.unwrap();
    }
    requests.unsubscribe().await.unwrap();
    // At three messages a request, there would be fourteen.
    let requests = requests.count().await;
    assert!(requests < 14, "{requests} requests");
}

/// A process that was killed had reported progress on the first message last.
async fn unacked_messages_come_back_in_the_streams_order(nats: &Nats, _: &Db) {
    let ids = ["a", "b", "c", "d"];
    nats.publish(ids.map(event).into()).await;
    let killed = nats.source().await;
    let mut held = Vec::new();
    while held.len() < 3 {
        held.extend(killed.receive(3 - held.len()).await.unwrap());
    }
    tokio::time::sleep(Duration::from_millis(300)).await;
    killed
        .keep_alive(vec![held.remove(0).receipt])
        .await
        .unwrap();
    drop(killed);

    let (mut next, mut bodies) = (nats.source().await, Vec::new());
    next.set_ordered();
    while bodies.len() < 4 {
        let received = within("a message", next.receive(1)).await.unwrap();
        bodies.extend(received.into_iter().map(|delivery| delivery.message.body));
    }
    assert_eq!(bodies, ids.map(|id| event(id).body));
}
