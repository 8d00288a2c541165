//! A queue on the RabbitMQ server at `IDEM_AMQP_URL`.

use std::process::Stdio;

use futures_util::future::BoxFuture;
use idem_consumer::Message;
use idem_consumer::amqp::{AmqpSink, AmqpSource};
use idem_support::proxy::Proxy;
use lapin::options::{
    BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions, QueueDeleteOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, PublisherConfirm};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{Broker, Remote, server_url, set_reachable, unique_name};

pub struct Amqp {
    pub queue: String,
    pub channel: Channel,
    arguments: FieldTable,
    proxy: Proxy,
    _connection: Connection,
}

fn of_type(name: &str) -> FieldTable {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString(name.into()));
    arguments
}

/// The arguments of a quorum queue that drops a message once it has come back four times.
pub fn quorum() -> FieldTable {
    let mut arguments = of_type("quorum");
    arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(3));
    arguments
}

/// A server for one test, which may change its users and raise its alarms. It ends when dropped.
pub struct OwnServer {
    pub url: String,
    rabbitmqctl: String,
    _script: Child,
}

impl OwnServer {
    pub async fn start() -> Self {
        let announce = r#"echo "$IDEM_AMQP_URL"; echo "$IDEM_AMQP_CTL"; cat"#;
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/with-servers"))
            .args(["rabbitmq", "--", "sh", "-c", announce])
            .env_remove("IDEM_AMQP_URL")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(script.stdout.take().unwrap()).lines();
        Self {
            url: lines.next_line().await.unwrap().unwrap(),
            rabbitmqctl: lines.next_line().await.unwrap().unwrap(),
            _script: script,
        }
    }

    pub async fn control(&self, arguments: &str) {
        let command = format!("{} {arguments}", self.rabbitmqctl);
        let output = Command::new("bash")
            .args(["-c", &command])
            .output()
            .await
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

impl Amqp {
    pub async fn create_at(url: &str, arguments: FieldTable) -> Self {
        let connection = Connection::connect(url, ConnectionProperties::default())
            .await
            .unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel
            .confirm_select(ConfirmSelectOptions::default())
            .await
            .unwrap();
        let amqp = Self {
            queue: unique_name(),
            channel,
            arguments,
            proxy: Proxy::start(url),
            _connection: connection,
        };
        amqp.declare().await;
        amqp
    }

    pub async fn create_stream() -> Self {
        Self::create_at(&server_url("IDEM_AMQP_URL"), of_type("stream")).await
    }

    pub async fn create_quorum() -> Self {
        Self::create_at(&server_url("IDEM_AMQP_URL"), quorum()).await
    }

    /// Declares the queue, and returns how many messages wait in it.
    pub async fn declare(&self) -> usize {
        let (options, arguments) = (QueueDeclareOptions::durable(), self.arguments.clone());
        let queue = self
            .channel
            .queue_declare(self.queue.as_str().into(), options, arguments);
        queue.await.unwrap().message_count() as usize
    }

    pub async fn send(&self, body: &[u8], properties: BasicProperties) -> PublisherConfirm {
        let (queue, options) = (self.queue.as_str().into(), BasicPublishOptions::default());
        self.channel
            .basic_publish("".into(), queue, options, body, properties)
            .await
            .unwrap()
    }

    pub async fn delete(&self) {
        let delete = self
            .channel
            .queue_delete(self.queue.as_str().into(), QueueDeleteOptions::default());
        delete.await.unwrap();
    }
}

impl Broker for Amqp {
    type Source = AmqpSource;

    async fn create() -> Self {
        Self::create_at(&server_url("IDEM_AMQP_URL"), FieldTable::default()).await
    }

    async fn publish(&self, messages: Vec<Message>) {
        let mut confirmations = Vec::new();
        for message in messages {
            let mut headers = FieldTable::default();
            for header in message.headers {
                headers.insert(
                    header.name.into(),
                    AMQPValue::LongString(header.value.unwrap().into()),
                );
            }
            let properties = BasicProperties::default().with_headers(headers);
            confirmations.push(self.send(&message.body.unwrap(), properties).await);
        }
        for confirmation in confirmations {
            assert!(confirmation.await.unwrap().is_ack());
        }
    }

    async fn source(&self) -> AmqpSource {
        Self::attach(self.proxy.url(), &self.queue).await
    }

    async fn unacked(&self) -> usize {
        self.declare().await
    }

    async fn remove(self) {
        self.delete().await;
    }
}

impl Remote for Amqp {
    type Sink = AmqpSink;

    async fn sink(&self) -> AmqpSink {
        Self::attach_sink(self.proxy.url(), &self.queue).await
    }

    async fn attach_sink(url: &str, queue: &str) -> AmqpSink {
        AmqpSink::new("", queue, connector(url))
    }

    fn set_reachable(&self, reachable: bool) {
        set_reachable(&self.proxy, reachable);
    }

    fn address(&self) -> [String; 2] {
        [server_url("IDEM_AMQP_URL"), self.queue.clone()]
    }

    async fn attach(url: &str, queue: &str) -> AmqpSource {
        AmqpSource::new(queue, connector(url))
    }
}

pub fn connector(url: &str) -> impl Fn() -> BoxFuture<'static, lapin::Result<Connection>> + use<> {
    let url = url.to_owned();
    move || {
        let url = url.clone();
        Box::pin(async move { Connection::connect(&url, ConnectionProperties::default()).await })
    }
}
