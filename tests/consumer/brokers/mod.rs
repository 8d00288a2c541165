//! A fresh queue on each broker, behind one interface.

#[cfg(feature = "amqp")]
pub mod amqp;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "nats")]
pub mod nats;
#[cfg(feature = "sqs")]
pub mod sqs;

use std::time::Duration;

use idem_consumer::memory::{MemoryQueue, MemorySource};
use idem_consumer::{Message, Sink, Source};
use idem_support::wait::until;

const ACK_DEADLINE: Duration = Duration::from_secs(3);

pub trait Broker: Sized {
    type Source: Source;

    async fn create() -> Self;

    /// Like `create`, on a queue that keeps order within a key.
    async fn create_ordered() -> Self {
        Self::create().await
    }

    async fn publish(&self, messages: Vec<Message>);

    async fn source(&self) -> Self::Source;

    /// How many messages the broker would still deliver to a new consumer. Exact only while there is
    /// no consumer.
    async fn unacked(&self) -> usize;

    /// How long the broker leaves a message with a consumer that says nothing.
    fn ack_deadline(&self) -> Duration {
        ACK_DEADLINE
    }

    async fn until_drained(&self) {
        until("every ack", async || self.unacked().await == 0).await;
    }

    async fn remove(self) {}
}

/// A broker on the other side of a socket.
pub trait Remote: Broker {
    type Sink: Sink;

    /// How many messages a consumer may hold, for each key's to come again in order after a crash.
    const ORDERED_PREFETCH: usize = 256;

    /// Like `create`, on a server whose connections can be cut.
    async fn create_breakable() -> Self {
        Self::create().await
    }

    /// Cuts the consumers off, or lets them back.
    fn set_reachable(&self, reachable: bool);

    /// The server and the queue, for another process to `attach` to.
    fn address(&self) -> [String; 2];

    async fn attach(server: &str, queue: &str) -> Self::Source;

    /// A sink into the queue, which `set_reachable` cuts off too.
    async fn sink(&self) -> Self::Sink;

    async fn attach_sink(server: &str, queue: &str) -> Self::Sink;
}

impl Broker for MemoryQueue {
    type Source = MemorySource;

    async fn create() -> Self {
        Self::new()
    }

    async fn publish(&self, messages: Vec<Message>) {
        for message in messages {
            Self::publish(self, message);
        }
    }

    async fn source(&self) -> MemorySource {
        Self::source(self)
    }

    async fn unacked(&self) -> usize {
        Self::unacked(self)
    }
}

fn unique_name() -> String {
    format!("idem-test-{}", uuid::Uuid::new_v4().simple())
}

fn server_url(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set: use scripts/with-servers"))
}

fn set_reachable(proxy: &idem_support::proxy::Proxy, reachable: bool) {
    if reachable {
        proxy.admit();
    } else {
        proxy.refuse();
    }
}

fn text(bytes: Option<&[u8]>) -> &str {
    std::str::from_utf8(bytes.unwrap_or_default()).unwrap()
}

/// Makes tests of functions like `async fn name<B: Broker>(broker: &B, db: &TestDb<Postgres>)`, one
/// for each broker listed. `create` is the `Broker` function that makes the queue.
macro_rules! broker_tests {
    ($brokers:tt $create:ident: $($test:ident),+ $(,)?) => {$(
        mod $test {
            $crate::brokers::broker_tests!(@each $brokers $create $test);
        }
    )+};
    (@each [$($broker:ident),+] $create:ident $test:ident) => {
        $($crate::brokers::broker_tests!(@broker $broker $create $test);)+
    };
    (@broker memory $($rest:tt)+) => {
        $crate::brokers::broker_tests!(@test memory idem_consumer::memory::MemoryQueue, "needs PostgreSQL", $($rest)+);
    };
    (@broker kafka $($rest:tt)+) => {
        #[cfg(feature = "kafka")]
        $crate::brokers::broker_tests!(@test kafka $crate::brokers::kafka::Kafka, "needs PostgreSQL", $($rest)+);
    };
    (@broker nats $($rest:tt)+) => {
        #[cfg(feature = "nats")]
        $crate::brokers::broker_tests!(@test nats $crate::brokers::nats::Nats, "needs NATS and PostgreSQL", $($rest)+);
    };
    (@broker amqp $($rest:tt)+) => {
        #[cfg(feature = "amqp")]
        $crate::brokers::broker_tests!(@test amqp $crate::brokers::amqp::Amqp, "needs RabbitMQ and PostgreSQL", $($rest)+);
    };
    (@broker sqs $($rest:tt)+) => {
        #[cfg(feature = "sqs")]
        $crate::brokers::broker_tests!(@test sqs $crate::brokers::sqs::Sqs, "needs moto and PostgreSQL", $($rest)+);
    };
    (@test $name:ident $broker:ty, $needs:literal, $create:ident $test:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = $needs]
        async fn $name() {
            #[allow(unused_imports)]
            use $crate::brokers::{Broker, Remote};
            let db = idem_support::database::TestDb::<sqlx::Postgres>::create().await;
            let broker = <$broker>::$create().await;
            Box::pin(super::$test(&broker, &db)).await;
            broker.remove().await;
            db.remove().await;
        }
    };
}
pub(crate) use broker_tests;
