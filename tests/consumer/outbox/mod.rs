//! The outbox: publishing and the relay on every database, and the sinks on their brokers.

mod fixture;
mod held;
mod publish;
mod relay;
