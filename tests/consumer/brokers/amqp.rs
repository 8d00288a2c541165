//! A queue on the RabbitMQ server at `IDEM_AMQP_URL`.

use idem_consumer::Message;
use idem_consumer::amqp::AmqpSource;
use idem_support::proxy::Proxy;
use lapin::options::{
    BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions, QueueDeleteOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, PublisherConfirm};

use super::{Broker, Remote, server_url, set_reachable, unique_name};

pub struct Amqp {
    pub queue: String,
    pub channel: Channel,
    proxy: Proxy,
    _connection: Connection,
}

impl Amqp {
    /// Declares the queue, and returns how many messages wait in it.
    pub async fn declare(&self) -> usize {
        let (options, arguments) = (QueueDeclareOptions::durable(), FieldTable::default());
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
        let url = server_url("IDEM_AMQP_URL");
        let connection = Connection::connect(&url, ConnectionProperties::default())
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
            proxy: Proxy::start(&url),
            _connection: connection,
        };
        amqp.declare().await;
        amqp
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
    fn set_reachable(&self, reachable: bool) {
        set_reachable(&self.proxy, reachable);
    }

    fn address(&self) -> [String; 2] {
        [server_url("IDEM_AMQP_URL"), self.queue.clone()]
    }

    async fn attach(url: &str, queue: &str) -> AmqpSource {
        let url = url.to_owned();
        AmqpSource::new(queue, move || {
            let url = url.clone();
            async move { Connection::connect(&url, ConnectionProperties::default()).await }
        })
    }
}
