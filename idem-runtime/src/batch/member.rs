//! One item of a batch, with the future that the closure made of it.

use std::pin::Pin;
use std::sync::Arc;

use futures_channel::oneshot;
use futures_util::FutureExt;
use futures_util::future::{self, Either, MaybeDone};

use super::GroupSize;
use super::slot::{Seat, Slot};
use crate::call::Identity;
use crate::flow::{Handback, Request, Turn};
use crate::lease::Lease;
use crate::{Backend, Store};

pub(super) struct Member<DB: Backend, T, Fut: Future> {
    item: T,
    /// `Gone` once the call was rolled back and has to be made again.
    future: Pin<Box<MaybeDone<Fut>>>,
    seat: Arc<Seat<DB>>,
    /// Set while the call waits for its turn.
    pub(super) request: Option<Request<DB>>,
}

impl<DB: Backend, T: Clone, Fut: Future> Member<DB, T, Fut> {
    /// Polls the closure's future once, which brings it as far as its handler's guard.
    pub(super) async fn start(
        store: &Store<DB>,
        item: T,
        call: &impl Fn(Slot<DB>, T) -> Fut,
    ) -> Self {
        let (slot, seat) = Slot::seated(store);
        let mut future = Box::pin(future::maybe_done(call(slot, item.clone())));
        let _ = future::lazy(|cx| future.as_mut().poll(cx)).await;
        let request = seat
            .close_admission()
            .filter(|request| !request.answer.is_canceled());
        Self {
            item,
            future,
            seat,
            request,
        }
    }

    /// Whether the closure is under way but cannot join a group.
    pub(super) fn is_loner(&self) -> bool {
        self.request.is_none() && matches!(*self.future, MaybeDone::Future(_))
    }

    /// The largest group that this member's handler should be in now.
    pub(super) fn group_size(&self) -> usize {
        self.request.as_ref().map_or(GroupSize::LARGEST, |request| {
            request.message.registered.group_size.get()
        })
    }

    pub(super) fn progress(&mut self) -> impl Future<Output = ()> + Unpin {
        self.future.as_mut()
    }

    /// Runs the body in the group's transaction. `None` if the closure dropped the call meanwhile.
    pub(super) async fn lend(
        &mut self,
        lease: Lease<DB>,
        group: Arc<[Arc<Identity>]>,
    ) -> Option<Handback<DB>> {
        let (handback, handed_back) = oneshot::channel();
        self.request
            .take()?
            .answer
            .send(Some(Turn::Lent {
                lease,
                group,
                handback,
            }))
            .ok()?;
        match future::select(self.progress(), handed_back).await {
            Either::Left(((), handed_back)) => handed_back.now_or_never()?.ok(),
            Either::Right((handback, _)) => handback.ok(),
        }
    }

    /// Drops a call whose body ran in a group that did not commit.
    pub(super) fn roll_back(&mut self) {
        self.future.set(MaybeDone::Gone);
    }

    /// Drives the closure to its end, letting its call run alone if it has not run in a group.
    pub(super) async fn finish(
        mut self,
        store: &Store<DB>,
        call: &impl Fn(Slot<DB>, T) -> Fut,
    ) -> Fut::Output {
        self.seat.let_run_alone();
        if let Some(request) = self.request.take() {
            let _ = request.answer.send(None);
        }
        if !matches!(*self.future, MaybeDone::Gone) {
            self.progress().await;
        }
        if let Some(output) = self.future.as_mut().take_output() {
            return output;
        }
        call(store.slot(), self.item.clone()).await
    }
}

impl<DB: Backend, T, Fut: Future> Drop for Member<DB, T, Fut> {
    fn drop(&mut self) {
        // A call that the closure spawned must not wait for a batch that is gone.
        self.seat.let_run_alone();
    }
}
