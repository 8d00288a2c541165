//! The calls that share a transaction, and what passes between each of them and their batch.

use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;

use super::objects::objects;
use super::statement::reaches_neighbours;
use super::{Verdict, Work, guard};
use crate::db::sends_statements_on_acquire;
use crate::identity::Guard;
use crate::store::{Message, Objects};
use crate::{Backend, Error, ErrorKind, Result, Store};

/// How long a group's guard waits before its calls go on alone, each with a wait of its own.
const GUARD_WAIT: Duration = Duration::from_secs(1);
/// How long a pool is taken to have a hook, or none. One may act for some callers only.
const HOOK_LIFE: Duration = Duration::from_mins(1);

pub(crate) struct Group {
    messages: Vec<Arc<Message>>,
    objects: Arc<Objects>,
}

/// A group whose guards have run.
pub(crate) struct Begun<DB: Backend> {
    pub(crate) group: Arc<Group>,
    pub(crate) work: Box<Work<DB>>,
    pub(crate) verdicts: Vec<Verdict>,
}

impl Group {
    /// To be called inside the first of its calls, where a hook of the pool finds that call's context.
    pub(super) async fn begin<DB: Backend>(
        store: &Store<DB>,
        messages: Vec<Arc<Message>>,
    ) -> Result<Begun<DB>> {
        // A scope, or reuse, says that calls may have one connection whatever the hook reads.
        let needs_own_hook = messages[0].scope.names().is_empty() && !store.reuses_connections;
        let has_hook = async { Ok(Box::pin(sends_statements_on_acquire(&store.db)).await) };
        if needs_own_hook && store.learned.has_hook.get(HOOK_LIFE, has_hook).await? {
            let why = "the pool has a `before_acquire` hook, which may depend on the item";
            tracing::debug!(
                handler = messages[0].handler.name,
                why,
                "runs alone in batches"
            );
            for message in &messages {
                message.state.group_size.cannot_share();
            }
            return Err(Error::new(ErrorKind::Busy, why));
        }
        let (mut work, verdicts) =
            guard::begin(store, &messages, store.guard_wait.min(GUARD_WAIT)).await?;
        let objects = objects(store, &mut work.transaction).await?;
        let group = Arc::new(Self { messages, objects });
        Ok(Begun {
            group,
            work: Box::new(work),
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
        reaches_neighbours(sql, DB::KIND, &self.objects.unshareable)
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
    pub(crate) work: Box<Work<DB>>,
    pub(crate) group: Arc<Group>,
    /// The call drops it if the body fails. The batch drops the other end to call the body off.
    pub(crate) handback: oneshot::Sender<Handback<DB>>,
}

/// The transaction, from a call whose body has ended and left it sound.
pub(crate) struct Handback<DB: Backend> {
    pub(crate) work: Box<Work<DB>>,
    pub(crate) in_doubt: bool,
    /// If it is dropped unanswered, the group rolled back, and the call runs again alone in its turn.
    pub(crate) fate: oneshot::Sender<Fate<DB>>,
}

pub(crate) enum Fate<DB: Backend> {
    Committed(Result<()>),
    /// The group rolled back for a later body's fault. Wait for another's answer.
    Regrouped(oneshot::Receiver<Answer<DB>>),
}
