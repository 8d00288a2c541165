//! The closures that are out of the line, and go on beside whatever is at its front.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use sqlx::Pool;
use tokio::time::{Instant, Sleep, sleep};

use super::member::Member;
use crate::Backend;

/// How long a closure is kept from its turn before it is sent away, to be made again.
pub(super) const STALL: Duration = Duration::from_secs(5);
/// The same for one that may hold the pool's last connection.
const POOL_STALL: Duration = Duration::from_millis(100);

pub(super) struct Others<'a, DB: Backend, Fut: Future> {
    pool: &'a Pool<DB>,
    /// Their calls have returned. They finish side by side, since one may wait for a lock that a
    /// later one holds.
    leaving: FuturesUnordered<Member<DB, Fut>>,
    early: Option<Early<DB, Fut>>,
    outputs: Vec<Option<Fut::Output>>,
}

/// The closure after the line, which began to await something else than a call. It rests until its
/// turn, so that what it looks up is current, unless that may be holding the line up.
struct Early<DB: Backend, Fut: Future> {
    member: Member<DB, Fut>,
    since: Instant,
    /// `None` once it has been sent away.
    rest: Option<Pin<Box<Sleep>>>,
}

impl<'a, DB: Backend, Fut: Future> Others<'a, DB, Fut> {
    pub(super) fn new(pool: &'a Pool<DB>, items: usize) -> Self {
        let outputs = (0..items).map(|_| None).collect();
        Self {
            pool,
            leaving: FuturesUnordered::new(),
            early: None,
            outputs,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.leaving.is_empty() && self.early.is_none()
    }

    pub(super) fn put_early(&mut self, member: Member<DB, Fut>) {
        let (since, rest) = (Instant::now(), Some(Box::pin(sleep(POOL_STALL))));
        self.early = Some(Early {
            member,
            since,
            rest,
        });
    }

    pub(super) fn take_early(&mut self) -> Option<Member<DB, Fut>> {
        self.early.take().map(|early| early.member)
    }

    pub(super) fn leave(&mut self, mut member: Member<DB, Fut>) {
        if member.is_done() {
            let (index, output) = member.output();
            self.outputs[index] = output;
        } else {
            self.leaving.push(member);
        }
    }

    pub(super) async fn beside<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|cx| {
            let _ = (self.poll_leaving(cx), self.poll_early(cx));
            work.as_mut().poll(cx)
        })
        .await
    }

    /// Ready once all have finished.
    pub(super) fn poll_leaving(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while !self.leaving.is_empty()
            && let Some((index, output)) = ready!(self.leaving.poll_next_unpin(cx))
        {
            self.outputs[index] = output;
        }
        Poll::Ready(())
    }

    fn poll_early(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(early) = &mut self.early else {
            return Poll::Ready(());
        };
        while let Some(rest) = &mut early.rest {
            ready!(rest.as_mut().poll(cx));
            let is_full = self.pool.num_idle() == 0
                && self.pool.size() >= self.pool.options().get_max_connections();
            if is_full || early.since.elapsed() >= STALL {
                early.member.send_away();
                early.rest = None;
            } else {
                rest.as_mut().reset(Instant::now() + POOL_STALL);
            }
        }
        early.member.poll_closure(cx)
    }

    pub(super) fn into_outputs(self) -> Vec<Fut::Output> {
        self.outputs.into_iter().flatten().collect()
    }
}
