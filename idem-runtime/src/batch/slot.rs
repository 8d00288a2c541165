//! Where a handler's call meets the batch that runs it.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use futures_channel::oneshot;
use tokio::sync::Semaphore;

use crate::call::Identity;
use crate::flow::{Request, Turn};
use crate::{Backend, Error, ErrorKind, Store};

/// One message's place in a batch, a consumer or the test kit. Pass it to a handler in place of
/// `&store`. To call several handlers, pass `&slot` to each: they then run alone, in order.
pub struct Slot<DB: Backend> {
    pub(crate) store: Store<DB>,
    seat: Option<Arc<Seat<DB>>>,
}

/// What a slot shares with its batch.
pub(super) struct Seat<DB: Backend> {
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
            seat: None,
        }
    }
}

impl<DB: Backend> Slot<DB> {
    pub(super) fn seated(store: &Store<DB>) -> (Self, Arc<Seat<DB>>) {
        let admission = Mutex::new(Admission::Open(thread::current().id()));
        let seat = Arc::new(Seat {
            admission,
            turn: Semaphore::new(0),
        });
        (
            Self {
                store: store.clone(),
                seat: Some(Arc::clone(&seat)),
            },
            seat,
        )
    }

    /// Waits for a turn in a group, or with `None` for the turn to run alone.
    pub(crate) async fn wait_for_turn(
        &self,
        groupable: Option<&Arc<Identity>>,
    ) -> Result<Option<Turn<DB>>, Error> {
        let Some(seat) = &self.seat else {
            return Ok(None);
        };
        let withdrawn = || {
            Error::new(
                ErrorKind::TransactionLost,
                "the batch withdrew this call before its turn",
            )
        };
        match seat.request(groupable) {
            Some(answer) => answer.await.map_err(|_| withdrawn()),
            None => seat
                .turn
                .acquire()
                .await
                .map(|_| None)
                .map_err(|_| withdrawn()),
        }
    }
}

impl<DB: Backend> Seat<DB> {
    fn admission(&self) -> MutexGuard<'_, Admission<DB>> {
        self.admission
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn request(
        &self,
        groupable: Option<&Arc<Identity>>,
    ) -> Option<oneshot::Receiver<Option<Turn<DB>>>> {
        let mut admission = self.admission();
        let open = matches!(*admission, Admission::Open(batch) if batch == thread::current().id());
        *admission = Admission::Closed;
        let message = Arc::clone(groupable.filter(|_| open)?);
        let (answer, answered) = oneshot::channel();
        *admission = Admission::Requested(Request { message, answer });
        Some(answered)
    }

    pub(super) fn close_admission(&self) -> Option<Request<DB>> {
        match std::mem::replace(&mut *self.admission(), Admission::Closed) {
            Admission::Requested(request) => Some(request),
            Admission::Open(_) | Admission::Closed => None,
        }
    }

    pub(super) fn let_run_alone(&self) {
        self.turn.add_permits(Semaphore::MAX_PERMITS);
    }

    /// Refuses the calls of a slot that outlived its closure, unless their turn has come.
    pub(super) fn withdraw(&self) {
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
