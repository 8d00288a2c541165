//! Stands in for a cluster and a producer. A real service needs none of this.

use std::time::Duration;

use idem_support::stripe::DECLINED_CARD;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{DefaultProducerContext, FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use serde_json::json;

use crate::{GROUP, TOPIC};

const EVENTS: [(&str, i64, &str); 5] = [
    ("evt_1", 1200, "tok_visa"),
    ("evt_2", 500, "tok_visa"),
    // The producer missed an acknowledgement and sent this again.
    ("evt_1", 1200, "tok_visa"),
    ("evt_3", 9900, DECLINED_CARD),
    ("evt_4", 300, "tok_visa"),
];
const TIMEOUT: Duration = Duration::from_secs(30);

pub async fn cluster_with_events() -> anyhow::Result<MockCluster<'static, DefaultProducerContext>> {
    let cluster = MockCluster::new(1)?;
    cluster.create_topic(TOPIC, 1, 1)?;
    let producer: FutureProducer = ClientConfig::new()
        .set("bootstrap.servers", cluster.bootstrap_servers())
        .create()?;
    for (event_id, amount, card) in EVENTS {
        let body = json!({ "event_id": event_id, "amount": amount, "card": card }).to_string();
        let record = FutureRecord::to(TOPIC).key("customer_1").payload(&body);
        producer
            .send(record, TIMEOUT)
            .await
            .map_err(|(error, _)| error)?;
    }
    println!(
        "published {} events to a mock cluster; joining the group",
        EVENTS.len()
    );
    Ok(cluster)
}

/// Resolves when the group has committed every event.
pub fn all_committed(brokers: &str) -> anyhow::Result<impl Future + Send + use<>> {
    let observer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", GROUP)
        .create()?;
    let mut partition = TopicPartitionList::new();
    partition.add_partition(TOPIC, 0);
    let end = Offset::Offset(EVENTS.len().try_into()?);
    Ok(async move {
        while !observer
            .committed_offsets(partition.clone(), TIMEOUT)
            .is_ok_and(|committed| committed.elements()[0].offset() == end)
        {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
}
