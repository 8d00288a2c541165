//! Where a handler's call meets the batch that runs it.

use std::fmt;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use futures_channel::oneshot;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Verdict, Work};
use crate::store::Message;
use crate::{Backend, Error, ErrorKind, Result, Store};

/// One message's place in a batch, a consumer or the test kit. Pass it to a handler in place of
/// `&store`. To call several handlers, pass `&slot` to each: they then run alone, in order.
pub struct Slot<DB: Backend> {
    pub(crate) store: Store<DB>,
    position: Option<Arc<Position<DB>>>,
}

/// A call's wish to join a group. It is answered with `None` if the call is to run alone.
pub(crate) struct Request<DB: Backend> {
    pub(crate) message: Arc<Message>,
    pub(crate) answer: oneshot::Sender<Option<Answer<DB>>>,
}

pub(crate) enum Answer<DB: Backend> {
    /// Run the body in the group's transaction, then hand it back.
    Run {
        work: Work<DB>,
        group: Arc<[Arc<Message>]>,
        handback: oneshot::Sender<Handback<DB>>,
    },
    /// The group is over, and this call had no body to run.
    Skip(Verdict),
}

pub(crate) enum Handback<DB: Backend> {
    /// The body succeeded, and the call waits to hear that the group committed.
    Done {
        work: Work<DB>,
        in_doubt: bool,
        committed: oneshot::Sender<Result<()>>,
    },
    /// The call will never return. The batch drops it and starts it again, alone.
    Failed,
}

/// What a slot shares with its batch.
pub(crate) struct Position<DB: Backend> {
    admission: Mutex<Admission<DB>>,
    /// Gets a permit once the items before this one are settled, or is closed if the batch gives
    /// up this start of the closure.
    turn: Semaphore,
}

enum Admission<DB: Backend> {
    /// The batch is polling the closure for the first time, on this thread. Only a call made now
    /// can be repeated safely: the closure has awaited nothing, and has not spawned the call.
    Open(ThreadId),
    Requested(Request<DB>),
    Closed,
}

impl<DB: Backend> Store<DB> {
    /// A slot whose calls run alone, for code that takes a slot outside a batch.
    #[must_use]
    pub fn slot(&self) -> Slot<DB> {
        Slot {
            store: self.clone(),
            position: None,
        }
    }
}

impl<DB: Backend> Slot<DB> {
    pub(crate) fn in_batch(store: &Store<DB>) -> (Self, Arc<Position<DB>>) {
        let admission = Mutex::new(Admission::Open(thread::current().id()));
        let turn = Semaphore::new(0);
        let position = Arc::new(Position { admission, turn });
        let mut slot = store.slot();
        slot.position = Some(Arc::clone(&position));
        (slot, position)
    }

    /// Waits for a group's answer, or with `None` for the turn to run alone.
    pub(super) async fn wait_for_turn(
        &self,
        message: &Arc<Message>,
        is_last: bool,
    ) -> Result<Option<Answer<DB>>> {
        let Some(position) = &self.position else {
            return Ok(None);
        };
        let groupable = is_last && !message.calls_out() && !message.may_call_out();
        let answer = match position.request(groupable.then_some(message)) {
            Some(answer) => answer.await.ok(),
            None => position.turn.acquire().await.ok().map(|_| None),
        };
        let withdrawn = "the batch withdrew this call before its turn";
        answer.ok_or_else(|| Error::new(ErrorKind::TransactionLost, withdrawn))
    }
}

impl<DB: Backend> Position<DB> {
    fn request(
        &self,
        groupable: Option<&Arc<Message>>,
    ) -> Option<oneshot::Receiver<Option<Answer<DB>>>> {
        let mut admission = self.admission.lock();
        let open = matches!(*admission, Admission::Open(batch) if batch == thread::current().id());
        *admission = Admission::Closed;
        let message = Arc::clone(groupable.filter(|_| open)?);
        let (answer, answered) = oneshot::channel();
        *admission = Admission::Requested(Request { message, answer });
        Some(answered)
    }

    pub(crate) fn close_admission(&self) -> Option<Request<DB>> {
        match std::mem::replace(&mut *self.admission.lock(), Admission::Closed) {
            Admission::Requested(request) => Some(request),
            Admission::Open(_) | Admission::Closed => None,
        }
    }

    pub(crate) fn let_run_alone(&self) {
        self.turn.add_permits(Semaphore::MAX_PERMITS);
    }

    /// Refuses the calls of a slot that outlived its closure, unless their turn has come.
    pub(crate) fn withdraw(&self) {
        if self.turn.available_permits() == 0 {
            self.turn.close();
        }
    }
}

impl<DB: Backend> fmt::Debug for Slot<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slot")
            .field("store", &self.store)
            .finish_non_exhaustive()
    }
}
