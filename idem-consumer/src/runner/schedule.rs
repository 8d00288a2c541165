//! Which held message may run next.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};

use bytes::Bytes;
use tokio::time::Instant;

/// While both kinds are ready, one retry starts for this many first runs.
const FIRST_RUNS_A_RETRY: u32 = 32;

/// Jobs that wait for a worker, for an earlier job with their key, or for the end of a backoff.
///
/// A key is taken from the time that its job is pushed until [`release`](Self::release), so a job
/// that backs off still holds back those behind it.
pub(super) struct Schedule<J> {
    fresh: VecDeque<J>,
    retries: VecDeque<J>,
    asleep: BTreeMap<Instant, Vec<J>>,
    keys: HashMap<Bytes, Line<J>>,
    /// The jobs that are asleep, or behind one that was deferred.
    waiting: usize,
    since_retry: u32,
}

/// The jobs that wait for a key.
struct Line<J> {
    behind: VecDeque<J>,
    is_held_up: bool,
}

impl<J> Schedule<J> {
    pub fn new() -> Self {
        Self {
            fresh: VecDeque::new(),
            retries: VecDeque::new(),
            asleep: BTreeMap::new(),
            keys: HashMap::new(),
            waiting: 0,
            since_retry: 0,
        }
    }

    pub fn push(&mut self, key: Option<Bytes>, job: J) {
        match key.map(|key| self.keys.entry(key)) {
            Some(Entry::Occupied(mut taken)) => {
                self.waiting += usize::from(taken.get().is_held_up);
                return taken.get_mut().behind.push_back(job);
            }
            Some(Entry::Vacant(free)) => drop(free.insert(Line {
                behind: VecDeque::new(),
                is_held_up: false,
            })),
            None => {}
        }
        self.fresh.push_back(job);
    }

    /// How many jobs are ready for their first run.
    pub fn fresh(&self) -> usize {
        self.fresh.len()
    }

    pub fn ready(&self) -> usize {
        self.fresh.len() + self.retries.len()
    }

    /// How many jobs a failure holds up: those that were deferred, and those behind them.
    pub fn held_up(&self) -> usize {
        self.waiting + self.retries.len()
    }

    /// Takes the job whose turn it is to begin a task, if `wanted` accepts it.
    pub fn pop_if(&mut self, wanted: impl FnOnce(&J) -> bool) -> Option<J> {
        let is_retry = !self.retries.is_empty()
            && (self.fresh.is_empty() || self.since_retry >= FIRST_RUNS_A_RETRY);
        let queue = if is_retry {
            &mut self.retries
        } else {
            &mut self.fresh
        };
        let job = queue.pop_front_if(|job| wanted(job))?;
        self.since_retry = if is_retry {
            0
        } else {
            self.since_retry.saturating_add(1)
        };
        Some(job)
    }

    /// Takes the oldest job that is ready for its first run, if `wanted` accepts it.
    pub fn pop_fresh_if(&mut self, wanted: impl FnOnce(&J) -> bool) -> Option<J> {
        self.fresh.pop_front_if(|job| wanted(job))
    }

    /// Takes the job that is least like those that have failed, if `wanted` accepts it.
    pub fn pop_probe_if(
        &mut self,
        is_untried: impl Fn(&J) -> bool,
        wanted: impl Fn(&J) -> bool,
    ) -> Option<J> {
        if !self.fresh.is_empty() {
            return self.fresh.pop_back_if(|job| wanted(job));
        }
        self.retries.front().filter(|job| wanted(job))?;
        self.take_retry(|job| is_untried(job) && wanted(job))
            .or_else(|| self.retries.pop_front())
    }

    /// Takes the first ready retry that `wanted` accepts.
    pub fn take_retry(&mut self, wanted: impl Fn(&J) -> bool) -> Option<J> {
        self.retries.remove(self.retries.iter().position(wanted)?)
    }

    /// Returns a popped job, to be ready again at `time`. It keeps its key.
    pub fn defer(&mut self, key: Option<&Bytes>, job: J, time: Instant) {
        if let Some(line) = key.and_then(|key| self.keys.get_mut(key))
            && !std::mem::replace(&mut line.is_held_up, true)
        {
            self.waiting += line.behind.len();
        }
        self.waiting += 1;
        self.asleep.entry(time).or_default().push(job);
    }

    /// Passes the key of a finished job to the next one that waits for it.
    pub fn release(&mut self, key: &Bytes) {
        let Some(line) = self.keys.get_mut(key) else {
            return;
        };
        if std::mem::take(&mut line.is_held_up) {
            self.waiting -= line.behind.len();
        }
        match line.behind.pop_front() {
            Some(next) => self.fresh.push_back(next),
            None => drop(self.keys.remove(key)),
        }
    }

    /// Puts the ready retries that `chosen` picks ahead of all other jobs.
    pub fn make_fresh(&mut self, chosen: impl FnMut(&J) -> bool) {
        let (mut first, retries): (VecDeque<_>, _) = self.retries.drain(..).partition(chosen);
        first.append(&mut self.fresh);
        (self.fresh, self.retries) = (first, retries);
    }

    pub fn deferred(&mut self) -> impl Iterator<Item = &mut J> {
        self.asleep.values_mut().flatten().chain(&mut self.retries)
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.asleep.keys().next().copied()
    }

    pub fn wake(&mut self, now: Instant) {
        while let Some(due) = self.asleep.first_entry().filter(|due| *due.key() <= now) {
            self.waiting -= due.get().len();
            self.retries.extend(due.remove());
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
                        let next = if random.bool() {
                            schedule.pop_if(|_| true)
                        } else {
                            schedule.pop_probe_if(|job| job % 2 == 0, |_| true)
                        };
                        if let Some(job) = next {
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
                            schedule.defer(
                                keys[job].as_ref(),
                                job,
                                now + Duration::from_secs(random.u64(..3)),
                            );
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
            assert!(schedule.keys.is_empty(), "seed {seed}: a key leaked");
            assert_eq!(schedule.held_up(), 0, "seed {seed}");
        }
    }
}
