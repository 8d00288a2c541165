//! Lets the copies of a message in this process wait for each other without holding a connection.
//!
//! This only spares the pool. The guard alone decides what a copy comes to.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::identity::Digest;

/// A queue for each row that some call holds or waits for.
#[derive(Default)]
pub(crate) struct Copies(Mutex<HashMap<Digest, Arc<Queue>>>);

struct Queue {
    front: Semaphore,
    /// How many calls have left the front with an outcome.
    succeeded: AtomicU64,
}

/// A call's place in its queue, which it leaves when this is dropped.
pub(crate) struct Place {
    copies: Arc<Copies>,
    row: Digest,
    /// Taken only by `drop`.
    queue: Option<Arc<Queue>>,
    is_front: bool,
}

impl Copies {
    pub(crate) fn holds(&self, row: Digest) -> bool {
        self.0.lock().contains_key(&row)
    }

    /// Waits for the front of `row`'s queue, and returns what is left of `wait`. That starts anew
    /// whenever a call ahead succeeds, for up to `longest` in all.
    pub(crate) async fn join(
        self: &Arc<Self>,
        row: Digest,
        wait: Duration,
        longest: Duration,
    ) -> Option<(Place, Duration)> {
        let new = || {
            Arc::new(Queue {
                front: Semaphore::new(1),
                succeeded: AtomicU64::new(0),
            })
        };
        let queue = Some(Arc::clone(self.0.lock().entry(row).or_insert_with(new)));
        let mut place = Place {
            copies: Arc::clone(self),
            row,
            queue,
            is_front: false,
        };
        let left = place.queue.as_ref()?.reach_front(wait, longest).await?;
        place.is_front = true;
        Some((place, left))
    }
}

impl Queue {
    async fn reach_front(&self, wait: Duration, longest: Duration) -> Option<Duration> {
        let (joined, mut front) = (Instant::now(), pin!(self.front.acquire()));
        loop {
            let (since, succeeded) = (Instant::now(), self.succeeded.load(Relaxed));
            let reached = timeout(wait, &mut front).await;
            let has_moved = self.succeeded.load(Relaxed) != succeeded;
            if let Ok(permit) = reached {
                permit.ok()?.forget();
                return Some(if has_moved {
                    wait
                } else {
                    wait.saturating_sub(since.elapsed())
                });
            }
            if !has_moved || joined.elapsed() >= longest {
                return None;
            }
        }
    }
}

impl Place {
    pub(crate) fn succeed(self) {
        if let Some(queue) = &self.queue {
            queue.succeeded.fetch_add(1, Relaxed);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut queues = self.copies.0.lock();
        let Some(queue) = self.queue.take() else {
            return;
        };
        queue.front.add_permits(self.is_front.into());
        // The map's own, and this one.
        if Arc::strong_count(&queue) == 2 {
            queues.remove(&self.row);
        }
    }
}
