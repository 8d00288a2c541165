//! What one transaction's connection is doing, as far as the client can tell.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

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
        self: &Arc<Self>,
        reply: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let (mut reply, mut wait) = (pin!(reply), self.wait());
        poll_fn(|cx| wait.poll(cx, |cx| reply.as_mut().poll(cx))).await?
    }

    /// The same, for a reply that comes in parts.
    pub(crate) fn wait(self: &Arc<Self>) -> Wait<'_> {
        Wait {
            activity: self,
            is_pending: false,
        }
    }

    /// Whether a statement was dropped before its reply came, and so may still be running.
    pub(crate) fn is_interrupted(&self) -> bool {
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

/// Bytes came, whether or not the body gets to them soon.
impl Wake for Activity {
    fn wake(self: Arc<Self>) {
        self.silence.store(0, SeqCst);
        self.waker.wake();
    }
}

pub(crate) struct Wait<'a> {
    activity: &'a Arc<Activity>,
    is_pending: bool,
}

impl Wait<'_> {
    pub(crate) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        reply: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, Error>> {
        let activity = self.activity;
        activity.waker.register(cx.waker());
        if activity.lost.load(SeqCst) {
            let message = "the connection to the database went silent, so idem gave it up; deliver the message again";
            return Poll::Ready(Err(Error::new(ErrorKind::Unavailable, message)));
        }
        activity.silence.fetch_max(1, SeqCst);
        let polled = reply(&mut Context::from_waker(&Waker::from(Arc::clone(activity))));
        self.is_pending = polled.is_pending();
        if polled.is_ready() {
            activity.interrupted.store(false, SeqCst);
            activity.silence.store(0, SeqCst);
        }
        polled.map(Ok)
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if self.is_pending {
            self.activity.silence.store(0, SeqCst);
            self.activity.interrupted.store(true, SeqCst);
        }
    }
}
