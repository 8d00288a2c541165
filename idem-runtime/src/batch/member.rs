//! One item of a batch, with the future that the closure made of it.

use std::pin::Pin;
use std::sync::Arc;

use futures_channel::oneshot;
use futures_util::FutureExt;
use futures_util::future::{self, Either, MaybeDone};

use crate::flow::{Answer, Handback, Position, Request, Verdict, Work};
use crate::store::{GroupSize, Message};
use crate::{Backend, Slot, Store};

pub(super) struct Member<DB: Backend, T, Fut: Future> {
    item: T,
    started: Option<Started<DB, Fut>>,
}

/// One start of the closure.
struct Started<DB: Backend, Fut: Future> {
    future: Pin<Box<MaybeDone<Fut>>>,
    position: Arc<Position<DB>>,
    /// Set while the call waits for a turn in a group.
    request: Option<Request<DB>>,
}

impl<DB: Backend, T: Clone, Fut: Future> Member<DB, T, Fut> {
    pub(super) fn new(item: T) -> Self {
        Self {
            item,
            started: None,
        }
    }

    /// Polls the closure's future once, which usually brings it as far as its handler's guard.
    pub(super) async fn start(&mut self, store: &Store<DB>, call: &impl Fn(Slot<DB>, T) -> Fut) {
        if self.started.is_none() {
            let (slot, position) = Slot::in_batch(store);
            let mut future = Box::pin(future::maybe_done(call(slot, self.item.clone())));
            let _ = future::lazy(|cx| future.as_mut().poll(cx)).await;
            let request = position
                .close_admission()
                .filter(|request| !request.answer.is_canceled());
            self.started = Some(Started {
                future,
                position,
                request,
            });
        }
    }

    /// Drops the closure's future, and with it any transaction that its call was lent.
    pub(super) fn stop(&mut self) {
        self.started = None;
    }

    /// Stops a member that is still waiting for its turn.
    pub(super) fn withdraw_request(&mut self) {
        if self.message().is_some() {
            self.stop();
        }
    }

    /// The message of a call that is waiting for a turn in a group.
    pub(super) fn message(&self) -> Option<&Arc<Message>> {
        Some(&self.started.as_ref()?.request.as_ref()?.message)
    }

    /// The largest group that this member should be in now.
    pub(super) fn group_size(&self) -> usize {
        let finished = |started: &Started<DB, Fut>| matches!(*started.future, MaybeDone::Done(_));
        match self.message() {
            Some(message) => message.state.group_size.get(),
            None if self.started.as_ref().is_some_and(finished) => GroupSize::LARGEST,
            None => 1,
        }
    }

    /// Runs the body in the group's transaction. `None` if the closure dropped the call meanwhile.
    pub(super) async fn lend(
        &mut self,
        work: Work<DB>,
        group: Arc<[Arc<Message>]>,
    ) -> Option<Handback<DB>> {
        let started = self.started.as_mut()?;
        let (handback, handed_back) = oneshot::channel();
        started.answer(Some(Answer::Run {
            work,
            group,
            handback,
        }));
        match future::select(started.future.as_mut(), handed_back).await {
            Either::Left(((), handed_back)) => handed_back.now_or_never()?.ok(),
            Either::Right((handback, _)) => handback.ok(),
        }
    }

    /// Tells a call that had no body to run what became of its message.
    pub(super) fn skip(&mut self, verdict: Verdict) {
        if let Some(started) = &mut self.started {
            started.answer(Some(Answer::Skip(verdict)));
        }
    }

    /// Drives the closure to its end. Its call runs alone, unless a group has answered it.
    pub(super) async fn finish(
        self,
        store: &Store<DB>,
        call: &impl Fn(Slot<DB>, T) -> Fut,
    ) -> Fut::Output {
        let Some(mut started) = self.started else {
            return call(store.slot(), self.item).await;
        };
        started.position.let_run_alone();
        started.answer(None);
        started.future.as_mut().await;
        started
            .future
            .as_mut()
            .take_output()
            .expect("the future has just finished")
    }
}

impl<DB: Backend, Fut: Future> Started<DB, Fut> {
    fn answer(&mut self, answer: Option<Answer<DB>>) {
        if let Some(request) = self.request.take() {
            let _ = request.answer.send(answer);
        }
    }
}

impl<DB: Backend, Fut: Future> Drop for Started<DB, Fut> {
    fn drop(&mut self) {
        self.position.withdraw();
    }
}
