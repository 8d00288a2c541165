//! A topic on librdkafka's mock cluster, or on the real one at `IDEM_KAFKA_BROKERS`.

use std::time::Duration;

use futures_util::future::join_all;
use idem_consumer::Message;
use idem_consumer::kafka::{KafkaSink, KafkaSource};
use idem_support::wait::PATIENCE;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{DefaultProducerContext, FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{Broker, Remote, unique_name};

const PARTITIONS: i32 = 4;
const REAL_CLUSTER: &str = "IDEM_KAFKA_BROKERS";

pub struct Kafka {
    pub topic: String,
    servers: String,
    producer: FutureProducer,
    observer: BaseConsumer,
    // Last, so that the clients close before their cluster.
    pub mock: Option<MockCluster<'static, DefaultProducerContext>>,
}

/// The shortest session that the cluster allows, or that the mock keeps on a loaded machine.
fn session_timeout() -> Duration {
    Duration::from_secs(if std::env::var_os(REAL_CLUSTER).is_some() {
        6
    } else {
        3
    })
}

fn client_config(servers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", servers);
    config
}

fn member_config(servers: &str, group: &str) -> ClientConfig {
    let timeout = session_timeout().as_millis().to_string();
    let mut config = client_config(servers);
    config
        .set("group.id", group)
        .set("session.timeout.ms", &timeout)
        .set("max.poll.interval.ms", &timeout)
        .set("heartbeat.interval.ms", "300")
        .set("fetch.wait.max.ms", "50")
        .set("reconnect.backoff.max.ms", "500");
    config
}

impl Kafka {
    fn on(servers: String, mock: Option<MockCluster<'static, DefaultProducerContext>>) -> Self {
        let topic = unique_name();
        Self {
            producer: client_config(&servers)
                .set("enable.idempotence", "true")
                .create()
                .unwrap(),
            observer: member_config(&servers, &topic).create().unwrap(),
            topic,
            servers,
            mock,
        }
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        client_config(&self.servers).create().unwrap()
    }

    pub fn config(&self) -> ClientConfig {
        member_config(&self.servers, &self.topic)
    }

    pub async fn publish_to(&self, partition: Option<i32>, messages: Vec<Message>) {
        let sent = messages.iter().map(|message| {
            let headers = message
                .headers
                .iter()
                .fold(OwnedHeaders::new(), |all, header| {
                    all.insert(Header {
                        key: &header.name,
                        value: header.value.as_ref(),
                    })
                });
            let record = FutureRecord {
                topic: &self.topic,
                partition,
                payload: message.body.as_deref(),
                key: message.key.as_deref(),
                timestamp: None,
                headers: Some(headers),
            };
            self.producer
                .send_result(record)
                .map_err(|(error, _)| error)
                .unwrap()
        });
        for delivered in join_all(sent).await {
            delivered.unwrap().unwrap();
        }
    }

    /// The group's committed offset on each partition, with 0 for none.
    pub fn committed(&self) -> Vec<i64> {
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(&self.topic, 0, PARTITIONS - 1);
        let committed = self
            .observer
            .committed_offsets(partitions, PATIENCE)
            .unwrap();
        let offset = |offset| {
            if let Offset::Offset(offset) = offset {
                offset
            } else {
                0
            }
        };
        committed
            .elements()
            .iter()
            .map(|element| offset(element.offset()))
            .collect()
    }
}

impl Broker for Kafka {
    type Source = KafkaSource;

    async fn create() -> Self {
        let Ok(servers) = std::env::var(REAL_CLUSTER) else {
            return Self::create_breakable().await;
        };
        let kafka = Self::on(servers, None);
        let topic = NewTopic::new(&kafka.topic, PARTITIONS, TopicReplication::Fixed(-1));
        let created = kafka
            .admin()
            .create_topics([&topic], &AdminOptions::new())
            .await;
        created.unwrap().remove(0).unwrap();
        kafka
    }

    async fn publish(&self, messages: Vec<Message>) {
        self.publish_to(None, messages).await;
    }

    async fn source(&self) -> KafkaSource {
        Self::attach(&self.servers, &self.topic).await
    }

    async fn unacked(&self) -> usize {
        let end = |partition| {
            self.observer
                .fetch_watermarks(&self.topic, partition, PATIENCE)
                .unwrap()
                .1
        };
        let published: i64 = (0..PARTITIONS).map(end).sum();
        (published - self.committed().iter().sum::<i64>())
            .try_into()
            .unwrap()
    }

    fn ack_deadline(&self) -> Duration {
        session_timeout()
    }

    async fn remove(self) {
        if self.mock.is_none() {
            self.admin()
                .delete_topics(&[&self.topic], &AdminOptions::new())
                .await
                .unwrap();
        }
    }
}

impl Remote for Kafka {
    type Sink = KafkaSink;

    async fn sink(&self) -> KafkaSink {
        Self::attach_sink(&self.servers, &self.topic).await
    }

    async fn attach_sink(servers: &str, topic: &str) -> KafkaSink {
        KafkaSink::new(
            client_config(servers).set("reconnect.backoff.max.ms", "500"),
            topic,
        )
        .unwrap()
    }

    async fn create_breakable() -> Self {
        let mock = MockCluster::new(1).unwrap();
        let kafka = Self::on(mock.bootstrap_servers(), Some(mock));
        let mock = kafka.mock.as_ref().unwrap();
        mock.create_topic(&kafka.topic, PARTITIONS, 1).unwrap();
        kafka
    }

    fn set_reachable(&self, reachable: bool) {
        let mock = self.mock.as_ref().unwrap();
        if reachable {
            mock.broker_up(1)
        } else {
            mock.broker_down(1)
        }
        .unwrap();
    }

    fn address(&self) -> [String; 2] {
        [self.servers.clone(), self.topic.clone()]
    }

    async fn attach(servers: &str, topic: &str) -> KafkaSource {
        KafkaSource::subscribe(&member_config(servers, topic), &[topic]).unwrap()
    }
}
