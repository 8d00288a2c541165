//! Drives a [`Board`] through random histories, with a broker, a store and a clock of make-believe.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use idem_runtime::dead_letters::Change;
use tokio::time::Instant;
use uuid::Uuid;

use super::board::Board;
use super::job::{Done, Ended, Job, Origin, Record, Task};
use crate::policy::{Cause, Failure};
use crate::settings::Settings;
use crate::{Message, Verdict};

const MESSAGES: usize = 300;
const MAX_PAUSE: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Applied,
    Parked,
}

struct World {
    random: fastrand::Rng,
    board: Board<usize>,
    now: Instant,
    keys: Vec<Option<Bytes>>,
    poison: Vec<bool>,
    /// While it lasts, every run fails.
    outage: Duration,
    /// It begins once this many messages have ended.
    outage_after: usize,
    outage_began: Option<Instant>,
    undelivered: VecDeque<usize>,
    unacked: usize,
    unacked_limit: Option<usize>,
    /// Each postponed message's number and attempts, whether it has failed, and when it is due.
    stored: HashMap<Uuid, (usize, u32, bool, Option<Instant>)>,
    running: Vec<Task<usize>>,
    fates: Vec<Option<Fate>>,
    runs_in_outage: usize,
    began: Instant,
    /// When the last message was applied, if there are no keys to hold any back.
    longest_wait: Duration,
}

impl World {
    fn new(seed: u64, poison_share: u8, outage: Duration) -> Self {
        // Backoffs take their jitter from the thread's generator.
        fastrand::seed(seed);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut settings = Settings::new("simulated".into(), random.usize(2..10));
        (settings.batches, settings.prefetch) = (random.bool(), Some(random.usize(8..100)));
        settings.max_pause = outage + MAX_PAUSE;
        settings.max_attempts = random.u32(3..10);
        let (keyed, now) = (random.choice([0, 50, 100]).unwrap(), Instant::now());
        let unacked_limit = settings.prefetch.filter(|_| random.bool());
        let mut board = Board::new(settings);
        board.unacked_limit = unacked_limit;
        Self {
            keys: (0..MESSAGES)
                .map(|_| (random.u8(..100) < keyed).then(|| vec![random.u8(..40)].into()))
                .collect(),
            poison: (0..MESSAGES)
                .map(|_| random.u8(..100) < poison_share)
                .collect(),
            outage,
            outage_after: random.usize(..MESSAGES / 2),
            outage_began: None,
            undelivered: (0..MESSAGES).collect(),
            unacked: 0,
            unacked_limit,
            stored: HashMap::new(),
            running: Vec::new(),
            fates: vec![None; MESSAGES],
            runs_in_outage: 0,
            began: now,
            longest_wait: Duration::ZERO,
            random,
            board,
            now,
        }
    }

    fn run_to_the_end(&mut self) {
        let limit = self.now + Duration::from_hours(24);
        while self.fates.contains(&None) {
            assert!(self.now < limit, "it is stuck");
            self.feed();
            while let Some(task) = self.board.next_task(self.now, |_| false) {
                self.running.push(task);
            }
            if self.running.is_empty() {
                let soon = self.now + Duration::from_secs(5);
                self.now = self
                    .board
                    .next_wake(self.now)
                    .map_or(soon, |wake| wake.min(soon));
            } else {
                self.now += Duration::from_millis(self.random.u64(1..5));
                let task = self
                    .running
                    .swap_remove(self.random.usize(..self.running.len()));
                let done = self.work(task);
                assert!(self.board.done(done, self.now).is_ok());
            }
            self.settle();
        }
    }

    fn feed(&mut self) {
        let allowed = self.unacked_limit.unwrap_or(usize::MAX) - self.unacked;
        let count = self.board.room(0).min(allowed).min(self.undelivered.len());
        self.unacked += count;
        let mut arrivals: Vec<_> = self
            .undelivered
            .drain(..count)
            .map(|number| (number, Record::default(), Origin::Broker(number)))
            .collect();
        let mut due: Vec<_> = self
            .stored
            .iter_mut()
            .filter(|(_, (.., due))| due.is_some_and(|due| due <= self.now))
            .collect();
        due.sort_by_key(|(id, (.., due))| (*due, **id));
        // A small page, so that the store holds more than the consumer takes.
        for (id, (number, attempts, has_failed, due)) in due
            .into_iter()
            .take(8_usize.saturating_sub(self.board.held.stored().len()))
        {
            *due = None;
            arrivals.push((
                *number,
                Record::stored(*attempts, *has_failed, self.now),
                Origin::Postponed(*id),
            ));
        }
        arrivals.sort_by_key(|arrival| arrival.0);
        for (number, record, origin) in arrivals {
            let job = self.board.admit(
                Message::new(number.to_string()),
                self.keys[number].clone(),
                origin,
                record,
            );
            self.board.schedule(job, self.now);
        }
    }

