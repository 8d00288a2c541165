//! One transaction, lent to the body of each member in turn.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_channel::oneshot;

use super::member::Member;
use crate::call::Identity;
use crate::flow::{Handback, Turn};
use crate::guard::{self, Verdict};
use crate::{Backend, Error, ErrorKind, Outcome, Store};

/// How long a group's guard waits before its calls go on alone, each with a wait of its own.
const GUARD_WAIT: Duration = Duration::from_secs(1);
/// How long a body waits for a lock. Groups lock rows in any order, so they deadlock where single
/// calls would not, and PostgreSQL takes a second to notice.
const LOCK_WAIT: Duration = Duration::from_millis(10);
/// When a group whose bodies turned out slow gives up instead of holding its locks longer.
const OVERDUE: Duration = Duration::from_millis(500);

/// Runs members as a group, and returns how many of them, from the first, can now be finished.
/// If the group failed, the others were not touched and can join another.
pub(super) async fn run<DB: Backend, T: Clone, Fut: Future>(
    store: &Store<DB>,
    members: &mut [Member<DB, T, Fut>],
) -> usize {
    let requests = members
        .iter()
        .enumerate()
        .filter_map(|(index, member)| Some((index, member.request.as_ref()?)));
    let (places, messages): (Vec<usize>, Vec<Arc<Identity>>) = requests
        .map(|(index, request)| (index, Arc::clone(&request.message)))
        .unzip();
    if messages.len() < 2 {
        return members.len();
    }

    let mut group = Group {
        members,
        waiting: Vec::new(),
        lent_to: None,
        holding_since: Instant::now(),
        waited_for_lock: false,
    };
    let verdicts = group
        .transact(store, &places, messages.as_slice().into())
        .await;
    let held_for = group.holding_since.elapsed();

    let mut handlers: Vec<_> = messages.iter().map(|message| &message.registered).collect();
    handlers.sort_unstable_by_key(|handler| handler.id);
    handlers.dedup_by_key(|handler| handler.id);
    for handler in handlers {
        match verdicts {
            Some(_) => handler.group_size.committed(group.members.len(), held_for),
            None => handler
                .group_size
                .failed(group.members.len(), held_for, group.waited_for_lock),
        }
    }
    match verdicts {
        Some(verdicts) => group.announce(places.into_iter().zip(verdicts)),
        None => group.disband(),
    }
}

struct Group<'a, DB: Backend, T, Fut: Future> {
    members: &'a mut [Member<DB, T, Fut>],
    /// The members whose bodies succeeded, each waiting to hear of the commit.
    waiting: Vec<(usize, oneshot::Sender<Result<(), Error>>)>,
    /// The last member that had the transaction.
    lent_to: Option<usize>,
    holding_since: Instant,
    waited_for_lock: bool,
}

impl<DB: Backend, T: Clone, Fut: Future> Group<'_, DB, T, Fut> {
    /// The verdicts, if they now hold. What went wrong otherwise is of no interest: a call that
    /// has a fault of its own meets it again alone.
    async fn transact(
        &mut self,
        store: &Store<DB>,
        places: &[usize],
        group: Arc<[Arc<Identity>]>,
    ) -> Option<Vec<Verdict>> {
        let messages: Vec<&Identity> = group.iter().map(AsRef::as_ref).collect();
        let (mut lease, verdicts) =
            guard::begin(store, &messages, store.guard_wait.min(GUARD_WAIT))
                .await
                .ok()?;
        self.holding_since = Instant::now();
        let admitted = places
            .iter()
            .zip(&verdicts)
            .filter(|(_, verdict)| matches!(verdict, Ok(Outcome::Applied(()))));
        let admitted: Vec<usize> = admitted.map(|(&place, _)| place).collect();
        if admitted.is_empty() {
            let _ = lease.rollback().await;
            return Some(verdicts);
        }

        let lock_timeout = DB::lock_timeout_sql(LOCK_WAIT);
        if let Some(sql) = &lock_timeout {
            lease.script(sql).await.ok()?;
        }
        for place in admitted {
            if self.holding_since.elapsed() > OVERDUE {
                lease.ends_between_statements();
                return None;
            }
            self.lent_to = Some(place);
            let started = Instant::now();
            let handback = self.members[place].lend(lease, Arc::clone(&group)).await;
            self.waited_for_lock = started.elapsed() >= LOCK_WAIT;
            let Handback::Done {
                lease: returned,
                lent_connection,
                committed,
            } = handback?
            else {
                self.members[place].roll_back();
                return None;
            };
            lease = returned;
            self.waiting.push((place, committed));
            // Under a savepoint, the body may have caught a timeout that it would not have met alone.
            if lock_timeout.is_some() && self.waited_for_lock && lent_connection {
                return None;
            }
        }
        self.lent_to = None;
        let Err(error) = lease.commit().await else {
            return Some(verdicts);
        };
        // It may have committed. Made again, these calls would be duplicates of themselves.
        if error.kind() == ErrorKind::Unavailable {
            for (_, committed) in self.waiting.drain(..) {
                let _ = committed.send(Err(error.clone()));
            }
        }
        None
    }

    fn announce(self, verdicts: impl Iterator<Item = (usize, Verdict)>) -> usize {
        for (_, committed) in self.waiting {
            let _ = committed.send(Ok(()));
        }
        for (place, verdict) in verdicts {
            if let Some(request) = self.members[place].request.take() {
                let _ = request.answer.send(Some(Turn::Skipped(verdict)));
            }
        }
        self.members.len()
    }

    fn disband(self) -> usize {
        for (place, committed) in self.waiting {
            // A closure that gave up on its call has moved on, and must not be started again.
            if !committed.is_canceled() {
                self.members[place].roll_back();
            }
        }
        self.lent_to.map_or(self.members.len(), |place| place + 1)
    }
}
