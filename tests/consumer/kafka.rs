//! Offsets and rebalances.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use idem_consumer::kafka::KafkaSource;
use idem_consumer::{Error, Header, Message, SourceError};
use idem_support::database::TestDb;
use idem_support::wait::until;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset, TopicPartitionList};
use sqlx::Postgres;

use crate::brokers::kafka::Kafka;
use crate::brokers::{Broker, broker_tests};
use crate::fixture::{Script, consumer, dead_letters, event, events, ids, refusal};

broker_tests!([kafka] create:
    the_commit_stops_at_the_first_unfinished_offset,
    an_eager_rebalance_hands_over_unfinished_records,
    a_cooperative_rebalance_hands_over_unfinished_records,
    a_tombstone_is_parked_with_its_key_and_null_header,
    the_commit_follows_a_log_that_went_back,
);
broker_tests!([kafka] create_breakable: a_forbidden_topic_is_an_error, a_missing_topic_is_an_error);

type Db = TestDb<Postgres>;

async fn the_commit_stops_at_the_first_unfinished_offset(kafka: &Kafka, db: &Db) {
    let (store, ids) = (db.store().await, ids(12));
    kafka
        .publish_to(Some(0), ids.iter().map(|id| event(id)).collect())
        .await;
    let script = Script::failing_on("e00010");
    let running = script.start(consumer(&store, kafka.source().await).max_attempts(u32::MAX));
    script.until_outcomes(11).await;
    running.stop().await;
    assert_eq!(kafka.committed()[0], 10);

    let script = Script::succeeding();
    let running = script.start(consumer(&store, kafka.source().await));
    script.until_outcomes(2).await;
    running.stop().await;
    assert_eq!(kafka.committed()[0], 12);
    assert_eq!(db.effects().await, ids);
}

async fn an_eager_rebalance_hands_over_unfinished_records(kafka: &Kafka, db: &Db) {
    rebalance(kafka, db, "range").await;
}

async fn a_cooperative_rebalance_hands_over_unfinished_records(kafka: &Kafka, db: &Db) {
    rebalance(kafka, db, "cooperative-sticky").await;
}

/// The first member is stuck on each partition's first record, and is full for long enough to pause them.
/// A second takes over half and leaves again. Then the first recovers and must get everything.
async fn rebalance(kafka: &Kafka, db: &Db, strategy: &str) {
    let store = db.store().await;
    let publish = async |round: &str| {
        for partition in 0..4 {
            let record =
                |n| event(&format!("{round} {partition} {n}")).with_key(partition.to_string());
            kafka
                .publish_to(Some(partition), (0..5).map(record).collect())
                .await;
        }
    };
    let member = || {
        let mut config = kafka.config();
        config.set("partition.assignment.strategy", strategy);
        let source = KafkaSource::subscribe(&config, &[&kafka.topic]).unwrap();
        consumer(&store, source).prefetch(8).max_attempts(u32::MAX)
    };
    publish("first").await;

    let stuck = Arc::new(AtomicBool::new(true));
    let first = Script::new({
        let stuck = Arc::clone(&stuck);
        move |_, _| {
            std::future::ready(if stuck.load(SeqCst) {
                Err(anyhow::anyhow!("stuck"))
            } else {
                Ok(())
            })
        }
    });
    let first_running = first.start(member());
    until("a first run", async || {
        (0..4).any(|partition| first.runs(&format!("first {partition} 0")) > 0)
    })
    .await;
    tokio::time::sleep(Duration::from_secs(10)).await;

    let second = Script::succeeding();
    let second_running = second.start(member());
    until("the handover", async || second.applied().len() >= 10).await;
    second_running.stop().await;

    publish("second").await;
    stuck.store(false, SeqCst);
    kafka.until_drained().await;
    first_running.stop().await;

    let applied = [second.applied(), first.applied()].concat();
    for partition in 0..4 {
        let of_key = applied
            .iter()
            .filter(|id| id.contains(&format!(" {partition} ")));
        assert!(of_key.is_sorted(), "out of order: {applied:?}");
    }
    assert_eq!(applied.len(), 40);
    assert_eq!(db.effects().await.len(), 40);
}

async fn a_tombstone_is_parked_with_its_key_and_null_header(kafka: &Kafka, db: &Db) {
    let store = db.store().await;
    let mut tombstone = Message::tombstone().with_key(&b"\xff\0"[..]);
    tombstone.headers.push(Header {
        name: "op".into(),
        value: None,
    });
    kafka.publish_to(Some(2), vec![tombstone.clone()]).await;
    let running = Script::succeeding().start(consumer(&store, kafka.source().await));
    kafka.until_drained().await;
    running.stop().await;

    let letter = dead_letters(&store).await.remove(0).letter;
    assert_eq!(
        (letter.key.as_deref(), letter.body),
        (tombstone.key.as_deref(), None)
    );
    assert_eq!(letter.headers, tombstone.headers);
    assert_eq!(letter.topic, kafka.topic);
    assert!(letter.origin.ends_with("partition 2 offset 0"));
}

async fn a_forbidden_topic_is_an_error(kafka: &Kafka, db: &Db) {
    let forbidden = RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
    kafka
        .mock
        .as_ref()
        .unwrap()
        .topic_error(&kafka.topic, forbidden)
        .unwrap();
    let running = Script::succeeding().start(consumer(&db.store().await, kafka.source().await));
    assert!(matches!(
        running.error().await,
        Error::Source(SourceError::Fatal(_))
    ));
}

async fn a_missing_topic_is_an_error(kafka: &Kafka, db: &Db) {
    let unknown = RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
    kafka
        .mock
        .as_ref()
        .unwrap()
        .topic_error("misspelt", unknown)
        .unwrap();
    let source = KafkaSource::subscribe(&kafka.config(), &[&kafka.topic, "misspelt"]).unwrap();
    let running = Script::succeeding().start(consumer(&db.store().await, source));
    assert!(refusal(running.error().await).contains("misspelt"));
}

/// Left at 100, the commit would skip every record up to there once the log had grown past it.
async fn the_commit_follows_a_log_that_went_back(kafka: &Kafka, db: &Db) {
    let mut ahead = TopicPartitionList::new();
    ahead
        .add_partition_offset(&kafka.topic, 0, Offset::Offset(100))
        .unwrap();
    let earlier_member: BaseConsumer = kafka.config().create().unwrap();
    earlier_member.commit(&ahead, CommitMode::Sync).unwrap();
    kafka.publish_to(Some(0), events(&ids(12))).await;

    let running = Script::hanging_on("e00010")
        .start(consumer(&db.store().await, kafka.source().await).grace(Duration::ZERO));
    until("the commit", async || kafka.committed()[0] == 10).await;
    running.stop().await;
}
