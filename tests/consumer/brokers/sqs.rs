//! A queue on moto's mock of SQS, at `IDEM_SQS_URL`.

use aws_sdk_sqs::Client;
use aws_sdk_sqs::config::{BehaviorVersion, Credentials, Region};
use aws_sdk_sqs::types::{
    MessageAttributeValue, QueueAttributeName as Attribute, SendMessageBatchRequestEntry,
};
use idem_consumer::Message;
use idem_consumer::sqs::{SqsSink, SqsSource};
use idem_support::proxy::Proxy;

use super::{ACK_DEADLINE, Broker, Remote, server_url, set_reachable, text, unique_name};

pub struct Sqs {
    pub url: String,
    pub client: Client,
    fifo: bool,
    pub proxy: Proxy,
}

/// A client that takes nothing from the environment, so that it cannot reach a real account.
pub fn client(endpoint: &str) -> Client {
    let config = aws_sdk_sqs::Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .endpoint_url(endpoint.trim_end_matches('/'))
        .region(Region::from_static("us-east-1"))
        .credentials_provider(Credentials::new("test", "test", None, None, "tests"))
        .http_client(aws_smithy_http_client::Builder::new().build_http());
    Client::from_conf(config.build())
}

impl Sqs {
    async fn create_as(fifo: bool) -> Self {
        let endpoint = server_url("IDEM_SQS_URL");
        let client = client(&endpoint);
        let request = if fifo {
            let name = format!("{}.fifo", unique_name());
            client
                .create_queue()
                .queue_name(name)
                .attributes(Attribute::FifoQueue, "true")
        } else {
            client.create_queue().queue_name(unique_name())
        };
        Self {
            url: request.send().await.unwrap().queue_url.unwrap(),
            client,
            fifo,
            proxy: Proxy::start(&endpoint),
        }
    }

    fn entry(&self, id: usize, message: &Message) -> SendMessageBatchRequestEntry {
        let mut entry = SendMessageBatchRequestEntry::builder()
            .id(id.to_string())
            .message_body(text(message.body.as_deref()));
        for header in &message.headers {
            let value = MessageAttributeValue::builder()
                .data_type("String")
                .string_value(text(header.value.as_deref()));
            entry = entry.message_attributes(&header.name, value.build().unwrap());
        }
        if self.fifo {
            let group = text(message.key.as_deref());
            entry = entry
                .message_group_id(group)
                .message_deduplication_id(unique_name());
        }
        entry.build().unwrap()
    }
}

impl Broker for Sqs {
    type Source = SqsSource;

    async fn create() -> Self {
        Self::create_as(false).await
    }

    async fn create_ordered() -> Self {
        Self::create_as(true).await
    }

    async fn publish(&self, messages: Vec<Message>) {
        for batch in messages.chunks(10) {
            let entries = batch
                .iter()
                .enumerate()
                .map(|(id, message)| self.entry(id, message));
            let request = self.client.send_message_batch().queue_url(&self.url);
            let sent = request
                .set_entries(Some(entries.collect()))
                .send()
                .await
                .unwrap();
            assert_eq!(sent.failed, []);
        }
    }

    async fn source(&self) -> SqsSource {
        Self::attach(self.proxy.url(), &self.url).await
    }

    async fn unacked(&self) -> usize {
        let request = self
            .client
            .get_queue_attributes()
            .queue_url(&self.url)
            .attribute_names(Attribute::ApproximateNumberOfMessages)
            .attribute_names(Attribute::ApproximateNumberOfMessagesNotVisible);
        let counts = request.send().await.unwrap().attributes.unwrap();
        counts
            .values()
            .map(|count| count.parse::<usize>().unwrap())
            .sum()
    }

    async fn remove(self) {
        self.client
            .delete_queue()
            .queue_url(&self.url)
            .send()
            .await
            .unwrap();
    }
}

impl Remote for Sqs {
    type Sink = SqsSink;

    /// When several of a FIFO group time out together, moto delivers the last of them first.
    const ORDERED_PREFETCH: usize = 1;

    async fn sink(&self) -> SqsSink {
        Self::attach_sink(self.proxy.url(), &self.url).await
    }

    async fn attach_sink(endpoint: &str, url: &str) -> SqsSink {
        SqsSink::new(client(endpoint), url)
    }

    fn set_reachable(&self, reachable: bool) {
        set_reachable(&self.proxy, reachable);
    }

    fn address(&self) -> [String; 2] {
        [server_url("IDEM_SQS_URL"), self.url.clone()]
    }

    async fn attach(endpoint: &str, url: &str) -> SqsSource {
        SqsSource::new(client(endpoint), url).visibility_timeout(ACK_DEADLINE)
    }
}
