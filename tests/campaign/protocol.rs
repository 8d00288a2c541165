//! What the broker and a worker say to each other, as lines of JSON on a socket.

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;

/// How many accounts, and how many versioned entities, there are.
pub const ROWS: usize = 2000;

/// How a worker protects its effects. All but the first are there to be caught.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Design {
    Idem,
    /// A transaction and no guard.
    Naive,
    /// A claim that commits before the transaction begins.
    GuardOutside,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// `dedup_table`: adds to a balance.
    Credit,
    /// `dedup_table`: calls the handler of `Credit` inside its own transaction.
    Relay,
    /// `dedup_table`: a `Credit` that first makes a charge at the fake Stripe.
    Charge,
    /// `versioned`: overwrites an entity. A message's id is its version.
    Project,
    /// `natural`: inserts a row unless it is there.
    Mark,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Message {
    pub id: usize,
    pub kind: Kind,
    /// The account or the entity.
    pub row: usize,
    pub amount: usize,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Delivery {
    /// Counts up in the order of sending.
    pub number: usize,
    pub message: Message,
    /// Makes the body return an error after its writes.
    pub fails: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// One delivery runs alone, and several as a batch.
    Handle(Vec<Delivery>),
    /// Drop the futures of all running handlers.
    Cancel,
    /// Hold every connection of the pool until others have timed out.
    ExhaustPool,
}

/// The answer to [`Order::Handle`], by delivery number.
pub type Report = Vec<(usize, Result<Ack, Refusal>)>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ack {
    Applied { in_group: bool },
    Duplicate,
    Stale,
}

/// Why a delivery was not acked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Refusal {
    Killed,
    Cancelled,
    PoolTimedOut,
    Unavailable,
    Busy,
    /// The body failed on purpose, or Stripe still had the same key in flight.
    Body,
    /// A panic, or an error that none of the faults explains.
    Unexpected(String),
}

/// One end of the socket.
pub struct Line(Lines<BufReader<UnixStream>>);

impl Line {
    pub fn new(socket: std::os::unix::net::UnixStream) -> Self {
        socket.set_nonblocking(true).unwrap();
        Self(BufReader::new(UnixStream::from_std(socket).unwrap()).lines())
    }

    pub async fn send(&mut self, value: &impl Serialize) {
        let line = serde_json::to_string(value).unwrap() + "\n";
        self.0
            .get_mut()
            .write_all(line.as_bytes())
            .await
            .expect("the other process is running");
    }

    /// `None` once the other process is gone. Safe to cancel.
    pub async fn receive<T: serde::de::DeserializeOwned>(&mut self) -> Option<T> {
        let line = self.0.next_line().await.ok()??;
        Some(serde_json::from_str(&line).unwrap())
    }
}
