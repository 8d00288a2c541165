//! A topic full of deposits, for one run.

use anyhow::Context;
use async_nats::jetstream;
use futures_util::future::try_join_all;
use lapin::options::{
    BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions, QueueDeleteOptions,
};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties};
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{DefaultProducerContext, FutureProducer, FutureRecord};
use rdkafka::util::Timeout;
use uuid::Uuid;

use crate::run::{Broker, LARGE, Load};

const PARTITIONS: i32 = 8;
const ACCOUNTS: usize = 1000;
const IN_FLIGHT: usize = 1000;

pub struct Backlog {
    pub server: String,
    pub topic: String,
    home: Home,
}

enum Home {
    Nats(Box<jetstream::Context>),
    Kafka(MockCluster<'static, DefaultProducerContext>),
    RabbitMq(Box<(Connection, Channel)>),
}

impl Backlog {
    pub async fn publish(broker: Broker, load: Load) -> anyhow::Result<Self> {
        let topic = format!("idem-bench-{}", Uuid::new_v4().simple());
        let deposits: Vec<_> = (0..load.messages())
            .map(|number| deposit(number, load))
            .collect();
        let (server, home) = match broker {
            Broker::Nats => to_nats(&topic, &deposits).await?,
            Broker::KafkaMock => to_kafka(&topic, &deposits).await?,
            Broker::RabbitMq => to_rabbitmq(&topic, &deposits).await?,
        };
        Ok(Self {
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
            Home::RabbitMq(link) => {
                let (_connection, channel) = *link;
                channel
                    .queue_delete(self.topic.into(), QueueDeleteOptions::default())
                    .await?;
            }
        }
        Ok(())
    }
}

/// A record's key and body.
fn deposit(number: usize, load: Load) -> (String, String) {
    // A failing message holds back its key, so it gets one that no healthy message has.
    let fails = matches!(load, Load::TenthFailing(_)) && number % 10 == 7;
    let account = format!(
        "acct_{}",
        if fails {
            ACCOUNTS + number
        } else {
            number % ACCOUNTS
        }
    );
    let is_large = matches!(load, Load::SmallThenLarge { small, .. } if number >= small);
    let body = serde_json::json!({
        "event_id": Uuid::new_v4(), "account": account, "amount": 100, "fails": fails, "is_slow": is_large,
    });
    (
        account,
        body.to_string() + &" ".repeat(if is_large { LARGE } else { 0 }),
    )
}

async fn to_rabbitmq(queue: &str, deposits: &[(String, String)]) -> anyhow::Result<(String, Home)> {
    let server = std::env::var("IDEM_AMQP_URL")
        .context("IDEM_AMQP_URL is not set: use scripts/with-servers")?;
    let connection = Connection::connect(&server, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    channel
        .confirm_select(ConfirmSelectOptions::default())
        .await?;
    channel
        .queue_declare(
            queue.into(),
            QueueDeclareOptions::durable(),
            FieldTable::default(),
        )
        .await?;
    for chunk in deposits.chunks(at_once(deposits)) {
        let publish = async |body: &String| {
            let (options, properties) =
                (BasicPublishOptions::default(), BasicProperties::default());
            channel
                .basic_publish(
                    "".into(),
                    queue.into(),
                    options,
                    body.as_bytes(),
                    properties,
                )
                .await?
                .await
        };
        try_join_all(chunk.iter().map(|(_, body)| publish(body))).await?;
    }
    Ok((server, Home::RabbitMq(Box::new((connection, channel)))))
}

fn at_once(deposits: &[(String, String)]) -> usize {
    if deposits.iter().any(|(_, body)| body.len() > LARGE) {
        2
    } else {
        IN_FLIGHT
    }
}

async fn to_nats(topic: &str, deposits: &[(String, String)]) -> anyhow::Result<(String, Home)> {
    let server = std::env::var("IDEM_NATS_URL")
        .context("IDEM_NATS_URL is not set: use scripts/with-servers")?;
    let jetstream = jetstream::new(async_nats::connect(&server).await?);
    jetstream.create_stream(topic).await?;
    for chunk in deposits.chunks(at_once(deposits)) {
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
