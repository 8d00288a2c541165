//! An at-least-once broker that repeats and reorders messages, loses acks, and keeps a history.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use fastrand::Rng;

use crate::Plan;
use crate::protocol::{Ack, Delivery, Design, Kind, Message, ROWS, Refusal};

const LARGEST_BATCH: usize = 48;
/// How many later messages can overtake one.
const DISORDER: usize = 16;

pub struct Broker {
    design: Design,
    /// The messages follow from the seed alone. What befalls them also depends on timing.
    producer: Rng,
    network: Rng,
    producing: bool,
    ready: VecDeque<usize>,
    in_flight: usize,
    history: History,
}

#[derive(Default)]
pub struct History {
    /// By id.
    pub messages: Vec<Message>,
    /// By number.
    pub deliveries: Vec<Sent>,
    pub refusals: BTreeMap<Refusal, usize>,
}

#[derive(Debug)]
pub struct Sent {
    pub message: usize,
    pub in_batch: bool,
    /// Its ack, and how many deliveries had been sent when that arrived.
    pub ack: Option<(Ack, usize)>,
}

impl Broker {
    pub fn new(plan: Plan) -> Self {
        let mut producer = Rng::with_seed(plan.seed);
        Self {
            design: plan.design,
            network: producer.fork(),
            producer,
            producing: true,
            ready: VecDeque::new(),
            in_flight: 0,
            history: History::default(),
        }
    }

    /// A batch, with a chance of `batch_percent`, or else one delivery.
    pub fn next_job(&mut self, batch_percent: u8) -> Option<Vec<Delivery>> {
        while self.producing && self.ready.len() < LARGEST_BATCH + DISORDER {
            self.produce();
        }
        let size = if self.network.u8(..100) < batch_percent {
            self.network.usize(2..=LARGEST_BATCH)
        } else {
            1
        };
        let size = size.min(self.ready.len());
        (size > 0).then(|| (0..size).map(|_| self.deliver_next(size > 1)).collect())
    }

    fn produce(&mut self) {
        let (id, rng) = (self.history.messages.len(), &mut self.producer);
        let kind = match rng.u8(..100) {
            _ if self.design != Design::Idem => Kind::Credit,
            0..45 => Kind::Credit,
            45..53 => Kind::Relay,
            53..55 => Kind::Charge,
            55..80 => Kind::Project,
            _ => Kind::Mark,
        };
        // An entity's versions come close together, so that they race.
        let row = if kind == Kind::Project {
            (id / DISORDER + rng.usize(..3)) % ROWS
        } else {
            rng.usize(..ROWS)
        };
        let amount = rng.usize(1..10_000);
        self.history.messages.push(Message {
            id,
            kind,
            row,
            amount,
        });
        let overtaken = rng.usize(..DISORDER).min(self.ready.len());
        self.ready.insert(self.ready.len() - overtaken, id);
    }

    fn deliver_next(&mut self, in_batch: bool) -> Delivery {
        let message = self.ready.pop_front().expect("a ready message");
        match self.network.u8(..100) {
            // This copy races with the original, or is in its batch.
            0..8 => self.ready.push_front(message),
            8..15 => self.ready.push_back(message),
            _ => {}
        }
        self.in_flight += 1;
        self.history.deliveries.push(Sent {
            message,
            in_batch,
            ack: None,
        });
        Delivery {
            number: self.sent() - 1,
            message: self.history.messages[message],
            fails: self.design == Design::Idem && self.network.u8(..200) == 0,
        }
    }

    pub fn settle(&mut self, number: usize, answer: Result<Ack, Refusal>) {
        let now = self.sent();
        let sent = &mut self.history.deliveries[number];
        // One ack in fifty is lost. The checker still holds the worker to it.
        if answer.is_err() || self.network.u8(..50) == 0 {
            self.ready.push_back(sent.message);
        }
        match answer {
            Ok(ack) => sent.ack = Some((ack, now)),
            Err(refusal) => *self.history.refusals.entry(refusal).or_default() += 1,
        }
        self.in_flight -= 1;
    }

    pub fn sent(&self) -> usize {
        self.history.deliveries.len()
    }

    pub fn refused(&self, refusal: &Refusal) -> usize {
        self.history.refusals.get(refusal).copied().unwrap_or(0)
    }

    pub fn stop_producing(&mut self) {
        self.producing = false;
    }

    pub fn is_drained(&self) -> bool {
        !self.producing && self.ready.is_empty() && self.in_flight == 0
    }

    pub fn into_history(self) -> History {
        self.history
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut counts = BTreeMap::<String, usize>::new();
        let acks = self
            .deliveries
            .iter()
            .filter_map(|sent| Some(format!("acked: {:?}", sent.ack?.0)));
        let kinds = self
            .messages
            .iter()
            .map(|message| format!("messages: {:?}", message.kind));
        for label in acks.chain(kinds) {
            *counts.entry(label).or_default() += 1;
        }
        counts.extend(
            self.refusals
                .iter()
                .map(|(refusal, count)| (format!("not acked: {refusal:?}"), *count)),
        );

        let in_batches = self.deliveries.iter().filter(|sent| sent.in_batch).count();
        writeln!(f, "{:>9} deliveries", self.deliveries.len())?;
        write!(f, "{in_batches:>9} deliveries in batches")?;
        counts
            .iter()
            .try_for_each(|(label, count)| write!(f, "\n{count:>9} {label}"))
    }
}
