//! The messages that a relay has in memory, and which of them may be sent next. It does no I/O.
//!
//! Of each key only the first message is ever *ready*, in flight or failing. The rest wait in its lane.

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use idem_runtime::Backend;
use idem_runtime::outbox::{ID_HEADER, KEY_HEADER, Lease, Page, Published};
use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::{Envelope, Header, Message, Position};

const MOST_MESSAGES: usize = 4096;
const MOST_BYTES: usize = 16 << 20;
/// Outcomes are saved together, once there are this many or the first is this old. No read
/// runs meanwhile.
const WORTH_SAVING: usize = 999;
const UNSAVED_FOR: Duration = Duration::from_millis(250);
/// This many distinct messages that fail, with no success between, are an outage.
const OUTAGE: u32 = 3;
/// After this many failures of its own, a message waits in the database and not here.
const TRIES: u32 = 5;
const SHORTEST_HOLD: Duration = Duration::from_secs(2);
const LONGEST_HOLD: Duration = Duration::from_mins(1);
/// A sink that answers nothing for this long is taken to be away.
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Window {
    /// Until when the lease lets it send.
    pub expiry: Option<Instant>,
    /// How many more messages the database has.
    pub unread: Option<u64>,
    pub last_success: Option<SystemTime>,
    ready: VecDeque<Entry>,
    /// By the time of their next try, each with why its last one failed.
    failing: BTreeMap<(Instant, i64), (Entry, String)>,
    lanes: HashMap<Bytes, VecDeque<Entry>>,
    in_flight: usize,
    /// Since when something has been in flight with no answer.
    silent_since: Option<Instant>,
    messages: usize,
    bytes: usize,
    confirmed: Vec<i64>,
    held: Vec<(Entry, String, Option<Duration>)>,
    unsaved_since: Option<Instant>,
    /// How many messages have taken off, and the latest of those to be confirmed.
    flights: u64,
    latest_confirmed: u64,
    streak: Streak,
    is_closed: bool,
}

/// The failures since the last success.
#[derive(Default)]
struct Streak {
    failures: u32,
    distinct: Vec<i64>,
    /// In an outage one message at a time is tried. New ones do not wait for those that keep failing.
    first_tries: Probe,
    retries: Probe,
}

#[derive(Default)]
struct Probe {
    failures: u32,
    next: Option<Instant>,
}

pub(super) struct Entry {
    pub envelope: Envelope,
    record: Record,
}

#[derive(Clone, Copy)]
struct Record {
    number: i64,
    size: usize,
    published_at: SystemTime,
    was_held: bool,
    failures: u32,
    /// Its latest take-off, and how many there had been in all when it first failed.
    flight: u64,
    flights_at_failure: u64,
}

/// The messages of one call to the sink.
#[derive(Default)]
pub(super) struct Batch {
    pub envelopes: Vec<Envelope>,
    records: Vec<Record>,
}

impl Window {
    pub fn len(&self) -> usize {
        self.messages
    }

    /// How many messages and bytes to read, if there is room enough for that to pay.
    pub fn room(&self) -> Option<(usize, usize)> {
        let messages = MOST_MESSAGES.saturating_sub(self.messages + self.confirmed.len());
        let bytes = MOST_BYTES.saturating_sub(self.bytes);
        (messages >= MOST_MESSAGES / 4 && bytes >= MOST_BYTES / 4)
            .then_some((messages.min(MOST_MESSAGES / 2), bytes))
    }

    pub fn fill(&mut self, page: Page) {
        for published in page.messages {
            let was_held = page.returned.contains(&published.number);
            self.add(Entry::new(published, was_held));
        }
    }

    fn add(&mut self, entry: Entry) {
        self.messages += 1;
        self.bytes += entry.record.size;
        let key = entry.envelope.message.key.clone();
        match key.map(|key| self.lanes.entry(key)) {
            Some(Occupied(lane)) => return lane.into_mut().push_back(entry),
            Some(Vacant(lane)) => drop(lane.insert(VecDeque::new())),
            None => {}
        }
        self.ready.push_back(entry);
    }

