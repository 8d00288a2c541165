//! Which held message may run next.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};

use bytes::Bytes;
use tokio::time::Instant;

/// Jobs that wait for a worker, for an earlier job with their key, or for the end of a backoff.
///
/// A key is taken from the time that its job is pushed until [`release`](Self::release), so a job
/// that backs off still holds back those behind it.
pub(super) struct Schedule<J> {
    ready: VecDeque<J>,
    /// Every key that is taken, with the jobs that wait for it.
    behind: HashMap<Bytes, VecDeque<J>>,
    asleep: BTreeMap<Instant, Vec<J>>,
}

impl<J> Schedule<J> {
    pub fn new() -> Self {
        Self {
            ready: VecDeque::new(),
            behind: HashMap::new(),
            asleep: BTreeMap::new(),
        }
    }

    pub fn push(&mut self, key: Option<Bytes>, job: J) {
        match key.map(|key| self.behind.entry(key)) {
            Some(Entry::Occupied(taken)) => return taken.into_mut().push_back(job),
            Some(Entry::Vacant(free)) => drop(free.insert(VecDeque::new())),
            None => {}
        }
        self.ready.push_back(job);
    }

    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    /// Takes the next job that may run, if `wanted` accepts it.
    pub fn pop_if(&mut self, wanted: impl FnOnce(&J) -> bool) -> Option<J> {
        self.ready.pop_front_if(|job| wanted(job))
    }

    /// Returns a popped job, to be ready again at `time`. It keeps its key.
    pub fn defer(&mut self, job: J, time: Instant) {
        self.asleep.entry(time).or_default().push(job);
    }

    /// Passes the key of a finished job to the next one that waits for it.
    pub fn release(&mut self, key: &Bytes) {
        match self.behind.get_mut(key).and_then(VecDeque::pop_front) {
            Some(next) => self.ready.push_back(next),
            None => drop(self.behind.remove(key)),
        }
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.asleep.keys().next().copied()
    }

    pub fn wake(&mut self, now: Instant) {
        while let Some(due) = self.asleep.first_entry().filter(|due| *due.key() <= now) {
            self.ready.extend(due.remove());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn any_history_finishes_each_job_once_and_each_key_in_order() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let keys: Vec<_> = (0..60)
                .map(|_| random.bool().then(|| Bytes::from(vec![random.u8(..4)])))
                .collect();
            let mut schedule = Schedule::new();
            let mut unpushed = 0..keys.len();
            let (mut running, mut finished) = (Vec::new(), Vec::new());
            let mut now = Instant::now();

            for _ in 0..5000 {
                match random.u8(..4) {
                    0 => {
                        if let Some(job) = unpushed.next() {
                            schedule.push(keys[job].clone(), job);
                        }
                    }
                    1 => {
                        if let Some(job) = schedule.pop_if(|_| true) {
                            let same_key = |earlier: &usize| keys[*earlier] == keys[job];
                            let mut earlier = (0..job).filter(same_key);
                            let in_turn = earlier.all(|earlier| finished.contains(&earlier));
                            assert!(keys[job].is_none() || in_turn, "seed {seed}");
                            running.push(job);
                        }
                    }
                    2 if !running.is_empty() => {
                        let job = running.swap_remove(random.usize(..running.len()));
                        if random.bool() {
                            schedule.defer(job, now + Duration::from_secs(random.u64(..3)));
                        } else {
                            keys[job].iter().for_each(|key| schedule.release(key));
                            finished.push(job);
                        }
                    }
                    _ => {
                        now += Duration::from_secs(1);
                        schedule.wake(now);
                    }
                }
            }

            finished.sort_unstable();
            assert_eq!(finished, (0..keys.len()).collect::<Vec<_>>(), "seed {seed}");
            assert!(schedule.behind.is_empty(), "seed {seed}: a key leaked");
        }
    }
}
