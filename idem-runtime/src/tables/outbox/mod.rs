//! The outbox's tables.
//!
//! A relay's statements hold only numbers and hex, so each of its transactions is one round trip.
//! One that is paused halfway therefore holds no lock.

pub(crate) mod holds;
pub(crate) mod insert;
pub(crate) mod leases;
pub(crate) mod messages;
mod published;
pub(crate) mod publishers;
pub(crate) mod script;

pub use self::published::Published;
