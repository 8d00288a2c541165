//! What one run is told, and what it reports.

use serde::{Deserialize, Serialize};

/// The padding of a large message, which keeps it just under the default `max_message_size`.
pub const LARGE: usize = 4_000_000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Broker {
    Nats,
    KafkaMock,
    RabbitMq,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Way {
    HandWritten,
    Idem,
    IdemBatches,
    /// Batches, with the insert staged.
    IdemStaged,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Load {
    Healthy(usize),
    TenthFailing(usize),
    SmallThenLarge { small: usize, large: usize },
}

impl Load {
    pub fn messages(self) -> usize {
        match self {
            Self::Healthy(messages) | Self::TenthFailing(messages) => messages,
            Self::SmallThenLarge { small, large } => small + large,
        }
    }

    pub fn healthy(self) -> usize {
        match self {
            Self::TenthFailing(messages) => messages - (messages + 2) / 10,
            _ => self.messages(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub broker: Broker,
    pub way: Way,
    pub load: Load,
    pub database: String,
    pub server: String,
    pub topic: String,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    /// Of the healthy messages.
    pub per_second: f64,
    /// Known on Linux only.
    pub peak_kib: Option<u32>,
}