    /// The next messages to send, each of which must then be confirmed, failed or set aside.
    pub fn next_batch(&mut self, size: usize, now: Instant) -> Option<Batch> {
        if self.expiry.is_none_or(|expiry| expiry <= now) {
            return None;
        }
        let size = match self.streak.is_outage() {
            true if self.in_flight > 0 => return None,
            true => 1,
            false => size,
        };
        let mut batch = Batch::default();
        while batch.records.len() < size
            && let Some(mut entry) = self.next_entry(now)
        {
            self.flights += 1;
            self.in_flight += 1;
            self.silent_since.get_or_insert(now);
            entry.record.flight = self.flights;
            batch.records.push(entry.record);
            batch.envelopes.push(entry.envelope);
        }
        Some(batch).filter(|batch| !batch.records.is_empty())
    }

    fn next_entry(&mut self, now: Instant) -> Option<Entry> {
        let (first_try, retry) = self.next_tries(now);
        if retry.is_some_and(|due| due <= now) {
            return self.failing.pop_first().map(|(_, (entry, _))| entry);
        }
        first_try.filter(|&due| due <= now)?;
        self.ready.pop_front()
    }

    /// When a ready message may next go, and when a failing one may.
    fn next_tries(&self, now: Instant) -> (Option<Instant>, Option<Instant>) {
        let after = |due: Instant, probe: &Probe| probe.next.map_or(due, |next| next.max(due));
        let retry = self.failing.first_key_value().map(|(&(due, _), _)| due);
        (
            self.ready
                .front()
                .map(|_| after(now, &self.streak.first_tries)),
            retry.map(|due| after(due, &self.streak.retries)),
        )
    }

