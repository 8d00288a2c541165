//! The loop that moves one destination's messages from the outbox to a sink.
//!
//! While it has the lease, the [`keeper`] reads messages into a [`window`] and saves what became of
//! them, and the [`sender`] takes them from there to the sink. Neither waits for the other.

mod builder;
mod keeper;
mod sender;
mod serve;
mod shared;
mod window;

pub use self::builder::Relay;
