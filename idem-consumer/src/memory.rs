//! A broker in memory, for tests.

use std::collections::BTreeMap;
use std::future::Future;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::watch;

use crate::source::RECEIVE_BYTES;
use crate::{Delivery, Envelope, Message, Position, Sink, SinkError, Source, SourceError};

/// A queue in memory. Clones share it.
///
/// Like a broker, it keeps a message until it is acked, and delivers it again when the source that
/// held it goes away. Order within a key holds for one source at a time.
#[derive(Clone, Debug, Default)]
pub struct MemoryQueue {
    state: watch::Sender<State>,
}

#[derive(Debug, Default)]
struct State {
    published: u64,
    waiting: BTreeMap<u64, Message>,
    /// Unacked messages, with the source that holds each.
    delivered: BTreeMap<u64, (u64, Message)>,
}

impl State {
    fn unacked(&self) -> usize {
        self.waiting.len() + self.delivered.len()
    }
}

impl MemoryQueue {
    /// An empty queue.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a message.
    pub fn publish(&self, mut message: Message) {
        self.state.send_modify(|state| {
            state.published += 1;
            message.position = Position::new(format!("memory message {}", state.published));
            state.waiting.insert(state.published, message);
        });
    }

    /// A source that reads this queue.
    #[must_use]
    pub fn source(&self) -> MemorySource {
        static SOURCES: AtomicU64 = AtomicU64::new(0);
        MemorySource {
            id: SOURCES.fetch_add(1, Ordering::Relaxed),
            state: self.state.clone(),
        }
    }

    /// A sink that adds to this queue.
    #[must_use]
    pub fn sink(&self) -> MemorySink {
        MemorySink(self.clone())
    }

    /// How many messages have not been acked, whether delivered or not.
    #[must_use]
    pub fn unacked(&self) -> usize {
        self.state.borrow().unacked()
    }

    /// Resolves when every message has been acked. Pass it to
    /// [`Consumer::until`](crate::Consumer::until).
    pub fn drained(&self) -> impl Future<Output = ()> + Send + use<> {
        let state = self.state.clone();
        async move { wait(&state, |state| state.unacked() == 0).await }
    }
}

async fn wait(state: &watch::Sender<State>, until: impl FnMut(&State) -> bool) {
    // This fails only when no sender is left, and `state` is one.
    let _ = state.subscribe().wait_for(until).await;
}

/// Adds to a [`MemoryQueue`].
#[derive(Clone, Debug)]
pub struct MemorySink(MemoryQueue);

impl Sink for MemorySink {
    async fn send(&self, envelope: &Envelope) -> Result<(), SinkError> {
        self.0.publish(envelope.message.clone());
        Ok(())
    }
}

/// Reads a [`MemoryQueue`].
#[derive(Debug)]
pub struct MemorySource {
    id: u64,
    state: watch::Sender<State>,
}

/// Settles one delivery from a [`MemoryQueue`].
#[derive(Clone, Debug)]
pub struct MemoryReceipt(u64);

crate::never_a_key!(MemoryReceipt);

impl Source for MemorySource {
    type Receipt = MemoryReceipt;

    async fn receive(&self, limit: usize) -> Result<Vec<Delivery<MemoryReceipt>>, SourceError> {
        wait(&self.state, |state| !state.waiting.is_empty()).await;
        let (mut deliveries, mut bytes) = (Vec::new(), 0);
        self.state.send_modify(|state| {
            while deliveries.len() < limit
                && bytes < RECEIVE_BYTES
                && let Some((number, message)) = state.waiting.pop_first()
            {
                bytes += message.size();
                state.delivered.insert(number, (self.id, message.clone()));
                let receipt = MemoryReceipt(number);
                deliveries.push(Delivery { message, receipt });
            }
        });
        Ok(deliveries)
    }

    async fn ack(&self, receipts: Vec<MemoryReceipt>) -> Result<(), SourceError> {
        self.state.send_modify(|state| {
            for MemoryReceipt(number) in receipts {
                state.delivered.remove(&number);
            }
        });
        Ok(())
    }

    async fn lag(&self) -> Result<Option<u64>, SourceError> {
        Ok(Some(self.state.borrow().waiting.len() as u64))
    }

    async fn close(self, _unfinished: Vec<MemoryReceipt>) -> Result<(), SourceError> {
        Ok(())
    }
}

impl Drop for MemorySource {
    fn drop(&mut self) {
        self.state.send_modify(|state| {
            let held = state
                .delivered
                .extract_if(.., |_, (holder, _)| *holder == self.id);
            let returned = held.map(|(number, (_, message))| (number, message));
            state.waiting.extend(returned);
        });
    }
}
