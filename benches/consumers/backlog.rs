//! A topic full of deposits, which each run reads from the start.

use anyhow::Context;
use async_nats::jetstream;
use futures_util::future::try_join_all;
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{DefaultProducerContext, FutureProducer, FutureRecord};
use rdkafka::util::Timeout;
use uuid::Uuid;

use crate::Broker;

const PARTITIONS: i32 = 8;
const ACCOUNTS: usize = 1000;
const IN_FLIGHT: usize = 1000;

pub struct Backlog {
    pub broker: Broker,
    pub messages: usize,
    pub server: String,
    pub topic: String,
    home: Home,
}

enum Home {
    Nats(Box<jetstream::Context>),
    Kafka(MockCluster<'static, DefaultProducerContext>),
}

impl Backlog {
    pub async fn publish(broker: Broker, messages: usize) -> anyhow::Result<Self> {
        let topic = format!("idem-bench-{}", Uuid::new_v4().simple());
        let deposits: Vec<_> = (0..messages).map(deposit).collect();
        let (server, home) = match broker {
            Broker::Nats => to_nats(&topic, &deposits).await?,
            Broker::KafkaMock => to_kafka(&topic, &deposits).await?,
        };
        Ok(Self {
            broker,
            messages,
            server,
            topic,
            home,
        })
    }

    pub async fn remove(self) -> anyhow::Result<()> {
        match self.home {
            Home::Nats(jetstream) => {
                anyhow::ensure!(jetstream.delete_stream(&self.topic).await?.success);
            }
            Home::Kafka(cluster) => drop(cluster),
        }
        Ok(())
    }
}

/// A record's key and body.
fn deposit(number: usize) -> (String, String) {
    let account = format!("acct_{}", number % ACCOUNTS);
    let body = serde_json::json!({ "event_id": Uuid::new_v4(), "account": account, "amount": 100 });
    (account, body.to_string())
}

async fn to_nats(topic: &str, deposits: &[(String, String)]) -> anyhow::Result<(String, Home)> {
    let server = std::env::var("IDEM_NATS_URL")
        .context("IDEM_NATS_URL is not set: use scripts/with-servers")?;
    let jetstream = jetstream::new(async_nats::connect(&server).await?);
    jetstream.create_stream(topic).await?;
    for chunk in deposits.chunks(IN_FLIGHT) {
        let publish = async |body: &String| {
            jetstream
                .publish(topic.to_owned(), body.clone().into())
                .await?
                .await
        };
        try_join_all(chunk.iter().map(|(_, body)| publish(body))).await?;
    }
    Ok((server, Home::Nats(Box::new(jetstream))))
}

async fn to_kafka(topic: &str, deposits: &[(String, String)]) -> anyhow::Result<(String, Home)> {
    let cluster = MockCluster::new(1)?;
    cluster.create_topic(topic, PARTITIONS, 1)?;
    let server = cluster.bootstrap_servers();
    let producer: FutureProducer = ClientConfig::new()
        .set("bootstrap.servers", &server)
        .create()?;
    for chunk in deposits.chunks(IN_FLIGHT) {
        let records = chunk
            .iter()
            .map(|(key, body)| FutureRecord::to(topic).key(key).payload(body));
        let sent = try_join_all(records.map(|record| producer.send(record, Timeout::Never))).await;
        sent.map_err(|(error, _)| error)?;
    }
    Ok((server, Home::Kafka(cluster)))
}