    /// When the passing of time alone gives it more to send.
    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        let (first_try, retry) = self.next_tries(now);
        let times = first_try.into_iter().chain(retry);
        times.filter(|&due| due > now).min()
    }

    fn land(&mut self, now: Instant) {
        self.in_flight -= 1;
        self.silent_since = (self.in_flight > 0).then_some(now);
    }

    fn remove(&mut self, entry: &Entry) -> i64 {
        self.messages -= 1;
        self.bytes -= entry.record.size;
        entry.record.number
    }

    pub fn confirm(&mut self, entry: &Entry, now: Instant) {
        self.land(now);
        let number = self.remove(entry);
        self.confirmed.push(number);
        if self.confirmed.len() == 1 {
            self.last_success = Some(SystemTime::now());
        }
        self.unsaved_since.get_or_insert(now);
        self.latest_confirmed = self.latest_confirmed.max(entry.record.flight);
        self.streak = Streak::default();
        let Some(key) = &entry.envelope.message.key else {
            return;
        };
        match self.lanes.get_mut(key).and_then(VecDeque::pop_front) {
            Some(next) => self.ready.push_back(next),
            None => drop(self.lanes.remove(key)),
        }
    }

    pub fn set_aside(&mut self, entry: Entry, reason: String, now: Instant) {
        self.land(now);
        self.hold(entry, reason, None, now);
    }

    pub fn fail(&mut self, mut entry: Entry, reason: String, now: Instant) {
        self.land(now);
        let record = &mut entry.record;
        if record.failures == 0 {
            record.flights_at_failure = self.flights;
        }
        record.failures += 1;
        if !record.was_held {
            self.streak.note(record, self.in_flight, now);
        }
        if self.is_in_the_way(&entry) {
            self.postpone(entry, reason, now);
        } else {
            let due = now + Backoff::OUTAGE.after(entry.record.failures);
            self.failing
                .insert((due, entry.record.number), (entry, reason));
        }
    }

    /// Whether a message fails while later ones succeed, or its lane leaves them no room to try.
    fn is_in_the_way(&self, Entry { record, envelope }: &Entry) -> bool {
        let has_lane = || {
            let lane = envelope
                .message
                .key
                .as_ref()
                .and_then(|key| self.lanes.get(key));
            lane.is_some_and(|lane| !lane.is_empty())
        };
        let crowds = || self.room().is_none() && !self.streak.is_outage() && has_lane();
        let is_overtaken = self.latest_confirmed > record.flights_at_failure;
        record.was_held || record.failures >= TRIES && (is_overtaken || crowds())
    }

    /// Makes room if failing messages take much of it. With nothing else to send they would look like
    /// an outage, and never get their tries.
    fn shed(&mut self, now: Instant) {
        let bytes = self.failing.values().map(|(entry, _)| entry.record.size);
        if self.failing.len() < MOST_MESSAGES / 4 && bytes.sum::<usize>() < MOST_BYTES / 4 {
            return;
        }
        let latest = self.latest_confirmed;
        let overtaken = self
            .failing
            .extract_if(.., |_, (entry, _)| latest > entry.record.flights_at_failure);
        for (_, (entry, reason)) in overtaken.collect::<Vec<_>>() {
            self.postpone(entry, reason, now);
        }
    }

    fn postpone(&mut self, entry: Entry, reason: String, now: Instant) {
        let age = entry.record.published_at.elapsed().unwrap_or_default();
        let wait = (age / 4).clamp(SHORTEST_HOLD, LONGEST_HOLD);
        self.hold(entry, reason, Some(wait), now);
    }

    /// Its lane stays shut until the lease has been told, since a read may be under way.
    fn hold(&mut self, entry: Entry, reason: String, wait: Option<Duration>, now: Instant) {
        self.held.push((entry, reason, wait));
        self.unsaved_since.get_or_insert(now);
    }

    pub fn save_at(&self) -> Option<Instant> {
        let is_worth_it = self.confirmed.len() >= WORTH_SAVING;
        let since = self.unsaved_since?;
        Some(if is_worth_it {
            since
        } else {
            since + UNSAVED_FOR
        })
    }

    /// Tells the lease what became of the messages, and forgets them.
    pub fn hand_over<DB: Backend>(&mut self, lease: &mut Lease<DB>) {
        self.shed(Instant::now());
        self.confirmed
            .drain(..)
            .for_each(|number| lease.confirm(number));
        for (entry, reason, wait) in std::mem::take(&mut self.held) {
            let key = entry.envelope.message.key.as_ref();
            let lane = key
                .and_then(|key| self.lanes.remove(key))
                .unwrap_or_default();
            let behind = lane.iter().map(|later| self.remove(later)).collect();
            lease.hold(self.remove(&entry), behind, reason, wait);
        }
        self.unsaved_since = None;
    }

    /// Whether the sink has lately only failed, or said nothing.
    pub fn is_stuck(&self, now: Instant) -> bool {
        self.streak.failures >= OUTAGE && !self.failing.is_empty()
            || self.streak.is_outage() && self.messages > 0
            || self
                .silent_since
                .is_some_and(|since| since + SILENCE <= now)
    }

    /// Says that nothing more will be sent.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }
}

impl Streak {
    fn is_outage(&self) -> bool {
        self.distinct.len() >= OUTAGE as usize
    }

    fn note(&mut self, record: &Record, in_flight: usize, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        if !self.is_outage() && !self.distinct.contains(&record.number) {
            self.distinct.push(record.number);
        }
        // Those that were under way together count as one try.
        if self.is_outage() && in_flight == 0 {
            let probe = match record.failures {
                1 => &mut self.first_tries,
                _ => &mut self.retries,
            };
            probe.failures += 1;
            probe.next = Some(now + Backoff::OUTAGE.after(probe.failures));
        }
    }
}

impl Entry {
    fn new(published: Published, was_held: bool) -> Self {
        let (id, number, mut headers) = (published.id, published.number, published.headers);
        headers.push(Header::new(ID_HEADER, id.to_string()));
        headers.extend(
            published
                .key
                .as_deref()
                .map(|key| Header::new(KEY_HEADER, key)),
        );
        let message = Message {
            topic: published.destination,
            key: published.key.map(Bytes::from),
            headers,
            body: Some(published.body.into()),
            position: Position::new(format!("outbox row {number}")),
        };
        Self::of(
            Envelope { id, message },
            number,
            published.published_at,
            was_held,
        )
    }

