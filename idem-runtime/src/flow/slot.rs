//! Where a handler's call meets the batch that runs it.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::thread::{self, ThreadId};

use futures_channel::oneshot;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Answer, Request};
use crate::store::Message;
use crate::{Backend, Error, ErrorKind, Result, Store};

/// One message's place in a batch, a consumer or the test kit. Pass it to a handler in place of
/// `&store`. To call several handlers, pass `&slot` to each: they then run alone, in order.
pub struct Slot<DB: Backend> {
    /// Shared by the slots of one batch.
    pub(crate) store: Arc<Store<DB>>,
    position: Option<Arc<Position<DB>>>,
    pub(super) request: Option<Box<str>>,
}

impl<DB: Backend> Store<DB> {
    /// A slot whose calls run alone, for code that takes a slot outside a batch.
    #[must_use]
    pub fn slot(&self) -> Slot<DB> {
        Slot {
            store: Arc::new(self.clone()),
            position: None,
            request: None,
        }
    }
}

impl<DB: Backend> Slot<DB> {
    /// Puts this message in a [scope](Store::scoped) within the store's, such as its tenant's.
    ///
    /// A group holds one scope. Its connection leaves the pool inside the first of its calls, so a
    /// hook of the pool sees that call's task-local values.
    #[must_use]
    pub fn scoped(mut self, name: impl AsRef<str>) -> Self {
        self.store = Arc::new(self.store.scoped(name));
        self
    }

    /// Adds to the store's [set-up](Store::with_set_up) for this message alone.
    #[must_use]
    pub fn with_set_up(
        mut self,
        statement: &'static str,
        values: &[&(dyn Display + Sync)],
    ) -> Self {
        self.store = Arc::new(self.store.with_set_up(statement, values));
        self
    }

    /// Has calls on this slot verify `request`, as if their `verify` listed it: the same key with
    /// another is a [`KeyConflict`](ErrorKind::KeyConflict), and never gets the first one's reply.
    ///
    /// It is for code that serves other people's handlers, and knows more of a message than they do.
    #[must_use]
    pub fn verifying(mut self, request: impl Into<Box<str>>) -> Self {
        self.request = Some(request.into());
        self
    }

    /// To be called on the thread that is about to poll the item's future for the first time.
    pub(crate) fn in_batch(store: &Arc<Store<DB>>) -> (Self, Arc<Position<DB>>) {
        let position = Arc::new(Position {
            state: Mutex::new(State {
                first_poll: Some(thread::current().id()),
                request: None,
                calls: Calls::None,
                unsettled: 0,
                is_released: false,
            }),
            turn: Semaphore::new(0),
            batch: AtomicWaker::new(),
        });
        let slot = Self {
            store: Arc::clone(store),
            position: Some(Arc::clone(&position)),
            request: None,
        };
        (slot, position)
    }

    pub(super) fn note_success(&self) {
        if let Some(position) = &self.position {
            position.state.lock().unsettled -= 1;
        }
    }

    /// Puts a call in line. It can join a group only if the closure has awaited nothing and has
    /// not spawned it, since it would otherwise come too late, or out of order.
    pub(super) fn line_up(
        &self,
        groupable: Option<&Arc<Message>>,
    ) -> Option<(Ticket<DB>, Answered<DB>)> {
        let position = self.position.as_ref()?;
        let mut state = position.state.lock();
        let is_in_time =
            state.calls == Calls::None && state.first_poll == Some(thread::current().id());
        state.calls = state.calls.max(Calls::Made);
        state.unsettled += 1;
        let answered = groupable.filter(|_| is_in_time).map(|message| {
            let (answer, answered) = oneshot::channel();
            state.request = Some(Request {
                message: Arc::clone(message),
                answer,
            });
            answered
        });
        Some((Ticket(Some(Arc::clone(position))), answered))
    }
}

impl<DB: Backend> Drop for Slot<DB> {
    fn drop(&mut self) {
        if let Some(position) = &self.position {
            position.state.lock().is_released = true;
            position.batch.wake();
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

/// Where a group's answer will come, if the call has asked for one.
pub(super) type Answered<DB> = Option<oneshot::Receiver<Answer<DB>>>;

/// What a slot shares with its batch.
pub(crate) struct Position<DB: Backend> {
    state: Mutex<State<DB>>,
    /// Gets permits once the calls before this one have returned, or is closed to send it away.
    turn: Semaphore,
    batch: AtomicWaker,
}

struct State<DB: Backend> {
    first_poll: Option<ThreadId>,
    request: Option<Request<DB>>,
    calls: Calls,
    /// How many of them have not returned `Ok`.
    unsettled: u32,
    is_released: bool,
}

/// How far the calls on one slot came.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Calls {
    None,
    Made,
    /// One ended while others kept it waiting, which would not have happened to a single call.
    MissedTurn,
    Served,
}

impl<DB: Backend> Position<DB> {
    pub(crate) fn end_first_poll(&self) -> Option<Request<DB>> {
        let mut state = self.state.lock();
        state.first_poll = None;
        state
            .request
            .take()
            .filter(|request| !request.answer.is_canceled())
    }

    pub(crate) fn calls(&self) -> Calls {
        self.state.lock().calls
    }

    pub(crate) fn has_failed_call(&self) -> bool {
        self.state.lock().unsettled > 0
    }

    /// Ready once the slot is gone, and so can make no more calls.
    pub(crate) fn poll_released(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.batch.register(cx.waker());
        if self.state.lock().is_released {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    pub(crate) fn give_turn(&self) {
        self.turn.add_permits(Semaphore::MAX_PERMITS);
    }

    /// Fails the slot's calls, unless their turn has come.
    pub(crate) fn send_away(&self) {
        if self.turn.available_permits() == 0 {
            self.turn.close();
        }
    }
}

/// A call's place in line, until it has been served.
pub(super) struct Ticket<DB: Backend>(Option<Arc<Position<DB>>>);

impl<DB: Backend> Ticket<DB> {
    pub(super) async fn wait_for_turn(self) -> Result<()> {
        if let Some(position) = &self.0
            && position.turn.acquire().await.is_err()
        {
            let message = "the batch could not give this call its turn";
            return Err(Error::new(ErrorKind::Busy, message));
        }
        self.served();
        Ok(())
    }

    pub(super) fn served(mut self) {
        if let Some(position) = self.0.take() {
            position.state.lock().calls = Calls::Served;
        }
    }
}

impl<DB: Backend> Drop for Ticket<DB> {
    fn drop(&mut self) {
        if let Some(position) = &self.0 {
            let mut state = position.state.lock();
            if state.first_poll.is_none() {
                state.calls = state.calls.max(Calls::MissedTurn);
            }
        }
    }
}
