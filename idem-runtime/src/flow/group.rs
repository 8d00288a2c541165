//! The calls that share a transaction, and what passes between each of them and their batch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_channel::oneshot;

use super::statement::{reaches_neighbours, reaching_names};
use super::{Verdict, Work, guard};
use crate::identity::Guard;
use crate::store::{Message, Names};
use crate::tables::catalog;
use crate::{Backend, Result, Store};

/// How long a group's guard waits before its calls go on alone, each with a wait of its own.
const GUARD_WAIT: Duration = Duration::from_secs(1);
/// How long the database's catalog is taken to stay as it was.
const CATALOG_LIFE: Duration = Duration::from_secs(10);

pub(crate) struct Group {
    messages: Vec<Arc<Message>>,
    unshareable: Names,
}

/// A group whose guards have run.
pub(crate) struct Begun<DB: Backend> {
    pub(crate) group: Arc<Group>,
    pub(crate) work: Work<DB>,
    pub(crate) verdicts: Vec<Verdict>,
}

impl Group {
    pub(crate) async fn begin<DB: Backend>(
        store: &Store<DB>,
        messages: Vec<Arc<Message>>,
    ) -> Result<Begun<DB>> {
        let (mut work, verdicts) =
            guard::begin(store, &messages, store.guard_wait.min(GUARD_WAIT)).await?;
        let known = store.unshareable.lock().clone();
        let unshareable = match known {
            Some((read_at, names)) if read_at.elapsed() < CATALOG_LIFE => names,
            _ => {
                let objects = catalog::objects(&mut work.transaction).await?;
                let names = Arc::new(reaching_names(objects, DB::KIND));
                *store.unshareable.lock() = Some((Instant::now(), Arc::clone(&names)));
                names
            }
        };
        let group = Arc::new(Self {
            messages,
            unshareable,
        });
        Ok(Begun {
            group,
            work,
            verdicts,
        })
    }

    /// Whether `message`'s row was taken for one of the group, ahead of that one's turn.
    pub(super) fn holds_row_of(&self, message: &Message) -> bool {
        self.messages
            .iter()
            .any(|other| other.guard.shares_row_with(&message.guard))
    }

    /// Whether a member's guard can be undone without changing another's verdict.
    pub(super) fn can_spare(&self, message: &Message) -> bool {
        let mut sharers = self
            .messages
            .iter()
            .filter(|other| other.guard.shares_row_with(&message.guard));
        !matches!(message.guard, Guard::Advance(_)) && sharers.nth(1).is_none()
    }

    pub(super) fn cannot_share<DB: Backend>(&self, sql: &str) -> bool {
        reaches_neighbours(sql, DB::KIND, &self.unshareable)
    }
}

/// A call's wish to join a group. If it is dropped unanswered, the call runs alone in its turn.
pub(crate) struct Request<DB: Backend> {
    pub(crate) message: Arc<Message>,
    pub(crate) answer: oneshot::Sender<Answer<DB>>,
}

pub(crate) enum Answer<DB: Backend> {
    /// Begin the group's transaction, then wait for the `next` answer.
    Begin {
        messages: Vec<Arc<Message>>,
        begun: oneshot::Sender<Result<Begun<DB>>>,
        next: oneshot::Receiver<Answer<DB>>,
    },
    /// Run the body in the group's transaction.
    Run(Loan<DB>),
    /// The group is over, and this call had no body to run.
    Skip(Verdict),
}

pub(crate) struct Loan<DB: Backend> {
    pub(crate) work: Work<DB>,
    pub(crate) group: Arc<Group>,
    /// The call drops it if the body fails. The batch drops the other end to call the body off.
    pub(crate) handback: oneshot::Sender<Handback<DB>>,
}

/// The transaction, from a call whose body has ended and left it sound.
pub(crate) struct Handback<DB: Backend> {
    pub(crate) work: Work<DB>,
    pub(crate) in_doubt: bool,
    /// If it is dropped unanswered, the group rolled back, and the call runs again alone in its turn.
    pub(crate) fate: oneshot::Sender<Fate<DB>>,
}

pub(crate) enum Fate<DB: Backend> {
    Committed(Result<()>),
    /// The group rolled back for a later body's fault. Wait for another's answer.
    Regrouped(oneshot::Receiver<Answer<DB>>),
}