    fn of(envelope: Envelope, number: i64, published_at: SystemTime, was_held: bool) -> Self {
        let record = Record {
            number,
            size: envelope.message.size(),
            published_at,
            was_held,
            failures: 0,
            flight: 0,
            flights_at_failure: 0,
        };
        Self { envelope, record }
    }
}

impl Batch {
    pub fn into_entries(self) -> impl Iterator<Item = Entry> {
        let pairs = self.envelopes.into_iter().zip(self.records);
        pairs.map(|(envelope, record)| Entry { envelope, record })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backoff::FAR;

    fn window(keys: impl IntoIterator<Item = Option<u8>>, now: Instant) -> Window {
        let mut window = Window {
            expiry: Some(now + FAR),
            ..Window::default()
        };
        for (number, key) in (0..).zip(keys) {
            let mut message = Message::new("");
            message.key = key.map(|key| vec![key].into());
            let envelope = Envelope::new(uuid::Uuid::nil(), message);
            window.add(Entry::of(envelope, number, SystemTime::now(), false));
        }
        window
    }

    #[test]
    fn one_of_a_key_flies_at_a_time_and_all_arrive_or_are_held() {
        for seed in 0..200 {
            let (mut random, mut now) = (fastrand::Rng::with_seed(seed), Instant::now());
            let keys: Vec<_> = (0..60)
                .map(|_| Some(random.u8(..6)).filter(|&it| it > 0))
                .collect();
            let (mut window, mut flying) = (window(keys.clone(), now), Vec::<Entry>::new());
            loop {
                while let Some(batch) = window.next_batch(random.usize(1..4), now) {
                    for entry in batch.into_entries() {
                        let number = usize::try_from(entry.record.number).unwrap();
                        let earlier = (0..).zip(&keys[..number]);
                        let mut ahead =
                            earlier.filter(|(_, key)| key.is_some() && **key == keys[number]);
                        assert!(
                            ahead.all(|(it, _)| window.confirmed.contains(&it)),
                            "seed {seed}"
                        );
                        flying.push(entry);
                    }
                }
                if flying.is_empty() {
                    let Some(due) = window.next_retry(now) else {
                        break;
                    };
                    now = due;
                    continue;
                }
                let entry = flying.swap_remove(random.usize(..flying.len()));
                match random.u8(..40) {
                    0 => window.set_aside(entry, String::new(), now),
                    1..16 => window.fail(entry, String::new(), now),
                    _ => window.confirm(&entry, now),
                }
            }
            let keys = window
                .held
                .iter()
                .filter_map(|(entry, ..)| entry.envelope.message.key.as_ref());
            let behind: usize = keys.map(|key| window.lanes[key].len()).sum();
            assert_eq!(
                window.confirmed.len() + window.held.len() + behind,
                60,
                "seed {seed}"
            );
        }
    }

    #[test]
    fn failures_that_fill_it_are_shed_unless_nothing_succeeds() {
        for (every, held) in [(2, MOST_MESSAGES / 2), (1, 0)] {
            let now = Instant::now();
            let mut window = window(vec![None; MOST_MESSAGES], now);
            while let Some(batch) =
                window.next_batch(if every == 1 { MOST_MESSAGES } else { 1 }, now)
            {
                for entry in batch.into_entries() {
                    match entry.record.number % every {
                        0 => window.fail(entry, String::new(), now),
                        _ => window.confirm(&entry, now),
                    }
                }
            }
            window.shed(now);
            assert_eq!(window.held.len(), held);
        }
    }

    #[test]
    fn nothing_is_sent_past_the_lease() {
        let now = Instant::now();
        let mut window = window([None], now);
        assert!(window.next_batch(1, now + FAR).is_none());
        assert!(window.next_batch(1, now).is_some());
    }
}
