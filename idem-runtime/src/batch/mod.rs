//! Many calls in few transactions, with the outcomes that they would have had one by one.

mod group;
mod group_size;
mod member;
mod slot;

use std::collections::VecDeque;
use std::pin::pin;

use futures_util::future::{self, Either};

pub(crate) use self::group_size::GroupSize;
use self::member::Member;
pub use self::slot::Slot;
use crate::{Backend, Store};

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
    /// If anything in a group fails, the group rolls back and `call` is called again, alone, for
    /// each item whose body had run. So a body runs at most twice, and no call fails for another's
    /// fault. Bodies in a group share `now()`, `SET LOCAL` and deferred constraints.
    ///
    /// A call joins a group if `call` passes the slot by value, before it awaits anything else, to
    /// a handler that makes no outbound calls. Other calls run alone in their turn.
    ///
    /// # Panics
    ///
    /// A panic in a body that runs alone is passed on, as it would be without a batch.
    pub async fn batch<T, F, Fut>(
        &self,
        items: impl IntoIterator<Item = T>,
        call: F,
    ) -> Vec<Fut::Output>
    where
        T: Clone,
        F: Fn(Slot<DB>, T) -> Fut,
        Fut: Future,
    {
        let mut items = items.into_iter().fuse();
        let mut outputs = Vec::with_capacity(items.size_hint().0);
        loop {
            let mut members = VecDeque::new();
            let mut room = GroupSize::LARGEST;
            let mut loner = None;
            while loner.is_none() && members.len() < room {
                let Some(item) = items.next() else { break };
                let member = Member::start(self, item, &call).await;
                room = room.min(member.group_size());
                if member.is_loner() {
                    loner = Some(member);
                } else {
                    members.push_back(member);
                }
            }
            if members.is_empty() && loner.is_none() {
                return outputs;
            }

            let earlier = self.settle(members, &call, &mut outputs);
            let Some(mut loner) = loner else {
                earlier.await;
                continue;
            };
            // What the loner is awaiting may hold a connection that the others need.
            if let Either::Right(((), earlier)) =
                future::select(pin!(earlier), loner.progress()).await
            {
                earlier.await;
            }
            outputs.push(loner.finish(self, &call).await);
        }
    }

    /// Brings every member to its end, in order.
    async fn settle<T, F, Fut>(
        &self,
        mut members: VecDeque<Member<DB, T, Fut>>,
        call: &F,
        outputs: &mut Vec<Fut::Output>,
    ) where
        T: Clone,
        F: Fn(Slot<DB>, T) -> Fut,
        Fut: Future,
    {
        while !members.is_empty() {
            let size = members
                .iter()
                .map(Member::group_size)
                .fold(members.len(), usize::min);
            let reached = group::run(self, &mut members.make_contiguous()[..size]).await;
            for member in members.drain(..reached) {
                outputs.push(member.finish(self, call).await);
            }
        }
    }
}
