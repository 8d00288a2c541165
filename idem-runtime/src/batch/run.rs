//! Taking items through their groups and their turns.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::group;
use super::member::Member;
use super::others::{Others, STALL};
use crate::store::{GroupSize, Message};
use crate::{Backend, Slot, Store};

/// A call that fails after this long may have been ended by its closure's timeout.
const MAYBE_TIMED_OUT: Duration = Duration::from_millis(200);
/// How far apart the closures of one line may have started theirs.
const TIMER_SPREAD: Duration = Duration::from_millis(50);

impl<DB: Backend> Store<DB> {
    /// Calls `call` for each item, in order, with groups of calls sharing one transaction. Returns
    /// what each call returned, once its group has committed.
    ///
    /// ```
    /// # use idem_runtime::{Backend, Store, Tx, idempotent};
    /// # struct Deposit { event_id: String }
    /// # #[idempotent(key = "event_id", strategy = "dedup_table")]
    /// # async fn credit<DB: Backend>(tx: &mut Tx<DB>, deposit: &Deposit) -> sqlx::Result<()> { Ok(()) }
    /// # async fn example<DB: Backend>(store: Store<DB>, deposits: Vec<Deposit>) {
    /// let results = store.batch(&deposits, |slot, deposit| credit(slot, deposit)).await;
    /// # }
    /// ```
    ///
    /// If anything in a group fails, the group rolls back, and each body that had run runs again
    /// inside the same call. So no call fails for another's fault, and `call` does not notice.
    ///
    /// A call joins a group if `call` passes the slot by value, before it awaits anything else, to
    /// a handler whose arguments are shared references or `Clone`. Other calls run alone in their
    /// turn, as do those that call out, use the bare connection or change a setting. The batch
    /// polls an item's future once ahead of its turn, so keep look-ups and effects in the body.
    ///
    /// # Panics
    ///
    /// A panic in a body that runs alone is passed on, as it would be without a batch.
    pub fn batch<T, F, Fut>(
        &self,
        items: impl IntoIterator<Item = T>,
        call: F,
    ) -> impl Future<Output = Vec<Fut::Output>>
    where
        T: Clone,
        F: Fn(Slot<DB>, T) -> Fut,
        Fut: Future,
    {
        // With an adapter's closure inside it, the compiler could not prove the future `Send`.
        let items = items.into_iter().collect::<Vec<T>>();
        async move {
            let others = Others::new(self.pool(), items.len());
            let batch = Batch {
                store: Arc::new(self.clone()),
                call,
                started: 0,
                doubtful_until: 0,
                line: VecDeque::with_capacity(items.len().min(GroupSize::LARGEST)),
                others,
                items,
            };
            batch.run().await
        }
    }
}

struct Batch<'a, DB: Backend, T, F, Fut: Future> {
    store: Arc<Store<DB>>,
    items: Vec<T>,
    call: F,
    started: usize,
    /// The items before this one were started before a call failed. One of them that made no call
    /// may have taken itself for a copy of that call's.
    doubtful_until: usize,
    /// The members whose calls have not returned, in order.
    line: VecDeque<Member<DB, Fut>>,
    others: Others<'a, DB, Fut>,
}

impl<DB: Backend, T: Clone, F: Fn(Slot<DB>, T) -> Fut, Fut: Future> Batch<'_, DB, T, F, Fut> {
    async fn run(mut self) -> Vec<Fut::Output> {
        loop {
            if self.line.is_empty() {
                self.line.extend(self.others.take_early());
            }
            if self.line.is_empty() {
                poll_fn(|cx| self.others.poll_leaving(cx)).await;
            }
            let size = self.gather().await;
            if size == 0 {
                return self.others.into_outputs();
            }
            let group = group::run(&mut self.line.make_contiguous()[..size]);
            for _ in 0..self.others.beside(group).await {
                self.take_turn().await;
            }
        }
    }

    /// Starts items as needed, and returns how many from the front of the line go together.
    async fn gather(&mut self) -> usize {
        let (mut size, mut room, mut leader) = (0, GroupSize::LARGEST, None);
        while size < room {
            if size == self.line.len() {
                if self.started == self.items.len() || !self.others.is_empty() {
                    break;
                }
                let (call, item) = (&self.call, self.items[self.started].clone());
                let member =
                    Member::start(&self.store, self.started, |slot| call(slot, item)).await;
                self.started += 1;
                if size > 0 && member.awaits_something_else() {
                    self.others.put_early(member);
                    break;
                }
                self.line.push_back(member);
            }
            let member = &self.line[size];
            if size == 0 || !member.has_handler_of(&self.line[size - 1]) {
                room = room.min(member.group_size());
            }
            let mut is_of_tenant = |own: &Arc<Message>| {
                own.has_tenant_of(leader.get_or_insert_with(|| Arc::clone(own)))
            };
            if size >= room || member.message().is_some_and(|own| !is_of_tenant(own)) {
                break;
            }
            size += 1;
        }
        size
    }

    /// Drives the first member until its calls have returned.
    async fn take_turn(&mut self) {
        let Some(mut member) = self.line.pop_front() else {
            return;
        };
        member.is_doubtful = member.index < self.doubtful_until;
        member.give_turn().await;
        if member.is_done() && member.was_served() {
            return self.others.leave(member);
        }
        let began = Instant::now();
        self.settle(&mut member).await;
        if member.must_restart() {
            // The earlier closures may be about to forget an item that failed.
            let _ = timeout(STALL, poll_fn(|cx| self.others.poll_leaving(cx))).await;
            let (call, item) = (&self.call, self.items[member.index].clone());
            member = member.restart(&self.store, |slot| call(slot, item)).await;
            self.settle(&mut member).await;
        }
        if member.has_failed_call() {
            self.doubtful_until = self.started;
            if began.elapsed() >= MAYBE_TIMED_OUT && !self.line.is_empty() {
                // The others' timeouts then count as missed turns, instead of cutting their calls short.
                self.others.beside(sleep(TIMER_SPREAD)).await;
            }
        }
        self.others.leave(member);
    }

    async fn settle(&mut self, member: &mut Member<DB, Fut>) {
        if member.is_done() {
            return;
        }
        let settled = self.others.beside(poll_fn(|cx| member.poll_settled(cx)));
        if timeout(STALL, settled).await.is_ok() {
            return;
        }
        // It may be waiting for something that a later closure holds, and lets go of when its call ends.
        self.line.iter_mut().for_each(Member::send_away);
        let settled = poll_fn(|cx| {
            for later in &mut self.line {
                let _ = later.poll_closure(cx);
            }
            member.poll_settled(cx)
        });
        self.others.beside(settled).await;
    }
}
