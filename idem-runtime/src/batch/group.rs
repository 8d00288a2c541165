//! One transaction, lent to the body of each member in turn.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::poll_immediate;
use tokio::time::{Instant, timeout_at};

use super::member::Member;
use crate::db::{GROUP_LOCK_WAIT, Kind};
use crate::flow::{Begun, Fate, Group, Verdict, Work};
use crate::store::Message;
use crate::{Backend, Error, ErrorKind, Result};

/// When a group whose bodies turned out slow gives up instead of holding its locks longer.
const OVERDUE: Duration = Duration::from_millis(500);

/// Runs members as a group, and returns how many of them, from the first, are to have their turn.
/// The others can join another group.
pub(super) async fn run<DB: Backend, Fut: Future>(members: &mut [Member<DB, Fut>]) -> usize {
    let calls = members
        .iter()
        .enumerate()
        .filter_map(|(place, member)| Some((place, Arc::clone(member.message()?))));
    let (places, messages): (Vec<usize>, Vec<Arc<Message>>) = calls.unzip();
    if messages.len() < 2 {
        return members.len();
    }

    let mut round = Round {
        waiting: Vec::with_capacity(places.len()),
        members,
        places,
        messages,
        locked_at: Instant::now(),
    };
    let state = Arc::clone(&round.messages[0].state);
    let lane = state.group_size.lane().await;
    let ending = round.transact().await;
    round.learn_from(&ending, lane.is_some());
    round.announce(ending)
}

struct Round<'a, DB: Backend, Fut: Future> {
    members: &'a mut [Member<DB, Fut>],
    /// Which members make a call, and their messages.
    places: Vec<usize>,
    messages: Vec<Arc<Message>>,
    /// The calls whose bodies have run, by their index in those, each waiting to hear of the commit.
    waiting: Vec<(usize, oneshot::Sender<Fate<DB>>)>,
    locked_at: Instant,
}

/// Where a group failed. Why is of little interest: a call with a fault of its own meets it again.
enum Failure {
    Guard,
    Body {
        was_slow: bool,
    },
    /// The flush of what several bodies staged.
    Rows(Error),
    Commit(Error),
}

impl<DB: Backend, Fut: Future> Round<'_, DB, Fut> {
    async fn transact(&mut self) -> Result<Vec<Verdict>, Failure> {
        let leader = &mut self.members[self.places[0]];
        let begun = leader
            .lead(self.messages.clone())
            .await
            .and_then(Result::ok);
        let Begun {
            group,
            mut work,
            verdicts,
        } = begun.ok_or(Failure::Guard)?;
        self.locked_at = Instant::now();
        if !verdicts.iter().any(Verdict::runs) {
            let stood = work.transaction.stand_by_verdict().await;
            return stood.map(|()| verdicts).map_err(|_| Failure::Guard);
        }
        for (index, verdict) in verdicts.iter().enumerate() {
            if verdict.runs() {
                work = self.run_body(index, work, &group).await?;
                if work.is_full() {
                    work.flush_all().await.map_err(Failure::Rows)?;
                }
            }
        }
        work.flush_all().await.map_err(Failure::Rows)?;
        work.commit().await.map_err(Failure::Commit)?;
        Ok(verdicts)
    }

    async fn run_body(
        &mut self,
        index: usize,
        work: Box<Work<DB>>,
        group: &Arc<Group>,
    ) -> Result<Box<Work<DB>>, Failure> {
        let member = &mut self.members[self.places[index]];
        let (handback, was_slow) = {
            let mut lent = pin!(member.lend(work, Arc::clone(group)));
            // A body that only stages needs no timer.
            if let Some(handback) = poll_immediate(&mut lent).await {
                (Ok(handback), false)
            } else {
                let started = Instant::now();
                let handback = timeout_at(self.locked_at + OVERDUE, lent).await;
                (handback, started.elapsed() >= GROUP_LOCK_WAIT)
            }
        };
        let Ok(Some(handback)) = handback else {
            // A body that is overdue lets go of the transaction when it is next polled.
            member.nudge().await;
            return Err(Failure::Body { was_slow });
        };
        // Under a savepoint, it may have caught a lock timeout that it would not meet alone. More
        // often the machine was busy, so this is no reason for groups to go one at a time.
        if was_slow && handback.in_doubt && DB::KIND == Kind::Postgres {
            drop(handback);
            member.nudge().await;
            return Err(Failure::Body { was_slow: false });
        }
        self.waiting.push((index, handback.fate));
        Ok(handback.work)
    }

    fn learn_from(&self, ending: &Result<Vec<Verdict>, Failure>, had_lane: bool) {
        let (size, held_for) = (self.members.len(), self.locked_at.elapsed());
        let mut handlers: Vec<_> = self.messages.iter().map(|message| &message.state).collect();
        handlers.sort_unstable_by_key(|state| Arc::as_ptr(state));
        handlers.dedup_by_key(|state| Arc::as_ptr(state));
        for handler in handlers {
            match ending {
                Ok(_) => handler.group_size.committed(size, held_for),
                // A body that is slow by itself gains nothing from a lane.
                Err(Failure::Body { was_slow: true }) if held_for < OVERDUE => {
                    handler.group_size.stalled(size, held_for, had_lane);
                }
                Err(Failure::Body { was_slow: true }) => {
                    handler.group_size.failed(size / 3, held_for);
                }
                Err(Failure::Rows(error)) if error.kind() == ErrorKind::Busy => {
                    handler.group_size.stalled(size, held_for, had_lane);
                }
                Err(_) => handler.group_size.failed(size, held_for),
            }
        }
    }

    /// Calls that get no answer run alone.
    fn announce(self, ending: Result<Vec<Verdict>, Failure>) -> usize {
        let committed = match ending {
            Ok(verdicts) => {
                for (place, verdict) in self.places.into_iter().zip(verdicts) {
                    self.members[place].skip(verdict);
                }
                Ok(())
            }
            // It may have committed. Run again, a call would be a duplicate of itself.
            Err(Failure::Commit(error)) if error.kind() == ErrorKind::Unavailable => Err(error),
            // The body that failed now has no request, so the next group ends before it.
            Err(Failure::Body { .. }) => {
                for (index, fate) in self.waiting {
                    self.members[self.places[index]]
                        .regroup(Arc::clone(&self.messages[index]), fate);
                }
                return 0;
            }
            Err(Failure::Guard | Failure::Rows(_) | Failure::Commit(_)) => {
                return self.members.len();
            }
        };
        for (_, fate) in self.waiting {
            let _ = fate.send(Fate::Committed(committed.clone()));
        }
        self.members.len()
    }
}
