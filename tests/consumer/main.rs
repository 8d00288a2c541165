//! The consumer: its runner on every database, and its sources on their brokers.

// With no broker's feature on, parts of the broker fixtures have no user.
#![cfg_attr(
    not(all(feature = "amqp", feature = "kafka", feature = "nats", feature = "sqs")),
    allow(dead_code, unused_imports, unused_macros)
)]

#[cfg(feature = "amqp")]
mod amqp;
mod blame;
mod brokers;
mod child;
mod cloudevents;
mod crash;
mod crash_loops;
mod dead_letter_queues;
mod dead_letters;
mod debezium;
mod every_source;
mod fixture;
mod health;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "nats")]
mod nats;
mod order;
mod outbox;
mod postponed;
mod runner;
#[cfg(feature = "sqs")]
mod sqs;
mod telemetry;
