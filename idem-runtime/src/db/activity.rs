//! What one transaction's connection is doing, as far as the client can tell.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::task::{Context, Poll};

use futures_util::future::poll_fn;
use futures_util::task::AtomicWaker;

use crate::{Error, ErrorKind};

#[derive(Default)]
pub(crate) struct Activity {
    /// The transaction holds a lock of this number, by which other connections find its session.
    pub(super) token: u32,
    /// How many of the watchdog's rounds it has been open for.
    age: AtomicU32,
    /// Above zero while a reply is awaited, and one more for each round of that.
    silence: AtomicU32,
    interrupted: AtomicBool,
    lost: AtomicBool,
    waker: AtomicWaker,
}

impl Activity {
    pub(super) fn new() -> Self {
        Self {
            token: fastrand::u32(..) >> 1,
            ..Self::default()
        }
    }

    /// Awaits a reply, unless the watchdog finds that none will come.
    pub(crate) async fn watch<T, E: From<Error>>(
        &self,
        reply: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let (mut reply, wait) = (pin!(reply), self.wait());
        poll_fn(|cx| wait.poll(cx, |cx| reply.as_mut().poll(cx))).await?
    }

    /// The same, for a reply that comes in parts.
    pub(crate) fn wait(&self) -> Wait<'_> {
        Wait(self)
    }

    /// Whether a statement was dropped before its reply came, and so may still be running.
    pub(super) fn is_interrupted(&self) -> bool {
        self.interrupted.load(SeqCst)
    }

    /// Counts a round, and returns how many whole ones it has been open, and without a reply.
    pub(super) fn count_round(&self) -> (u32, u32) {
        let longer = |rounds| (rounds > 0).then(|| rounds + 1);
        let silence = self.silence.fetch_update(SeqCst, SeqCst, longer);
        (
            self.age.fetch_add(1, SeqCst),
            silence.map_or(0, |rounds| rounds - 1),
        )
    }

    /// Fails the statement that is waiting, and all later ones.
    pub(super) fn give_up(&self) {
        self.lost.store(true, SeqCst);
        self.waker.wake();
    }
}

pub(crate) struct Wait<'a>(&'a Activity);

impl Wait<'_> {
    pub(crate) fn poll<T>(
        &self,
        cx: &mut Context<'_>,
        reply: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, Error>> {
        let activity = self.0;
        activity.waker.register(cx.waker());
        if activity.lost.load(SeqCst) {
            let message = "the connection to the database went silent, so idem gave it up; deliver the message again";
            return Poll::Ready(Err(Error::new(ErrorKind::Unavailable, message)));
        }
        let polled = reply(cx);
        if polled.is_ready() {
            activity.interrupted.store(false, SeqCst);
            activity.silence.store(0, SeqCst);
        } else {
            activity.silence.fetch_max(1, SeqCst);
        }
        polled.map(Ok)
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if self.0.silence.swap(0, SeqCst) > 0 {
            self.0.interrupted.store(true, SeqCst);
        }
    }
}
