//! What a broker might do with a list of messages.
//!
//! A schedule is the messages and some mishaps. Whichever of either are left out, the rest is still
//! something that a broker could do, which is what lets a failing schedule be cut down.

use std::fmt;
use std::ops::Range;

use fastrand::Rng;

/// The time between one message and the next, leaving room for late arrivals in any order.
const INTERVAL: usize = 1000;

#[derive(Clone)]
pub(super) struct Schedule {
    /// Places in the user's list, ascending.
    pub(super) messages: Vec<usize>,
    mishaps: Vec<Mishap>,
}

#[derive(Clone, Copy)]
struct Mishap {
    kind: Kind,
    message: usize,
    /// When a lost ack is noticed, or something late arrives.
    time: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Duplicate,
    FailedCommit,
    ConcurrentCopy,
    /// The broker goes back to the message, and repeats it and all after it, in order.
    LostAck,
    Delay,
    LateCopy,
}

impl Kind {
    /// The simplest first, so that a fault is shown by the simplest that can show it.
    const ALL: [Self; 6] = [
        Self::Duplicate,
        Self::FailedCommit,
        Self::ConcurrentCopy,
        Self::LostAck,
        Self::Delay,
        Self::LateCopy,
    ];

    fn reorders(self) -> bool {
        matches!(self, Self::Delay | Self::LateCopy)
    }
}

/// One message's arrival, with whatever redeliveries it takes to get it acked.
#[derive(Clone, Copy, Default)]
pub(super) struct Step {
    pub(super) message: usize,
    pub(super) fails: bool,
    pub(super) has_copy: bool,
    after_lost_ack: bool,
}

impl Schedule {
    /// Each message once, in order.
    pub(super) fn clean(messages: impl IntoIterator<Item = usize>) -> Self {
        Self {
            messages: messages.into_iter().collect(),
            mishaps: Vec::new(),
        }
    }

    /// A schedule for each kind of mishap, in which it befalls every message, then `random` mixtures.
    pub(super) fn generate(
        messages: usize,
        reorders: bool,
        random: usize,
        seed: u64,
    ) -> impl Iterator<Item = Self> {
        let kinds: Vec<Kind> = Kind::ALL
            .into_iter()
            .filter(|kind| reorders || !kind.reorders())
            .collect();
        let end = messages * INTERVAL;
        let sweeps = kinds.clone().into_iter().map(move |kind| {
            // Losing the first ack repeats every message.
            let befallen = if kind == Kind::LostAck { 1 } else { messages };
            let in_reverse = |message| Mishap {
                kind,
                message,
                time: end + messages - message,
            };
            (0..befallen).map(in_reverse).collect()
        });
        let mut rng = Rng::with_seed(seed);
        let mixtures = (0..random).map(move |_| {
            let count = rng.usize(1..=6);
            let mishap = |_| {
                let (kind, message) = (kinds[rng.usize(..kinds.len())], rng.usize(..messages));
                Mishap {
                    kind,
                    message,
                    time: rng.usize(message * INTERVAL..end),
                }
            };
            (0..count).map(mishap).collect()
        });
        sweeps.chain(mixtures).map(move |mishaps| Self {
            mishaps,
            ..Self::clean(0..messages)
        })
    }

    pub(super) fn reorders(&self) -> bool {
        self.mishaps.iter().any(|mishap| mishap.kind.reorders())
    }

