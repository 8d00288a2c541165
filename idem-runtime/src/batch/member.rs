//! One item of a batch, with the future that the closure made of it.
//!
//! That future is never dropped to be made again, since the closure may have noted the item as
//! seen, or be about to clean up after its call.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_channel::oneshot;
use futures_util::FutureExt;
use futures_util::future::{self, MaybeDone, poll_fn};

use crate::flow::{
    Answer, Begun, Calls, Fate, Group, Handback, Loan, Position, Request, Verdict, Work,
};
use crate::store::{GroupSize, Message};
use crate::{Backend, Result, Slot, Store};

pub(super) struct Member<DB: Backend, Fut: Future> {
    /// Its item's, in the batch.
    pub(super) index: usize,
    future: Pin<Box<MaybeDone<Fut>>>,
    position: Arc<Position<DB>>,
    /// Set while its call waits for a group.
    request: Option<Request<DB>>,
    /// Whether it is to be given to the closure again if it makes no call.
    pub(super) is_doubtful: bool,
    /// Whether its body has run in a group that failed.
    was_regrouped: bool,
    /// What the closure returned when its call missed its turn. It stands if no other is made.
    earlier: Option<Fut::Output>,
}

// Its output is only ever moved.
impl<DB: Backend, Fut: Future> Unpin for Member<DB, Fut> {}

impl<DB: Backend, Fut: Future> Member<DB, Fut> {
    /// Polls the closure's future once, which usually brings it as far as its handler's guard.
    pub(super) async fn start(
        store: &Arc<Store<DB>>,
        index: usize,
        call: impl FnOnce(Slot<DB>) -> Fut,
    ) -> Self {
        let (slot, position) = Slot::in_batch(store);
        let future = Box::pin(future::maybe_done(call(slot)));
        let mut member = Self {
            index,
            future,
            position,
            request: None,
            is_doubtful: false,
            was_regrouped: false,
            earlier: None,
        };
        member.nudge().await;
        member.request = member.position.end_first_poll();
        member
    }

    /// Gives the item to the closure again, with its turn come.
    pub(super) async fn restart(
        mut self,
        store: &Arc<Store<DB>>,
        call: impl FnOnce(Slot<DB>) -> Fut,
    ) -> Self {
        let mut again = Self::start(store, self.index, call).await;
        again.earlier = self
            .future
            .as_mut()
            .take_output()
            .filter(|_| self.missed_turn());
        again.request = None;
        again.position.give_turn();
        again
    }

    pub(super) fn poll_closure(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.future.as_mut().poll(cx)
    }

    pub(super) async fn nudge(&mut self) {
        let _ = future::lazy(|cx| self.poll_closure(cx)).await;
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(*self.future, MaybeDone::Done(_))
    }

    pub(super) fn awaits_something_else(&self) -> bool {
        !self.is_done() && self.position.calls() == Calls::None
    }

    pub(super) fn missed_turn(&self) -> bool {
        self.earlier.is_none() && self.position.calls() == Calls::MissedTurn
    }

    pub(super) fn must_restart(&self) -> bool {
        self.missed_turn() || self.is_doubtful && self.position.calls() == Calls::None
    }

    pub(super) fn has_failed_call(&self) -> bool {
        self.position.has_failed_call()
    }

    /// Whether it made calls, and all of them have returned `Ok`.
    pub(super) fn was_served(&self) -> bool {
        self.position.calls() == Calls::Served && !self.has_failed_call()
    }

    /// Whether both wait for a group, with calls to one handler.
    pub(super) fn has_handler_of(&self, other: &Self) -> bool {
        let both = self.message().zip(other.message());
        both.is_some_and(|(this, that)| Arc::ptr_eq(&this.state, &that.state))
    }

    /// The message of a call that is waiting for a group.
    pub(super) fn message(&self) -> Option<&Arc<Message>> {
        Some(&self.request.as_ref()?.message)
    }

    /// The largest group that this member should be in now.
    pub(super) fn group_size(&self) -> usize {
        match self.message() {
            Some(message) => message.state.group_size.get(),
            None if self.is_done() && !self.missed_turn() => GroupSize::LARGEST,
            None => 1,
        }
    }

    /// Has its call begin the group's transaction. `None` if the closure dropped the call.
    pub(super) async fn lead(&mut self, messages: Vec<Arc<Message>>) -> Option<Result<Begun<DB>>> {
        let ((answer, next), (begun, reply)) = (oneshot::channel(), oneshot::channel());
        let first = mem::replace(&mut self.request.as_mut()?.answer, answer);
        first
            .send(Answer::Begin {
                messages,
                begun,
                next,
            })
            .ok()?;
        self.drive_until(reply).await
    }

    /// Runs its body in the group's transaction. `None` if that failed.
    pub(super) async fn lend(
        &mut self,
        work: Box<Work<DB>>,
        group: Arc<Group>,
    ) -> Option<Handback<DB>> {
        let (handback, reply) = oneshot::channel();
        let loan = Loan {
            work,
            group,
            handback,
        };
        self.request.take()?.answer.send(Answer::Run(loan)).ok()?;
        self.drive_until(reply).await
    }

    async fn drive_until<T>(&mut self, mut reply: oneshot::Receiver<T>) -> Option<T> {
        poll_fn(|cx| {
            let _ = self.poll_closure(cx);
            // Looking first spares a wake-up, since the reply is usually sent in that very poll.
            match reply.try_recv() {
                Ok(None) => reply.poll_unpin(cx).map(Result::ok),
                replied => Poll::Ready(replied.ok().flatten()),
            }
        })
        .await
    }

    /// Puts a call whose body was rolled back in line for another group. The second time, it runs alone.
    pub(super) fn regroup(&mut self, message: Arc<Message>, fate: oneshot::Sender<Fate<DB>>) {
        let (answer, answered) = oneshot::channel();
        if !mem::replace(&mut self.was_regrouped, true)
            && fate.send(Fate::Regrouped(answered)).is_ok()
        {
            self.request = Some(Request { message, answer });
        }
    }

    /// Tells a call that had no body to run what became of its message.
    pub(super) fn skip(&mut self, verdict: Verdict) {
        if let Some(request) = self.request.take() {
            let _ = request.answer.send(Answer::Skip(verdict));
        }
    }

    /// Lets its calls run alone, unless a group has answered them.
    pub(super) async fn give_turn(&mut self) {
        self.request = None;
        // A timeout of the closure's that ran out meanwhile fires now, and counts as a missed turn.
        self.nudge().await;
        self.position.give_turn();
    }

    /// Ready once it can make no more calls, or has ended and must be made again.
    pub(super) fn poll_settled(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.poll_closure(cx).is_ready() {
            return Poll::Ready(());
        }
        if self.must_restart() {
            Poll::Pending
        } else {
            self.position.poll_released(cx)
        }
    }

    pub(super) fn send_away(&mut self) {
        self.request = None;
        self.position.send_away();
    }

    /// The item's result, once it is done.
    pub(super) fn output(&mut self) -> (usize, Option<Fut::Output>) {
        let output = self.future.as_mut().take_output();
        let earlier = self
            .earlier
            .take()
            .filter(|_| self.position.calls() == Calls::None);
        (self.index, earlier.or(output))
    }
}

impl<DB: Backend, Fut: Future> Future for Member<DB, Fut> {
    type Output = (usize, Option<Fut::Output>);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_closure(cx).map(|()| self.output())
    }
}

/// A slot can outlive its batch, in a task that the closure spawned.
impl<DB: Backend, Fut: Future> Drop for Member<DB, Fut> {
    fn drop(&mut self) {
        self.position.send_away();
    }
}
