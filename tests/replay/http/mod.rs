//! `Idempotency-Key`, over real sockets.

mod client;
mod server;

mod example;
mod features;
mod interruptions;
mod kills;
mod refusals;
mod repeats;
