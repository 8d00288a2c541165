//! A stream and a durable consumer on the NATS server at `IDEM_NATS_URL`.

use async_nats::HeaderMap;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::{self, Context, stream};
use idem_consumer::Message;
use idem_consumer::nats::{NatsSink, NatsSource};
use idem_support::proxy::Proxy;

use super::{ACK_DEADLINE, Broker, Remote, server_url, set_reachable, text, unique_name};

/// The stream, its subject and its consumer share `name`.
pub struct Nats {
    pub name: String,
    pub jetstream: Context,
    proxy: Proxy,
}

async fn connect(url: &str) -> Context {
    jetstream::new(async_nats::connect(url).await.unwrap())
}

async fn consumer(jetstream: &Context, name: &str) -> PullConsumer {
    jetstream
        .get_consumer_from_stream(name, name)
        .await
        .unwrap()
}

impl Broker for Nats {
    type Source = NatsSource;

    async fn create() -> Self {
        let (url, name) = (server_url("IDEM_NATS_URL"), unique_name());
        let jetstream = connect(&url).await;
        let stream = stream::Config {
            name: name.clone(),
            ..Default::default()
        };
        let stream = jetstream.create_stream(stream).await.unwrap();
        let config = pull::Config {
            durable_name: Some(name.clone()),
            ack_wait: ACK_DEADLINE,
            ..Default::default()
        };
        stream.create_consumer(config).await.unwrap();
        let proxy = Proxy::start(&url);
        Self {
            name,
            jetstream,
            proxy,
        }
    }

    async fn publish(&self, messages: Vec<Message>) {
        let mut confirmations = Vec::new();
        for message in messages {
            let mut headers = HeaderMap::new();
            for header in &message.headers {
                headers.append(header.name.as_str(), text(header.value.as_deref()));
            }
            let publish = self.jetstream.publish_with_headers(
                self.name.clone(),
                headers,
                message.body.unwrap(),
            );
            confirmations.push(publish.await.unwrap());
        }
        for confirmation in confirmations {
            confirmation.await.unwrap();
        }
    }

    async fn source(&self) -> NatsSource {
        Self::attach(self.proxy.url(), &self.name).await
    }

    async fn unacked(&self) -> usize {
        let consumer = consumer(&self.jetstream, &self.name).await;
        let info = consumer.cached_info();
        info.num_ack_pending + usize::try_from(info.num_pending).unwrap()
    }

    async fn remove(self) {
        self.jetstream.delete_stream(&self.name).await.unwrap();
    }
}

impl Remote for Nats {
    type Sink = NatsSink;

    async fn sink(&self) -> NatsSink {
        Self::attach_sink(self.proxy.url(), &self.name).await
    }

    async fn attach_sink(url: &str, name: &str) -> NatsSink {
        NatsSink::new(connect(url).await, name)
    }

    fn set_reachable(&self, reachable: bool) {
        set_reachable(&self.proxy, reachable);
    }

    fn address(&self) -> [String; 2] {
        [server_url("IDEM_NATS_URL"), self.name.clone()]
    }

    async fn attach(url: &str, name: &str) -> NatsSource {
        NatsSource::new(consumer(&connect(url).await, name).await).unwrap()
    }
}