    pub(super) fn steps(&self) -> Vec<Step> {
        let mut timeline = Vec::new();
        for &message in &self.messages {
            let times = |kind| {
                let mishaps = self.mishaps.iter();
                mishaps
                    .filter(move |mishap| mishap.kind == kind && mishap.message == message)
                    .map(|mishap| mishap.time)
            };
            let plain = Step {
                message,
                ..Step::default()
            };
            let first = Step {
                fails: times(Kind::FailedCommit).next().is_some(),
                has_copy: times(Kind::ConcurrentCopy).next().is_some(),
                ..plain
            };
            let arrival = times(Kind::Delay).max().unwrap_or(message * INTERVAL);
            timeline.push((arrival, 0, first));
            timeline.extend(times(Kind::Duplicate).map(|_| (arrival, 0, plain)));
            timeline.extend(times(Kind::LateCopy).map(|time| (time.max(arrival), 0, plain)));
            for time in times(Kind::LostAck).map(|time| time.max(arrival)) {
                let since = self
                    .messages
                    .iter()
                    .filter(|&&later| later >= message && later * INTERVAL <= time);
                timeline.extend(since.map(|&later| {
                    (
                        time,
                        1,
                        Step {
                            message: later,
                            after_lost_ack: later == message,
                            ..plain
                        },
                    )
                }));
            }
        }
        // A replay comes after whatever first arrives at the same time.
        timeline.sort_by_key(|&(time, rank, _)| (time, rank));
        timeline.into_iter().map(|(_, _, step)| step).collect()
    }

    /// This schedule with some messages or mishaps left out, the largest cuts first.
    pub(super) fn shorter(&self) -> impl Iterator<Item = Self> {
        let fewer_messages = cuts(self.messages.len()).map(|cut| {
            let mut shorter = self.clone();
            shorter.messages.drain(cut);
            shorter
                .mishaps
                .retain(|mishap| shorter.messages.contains(&mishap.message));
            shorter
        });
        let fewer_mishaps = cuts(self.mishaps.len()).map(|cut| {
            let mut shorter = self.clone();
            shorter.mishaps.drain(cut);
            shorter
        });
        fewer_messages
            .chain(fewer_mishaps)
            .filter(|shorter| !shorter.mishaps.is_empty())
    }
}

/// The halves of a list, then its quarters, and so on down to single items, each from the end.
fn cuts(length: usize) -> impl Iterator<Item = Range<usize>> {
    let sizes = std::iter::successors(Some(length.div_ceil(2).max(1)), |&size| {
        (size > 1).then(|| size.div_ceil(2))
    });
    sizes.flat_map(move |size| {
        (0..length)
            .step_by(size)
            .rev()
            .map(move |start| start..length.min(start + size))
    })
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.steps();
        for (index, step) in steps.iter().enumerate() {
            let is_repeat = steps[..index]
                .iter()
                .any(|earlier| earlier.message == step.message);
            let event = match step {
                Step {
                    fails: true,
                    has_copy: true,
                    ..
                } => "arrives twice at once, and one copy fails between body and commit",
                Step { fails: true, .. } => "fails between body and commit, and is delivered again",
                Step { has_copy: true, .. } => "arrives twice at once",
                Step {
                    after_lost_ack: true,
                    ..
                } => "is delivered again, because its ack was lost",
                _ if is_repeat => "is delivered again",
                _ => "is delivered",
            };
            write!(f, "\n  {}. messages[{}] {event}", index + 1, step.message)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(schedule: &Schedule) -> Vec<usize> {
        schedule.steps().iter().map(|step| step.message).collect()
    }

    #[test]
    fn without_reordering_a_broker_only_goes_back_and_never_skips() {
        for schedule in Schedule::generate(5, false, 2000, 7) {
            let order = order(&schedule);
            assert_eq!((order.first(), order.last()), (Some(&0), Some(&4)));
            assert!(
                order.windows(2).all(|pair| pair[1] <= pair[0] + 1),
                "{schedule}"
            );
        }
    }

    #[test]
    fn reordering_reaches_every_order() {
        let mut orders: Vec<_> = Schedule::generate(3, true, 5000, 7)
            .map(|schedule| order(&schedule))
            .collect();
        orders.retain(|order| order.len() == 3);
        orders.sort();
        orders.dedup();
        assert_eq!(orders.len(), 6);
    }

    #[test]
    fn a_shorter_schedule_still_delivers_just_its_messages() {
        for schedule in Schedule::generate(5, true, 200, 7) {
            for shorter in schedule.shorter() {
                let mut delivered = order(&shorter);
                delivered.sort_unstable();
                delivered.dedup();
                assert_eq!(delivered, shorter.messages);
            }
        }
    }
}
