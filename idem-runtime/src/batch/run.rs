//! Gathering items into groups.

use std::collections::VecDeque;

use super::group;
use super::member::Member;
use crate::store::GroupSize;
use crate::{Backend, Slot, Store};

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
    /// If anything in a group fails, the group rolls back and each item whose body had run runs
    /// again, alone. So a body runs at most twice, and no call fails for another's fault. Bodies in
    /// a group share `now()`, `SET LOCAL` and deferred constraints.
    ///
    /// A call joins a group if `call` passes the slot by value, before it awaits anything else, to
    /// a handler that makes no outbound calls. Other calls run alone in their turn. To find out
    /// which, the batch polls an item's future once ahead of its turn, and may drop it there and
    /// make it again. So keep look-ups and effects in the body, not in `call`.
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
        let mut items = items.into_iter().collect::<Vec<T>>().into_iter();
        async move {
            let mut outputs = Vec::with_capacity(items.len());
            let mut members = VecDeque::new();
            loop {
                let size = self.gather(&mut members, &mut items, &call).await;
                if size == 0 {
                    return outputs;
                }
                let reached = group::run(self, &mut members.make_contiguous()[..size]).await;
                for member in members.drain(..reached) {
                    outputs.push(member.finish(self, &call).await);
                }
            }
        }
    }

    /// Starts members from the front, adding items as needed, and returns how many go together.
    async fn gather<T: Clone, Fut: Future>(
        &self,
        members: &mut VecDeque<Member<DB, T, Fut>>,
        items: &mut impl Iterator<Item = T>,
        call: &impl Fn(Slot<DB>, T) -> Fut,
    ) -> usize {
        let (mut size, mut room) = (0, GroupSize::LARGEST);
        while size < room {
            if size == members.len() {
                members.extend(items.next().map(Member::new));
            }
            let Some(member) = members.get_mut(size) else {
                break;
            };
            member.start(self, call).await;
            room = room.min(member.group_size());
            if size >= room {
                member.stop();
                break;
            }
            size += 1;
        }
        size
    }
}
