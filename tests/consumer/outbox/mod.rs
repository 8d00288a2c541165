//! The outbox: publishing and the relay on every database, and the sinks on their brokers.

mod crash;
pub mod fixture;
mod held;
mod publish;
mod relay;
mod sinks;
#[cfg(feature = "opentelemetry")]
mod trace;
