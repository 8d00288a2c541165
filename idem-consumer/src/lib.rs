//! Consumers that ack a message only after its [`idem_runtime`] handler has committed.
//!
//! A [`Consumer`] reads a [`Source`], runs messages concurrently while keeping order within a key,
//! retries failures, waits out outages, and parks what cannot succeed as a dead letter. A [`Relay`]
//! sends what handlers have published to a [`Sink`]. The features `kafka`, `sqs`, `amqp` and `nats`
//! each add a source and a sink, and [`memory`] has both for tests. The feature `metrics` reports
//! retries, dead letters and [`Health`].
//!
//! ```
//! use idem_consumer::{Consumer, Message, memory::MemoryQueue};
//! use idem_runtime::sqlx::{self, Sqlite, SqlitePool};
//! use idem_runtime::{Store, Tx, idempotent};
//!
//! #[derive(serde::Deserialize)]
//! struct Deposit { event_id: String, amount: i64 }
//!
//! #[idempotent(key = "event_id", strategy = "dedup_table")]
//! async fn credit(tx: &mut Tx<Sqlite>, deposit: &Deposit) -> sqlx::Result<()> {
//!     sqlx::query("INSERT INTO ledger VALUES (?)").bind(deposit.amount).execute(&mut *tx).await?;
//!     Ok(())
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), idem_consumer::BoxError> {
//! # let directory = tempfile::tempdir()?;
//! # let url = format!("sqlite:{}?mode=rwc", directory.path().join("app.db").display());
//! let store = Store::open(SqlitePool::connect(&url).await?).await?;
//! sqlx::query("CREATE TABLE ledger (amount)").execute(store.pool()).await?;
//!
//! let queue = MemoryQueue::new();
//! queue.publish(Message::new(r#"{"event_id": "evt_1", "amount": 25}"#));
//! queue.publish(Message::new(r#"{"event_id": "evt_1", "amount": 25}"#));
//!
//! Consumer::new("deposits", &store, queue.source())
//!     .until(queue.drained())
//!     .run(|slot, deposit: Deposit| async move { credit(slot, &deposit).await })
//!     .await?;
//!
//! let total = sqlx::query_scalar::<_, i64>("SELECT sum(amount) FROM ledger");
//! assert_eq!(total.fetch_one(store.pool()).await?, 25);
//! # Ok(()) }
//! ```

#[cfg(feature = "amqp")]
pub mod amqp;
pub mod cloudevents;
pub mod debezium;
#[cfg(feature = "kafka")]
pub mod kafka;
pub mod memory;
#[cfg(feature = "nats")]
pub mod nats;
#[cfg(feature = "sqs")]
pub mod sqs;

mod backoff;
mod consumer;
mod error;
mod handled;
mod health;
mod message;
mod not_a_key;
mod policy;
mod relay;
mod relayed;
mod runner;
mod settings;
mod signal;
mod sink;
mod source;
mod telemetry;

pub use idem_runtime::dead_letters::Header;

pub use self::consumer::{Consumer, json};
pub use self::error::{BoxError, Error, HandlerError, SinkError, SourceError};
pub use self::handled::Handled;
pub use self::health::{Health, Pause, Report, State};
pub use self::message::{Message, Position};
use self::not_a_key::never_a_key;
pub use self::policy::{RunError, Verdict};
pub use self::relay::Relay;
pub use self::relayed::Relayed;
pub use self::signal::termination;
pub use self::sink::{Envelope, Sink};
pub use self::source::{Delivery, History, Source};
