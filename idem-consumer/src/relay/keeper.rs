//! The half of a relay that speaks to the database, on one connection at a time.

use std::pin::pin;
use std::time::Duration;

use idem_runtime::outbox::{Lease, Page};
use idem_runtime::{Backend, Error};
use tokio::time::{Instant, sleep_until};

use super::shared::Shared;
use crate::backoff::FAR;

const PAUSE: Duration = Duration::from_millis(3);
/// `store.publish` wakes the relay before its transaction has committed. Timers round this up.
const PAUSE_FOR_COMMIT: Duration = Duration::from_micros(100);
/// After a read that finds this many, more are on their way, and the next waits to take them together.
const BUSY: usize = 4;
const COUNT_INTERVAL: Duration = Duration::from_secs(10);
const MOST_COUNTED: u64 = 100_000;

/// Fills the window and saves its outcomes until it is closed, and then gives up the lease.
pub(super) async fn keep<DB: Backend>(lease: &mut Lease<DB>, shared: &Shared) -> Result<(), Error> {
    let mut pace = Pace::new(shared.settings.poll_interval);
    let (mut published, mut next_count) = (pin!(lease.published()), Instant::now());
    loop {
        let save_at = |lease: &Lease<DB>| {
            let renewal = Instant::from_std(lease.renewal());
            shared
                .window()
                .save_at()
                .map_or(renewal, |at| at.min(renewal))
        };
        if shared.window().is_closed() {
            shared.window().hand_over(lease);
            return lease.release().await;
        }
        if save_at(lease) <= Instant::now() {
            shared.window().hand_over(lease);
            lease.save().await?;
        }
        let room = shared.window().room();
        if let Some((messages, bytes)) = room.filter(|_| pace.next_read <= Instant::now()) {
            published.set(lease.published());
            let found = lease.read(messages, bytes).await?;
            pace.note_read(&found);
            shared.window().fill(found);
        }
        shared.window().expiry = Some(Instant::from_std(lease.expiry()));
        shared.filled.notify_one();

        let has_room = shared.window().room().is_some();
        if has_room && !pace.has_more {
            shared.window().unread = Some(0);
        } else if next_count <= Instant::now() {
            next_count = Instant::now() + COUNT_INTERVAL;
            let unread = lease.backlog(MOST_COUNTED).await?;
            shared.window().unread = Some(unread);
        }

        let next_read = Some(pace.next_read).filter(|_| has_room);
        let wake_at = next_read.map_or(save_at(lease), |at| at.min(save_at(lease)));
        let is_due = wake_at <= Instant::now();
        tokio::select! {
            biased;
            () = &mut published, if !pace.is_woken => pace.wake(),
            // Even a timer that is due takes a millisecond.
            () = tokio::task::yield_now(), if is_due => {}
            () = shared.settled.notified() => {}
            () = sleep_until(wake_at) => {}
        }
    }
}

/// When to read next. The pause is a part of the time since the last sign of a message.
struct Pace {
    next_read: Instant,
    not_before: Instant,
    last_sign: Instant,
    shortest_pause: Duration,
    longest_pause: Duration,
    has_more: bool,
    is_woken: bool,
}

impl Pace {
    fn new(longest_pause: Duration) -> Self {
        let now = Instant::now();
        Self {
            next_read: now,
            not_before: now,
            last_sign: now,
            shortest_pause: PAUSE,
            longest_pause: longest_pause.clamp(PAUSE_FOR_COMMIT, FAR),
            has_more: false,
            is_woken: false,
        }
    }

    fn note_read(&mut self, page: &Page) {
        let (now, found) = (Instant::now(), page.messages.len());
        if found > 0 {
            (self.last_sign, self.shortest_pause) = (now, PAUSE);
        } else if self.is_woken {
            (self.last_sign, self.shortest_pause) = (now, PAUSE_FOR_COMMIT);
        }
        let pause = ((now - self.last_sign) / 2).max(self.shortest_pause);
        (self.has_more, self.is_woken) = (page.has_more, false);
        self.next_read = if page.has_more {
            now
        } else {
            now + pause.min(self.longest_pause)
        };
        self.not_before = if found < BUSY { now } else { self.next_read };
    }

    fn wake(&mut self) {
        (self.next_read, self.is_woken) = (self.next_read.min(self.not_before), true);
    }
}
