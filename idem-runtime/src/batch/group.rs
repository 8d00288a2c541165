//! One transaction, lent to the body of each member in turn.

use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;
use tokio::time::{Instant, timeout};

use super::member::Member;
use crate::db::{GROUP_LOCK_WAIT, Kind};
use crate::flow::{Handback, Verdict, Work, guard};
use crate::store::Message;
use crate::{Backend, Error, ErrorKind, Result, Store};

/// How long a group's guard waits before its calls go on alone, each with a wait of its own.
const GUARD_WAIT: Duration = Duration::from_secs(1);
/// When a group whose bodies turned out slow gives up instead of holding its locks longer.
const OVERDUE: Duration = Duration::from_millis(500);

/// Runs members as a group, and returns how many of them, from the first, can now be finished.
/// If the group failed, the bodies of the others did not run, and they can join another.
pub(super) async fn run<DB: Backend, T: Clone, Fut: Future>(
    store: &Store<DB>,
    members: &mut [Member<DB, T, Fut>],
) -> usize {
    let calls = members
        .iter()
        .enumerate()
        .filter_map(|(place, member)| Some((place, Arc::clone(member.message()?))));
    let (places, messages): (Vec<usize>, Vec<Arc<Message>>) = calls.unzip();
    if messages.len() < 2 {
        return members.len();
    }

    let mut group = Group {
        members,
        places,
        messages: messages.into(),
        waiting: Vec::new(),
        locked_at: Instant::now(),
    };
    let ending = group.transact(store).await;
    group.learn_from(&ending);
    match ending {
        Ok(verdicts) => group.announce(verdicts),
        Err(failure) => group.disband(&failure),
    }
}

struct Group<'a, DB: Backend, T, Fut: Future> {
    members: &'a mut [Member<DB, T, Fut>],
    /// Which members make a call, and their messages.
    places: Vec<usize>,
    messages: Arc<[Arc<Message>]>,
    /// The members whose bodies succeeded, each waiting to hear of the commit.
    waiting: Vec<(usize, oneshot::Sender<Result<()>>)>,
    locked_at: Instant,
}

/// Where a group failed. Why is of little interest: a call with a fault of its own meets it again.
enum Failure {
    Guard,
    Body { place: usize, was_slow: bool },
    Commit(Error),
}

impl<DB: Backend, T: Clone, Fut: Future> Group<'_, DB, T, Fut> {
    async fn transact(&mut self, store: &Store<DB>) -> Result<Vec<Verdict>, Failure> {
        let begun = guard::begin(store, &self.messages, store.guard_wait.min(GUARD_WAIT)).await;
        let (mut work, verdicts) = begun.map_err(|_| Failure::Guard)?;
        self.locked_at = Instant::now();
        if !verdicts.iter().any(Verdict::runs) {
            work.transaction
                .stand_by_verdict()
                .await
                .map_err(|_| Failure::Guard)?;
            return Ok(verdicts);
        }
        for (index, verdict) in verdicts.iter().enumerate() {
            if verdict.runs() {
                work = self.run_body(self.places[index], work).await?;
            }
        }
        work.commit().await.map_err(Failure::Commit)?;
        Ok(verdicts)
    }

    async fn run_body(&mut self, place: usize, work: Work<DB>) -> Result<Work<DB>, Failure> {
        let (member, started) = (&mut self.members[place], Instant::now());
        let time_left = OVERDUE.saturating_sub(started - self.locked_at);
        let handback = timeout(time_left, member.lend(work, Arc::clone(&self.messages))).await;
        let was_slow = started.elapsed() >= GROUP_LOCK_WAIT;
        match handback {
            Ok(Some(Handback::Done {
                work,
                in_doubt,
                committed,
            })) => {
                self.waiting.push((place, committed));
                // Under a savepoint, it may have caught a lock timeout that it would not meet alone.
                if !(was_slow && in_doubt && DB::KIND == Kind::Postgres) {
                    return Ok(work);
                }
            }
            Ok(Some(Handback::Failed)) | Err(_) => member.stop(),
            // The closure gave up on its call and has moved on, so it must not be started again.
            Ok(None) => {}
        }
        Err(Failure::Body { place, was_slow })
    }

    fn learn_from(&self, ending: &Result<Vec<Verdict>, Failure>) {
        let (size, held_for) = (self.members.len(), self.locked_at.elapsed());
        let mut handlers: Vec<_> = self.messages.iter().map(|message| &message.state).collect();
        handlers.sort_unstable_by_key(|state| Arc::as_ptr(state));
        handlers.dedup_by_key(|state| Arc::as_ptr(state));
        for handler in handlers {
            match ending {
                Ok(_) => handler.group_size.committed(size, held_for),
                Err(Failure::Body { was_slow: true, .. }) => {
                    handler.group_size.stalled(size, held_for);
                }
                Err(_) => handler.group_size.failed(size, held_for),
            }
        }
    }

    fn announce(self, verdicts: Vec<Verdict>) -> usize {
        for (_, committed) in self.waiting {
            let _ = committed.send(Ok(()));
        }
        for (place, verdict) in self.places.into_iter().zip(verdicts) {
            if !verdict.runs() {
                self.members[place].skip(verdict);
            }
        }
        self.members.len()
    }

    fn disband(self, failure: &Failure) -> usize {
        for (place, committed) in self.waiting {
            match failure {
                // It may have committed. Made again, the call would be a duplicate of itself.
                Failure::Commit(error) if error.kind() == ErrorKind::Unavailable => {
                    drop(committed.send(Err(error.clone())));
                }
                _ if committed.is_canceled() => {}
                _ => self.members[place].stop(),
            }
        }
        let reached = match failure {
            Failure::Body { place, .. } => place + 1,
            Failure::Guard | Failure::Commit(_) => self.members.len(),
        };
        // Left waiting, the other closures would keep their locks and run down their timeouts.
        self.members.iter_mut().for_each(Member::withdraw_request);
        reached
    }
}