    fn work(&mut self, task: Task<usize>) -> Done<usize> {
        match task {
            Task::Park(job) => {
                self.end(&job, Fate::Parked);
                self.stored.retain(|id, _| Some(*id) != job.origin.stored());
                Done::Parked(job)
            }
            Task::Run(jobs, start) => {
                if self.fates.iter().flatten().count() >= self.outage_after {
                    self.outage_began.get_or_insert(self.now);
                }
                let is_out = self
                    .outage_began
                    .is_some_and(|began| self.now < began + self.outage);
                self.runs_in_outage += usize::from(is_out);
                let run = |job| {
                    if is_out || self.poison[number(&job)] {
                        let failure = Failure {
                            cause: Cause::Handler,
                            verdict: Verdict::Retry,
                            reason: String::new(),
                        };
                        return (job, Ended::Failed(failure));
                    }
                    self.end(&job, Fate::Applied);
                    (job, Ended::Applied)
                };
                Done::Ran(jobs.into_iter().map(run).collect(), start)
            }
        }
    }

    fn end(&mut self, job: &Job<usize>, fate: Fate) {
        let number = number(job);
        let mut earlier =
            (0..number).filter(|&earlier| job.key.is_some() && self.keys[earlier] == job.key);
        assert!(
            earlier.all(|earlier| self.fates[earlier].is_some()),
            "out of order"
        );
        if fate == Fate::Applied && self.keys.iter().all(Option::is_none) {
            self.longest_wait = self.now - self.began;
        }
        assert_eq!(self.fates[number].replace(fate), None, "it ended twice");
    }

    /// Writes to the store, which fails now and then, and acks.
    fn settle(&mut self) {
        let (entries, committed) = (
            std::mem::take(&mut self.board.to_write),
            self.random.u8(..10) > 0,
        );
        for each in entries.postponed.iter().filter(|_| committed) {
            let (number, job) = (number(&each.job), &each.job);
            let id = job
                .origin
                .stored()
                .unwrap_or(Uuid::from_u128(number as u128));
            self.stored.insert(
                id,
                (
                    number,
                    job.record.attempts,
                    !job.is_untried(),
                    Some(self.now + each.wait),
                ),
            );
        }
        for change in entries.changes {
            if let Change::Remove { id } = change {
                self.stored.remove(&id);
            }
        }
        self.board.postponed(entries.postponed, committed, self.now);
        for acked in self.board.to_ack.drain(..) {
            let is_stored = self.stored.contains_key(&Uuid::from_u128(acked as u128));
            assert!(self.fates[acked].is_some() || is_stored, "acked too early");
            self.unacked -= 1;
        }
    }
}

fn number(job: &Job<usize>) -> usize {
    serde_json::from_slice(job.message.body.as_deref().unwrap()).unwrap()
}

#[test]
fn half_an_hour_of_failures_parks_nothing_and_costs_few_runs() {
    for seed in 0..60 {
        let mut world = World::new(seed, 0, Duration::from_mins(30));
        world.run_to_the_end();
        assert!(!world.fates.contains(&Some(Fate::Parked)), "seed {seed}");
        assert!(
            (300..800).contains(&world.runs_in_outage),
            "seed {seed}: {}",
            world.runs_in_outage
        );
    }
}

#[test]
fn any_share_of_poison_is_parked_in_the_end_and_nothing_else_is() {
    for seed in 0..60 {
        let share = [5, 30, 90][usize::try_from(seed % 3).unwrap()];
        let mut world = World::new(seed, share, Duration::ZERO);
        world.run_to_the_end();
        let parked: Vec<_> = world
            .fates
            .iter()
            .map(|fate| *fate == Some(Fate::Parked))
            .collect();
        assert!(parked == world.poison, "seed {seed}");
        assert!(
            world.longest_wait < MAX_PAUSE,
            "seed {seed}: {:?}",
            world.longest_wait
        );
        assert_eq!(
            (world.unacked, world.board.held.len()),
            (0, 0),
            "seed {seed}"
        );
    }
}
