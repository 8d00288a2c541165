//! The database's side of a relay.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};
use std::{env, fmt, mem, process};

use uuid::Uuid;

use super::bell;
use super::cursor::Cursor;
use crate::tables::outbox::leases::{TERM, Tenure};
use crate::tables::outbox::messages::{self, Listed};
use crate::tables::outbox::script::{Script, Tag};
use crate::tables::outbox::{Published, holds, publishers};
use crate::{Backend, Error, ErrorKind, Result, Store};

const RENEWAL: Duration = Duration::from_secs(1);
/// How many rows make the cursor worth moving before the next renewal, and how soon at the earliest.
const WORTH_A_LOOK: usize = 1000;
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);
/// How often a read begins at the very start, in case someone has set the counter back. One that was
/// slow puts the next off for this many times as long.
const FRESH_START: Duration = Duration::from_mins(1);
const FRESH_START_RATIO: u32 = 1000;
/// No more holds are lifted while this many have yet to be read.
const MOST_LIFTED: usize = 1000;

/// The right to send one destination's messages. `idem_consumer::Relay` is its user.
///
/// After an error, or a call that was cancelled, [`take`](Self::take) it again and forget what was read.
pub struct Lease<DB: Backend> {
    store: Store<DB>,
    name: String,
    tenure: Tenure,
    renewed: Instant,
    looked: Instant,
    cursor: Cursor,
    fresh_start: Instant,
    /// The rows that were read and are still in line, with their times.
    out: BTreeMap<i64, i64>,
    confirmed: Vec<(i64, i64)>,
    moves: Moves,
    /// The first row of each hold that was lifted, until it has been read.
    lifted: HashSet<i64>,
}

/// Rows that are to leave the line or come back to it.
#[derive(Default)]
struct Moves {
    new_holds: Vec<(i64, String, Option<Duration>)>,
    behind: BTreeMap<i64, Vec<i64>>,
    due_holds: Vec<i64>,
}

/// What one read found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Page {
    /// The messages, in the order in which those of one key must be sent.
    pub messages: Vec<Published>,
    /// The numbers of those that were held before.
    pub returned: HashSet<i64>,
    /// Whether a limit cut it short.
    pub has_more: bool,
}

#[allow(
    clippy::missing_errors_doc,
    reason = "each fails if the database does, and a write with `Busy` if the lease is another's"
)]
impl<DB: Backend> Lease<DB> {
    pub(super) fn new(store: &Store<DB>, name: &str, destination: i64) -> Self {
        let now = Instant::now();
        Self {
            store: store.clone(),
            name: name.to_owned(),
            tenure: Tenure {
                destination,
                holder: (Uuid::new_v4().as_u64_pair().1 >> 1).cast_signed(),
                epoch: 0,
            },
            renewed: now,
            looked: now,
            cursor: Cursor::default(),
            fresh_start: now,
            out: BTreeMap::new(),
            confirmed: Vec::new(),
            moves: Moves::default(),
            lifted: HashSet::new(),
        }
    }

    /// Takes it, unless another relay has it.
    pub async fn take(&mut self) -> Result<bool> {
        let host = env::var("HOSTNAME").map_or(String::new(), |host| format!("{host} "));
        let relay = format!("{host}pid {}", process::id());
        let Some(epoch) = self.tenure.take(&self.store.db, &self.name, &relay).await? else {
            return Ok(false);
        };
        self.tenure.epoch = epoch;
        (self.cursor, self.out, self.moves, self.lifted) = Default::default();
        self.write(true).await.map(|()| true)
    }

    /// When [`save`](Self::save) has to be called, even with nothing to save.
    #[must_use]
    pub fn renewal(&self) -> Instant {
        self.renewed + RENEWAL
    }

    /// When another relay may have it, unless it is renewed. Nothing should be sent after that.
    #[must_use]
    pub fn expiry(&self) -> Instant {
        self.renewed + TERM
    }

    /// Resolves once this process has published to the destination since this call, and perhaps sooner.
    pub fn published(&self) -> impl Future<Output = ()> + Send + use<DB> {
        bell::of(self.store.db.schema(), self.tenure.destination).notified()
    }

    /// The first messages that have not been read and wait for no held one. It takes no further
    /// message once it has `limit` of them, or that many `bytes`.
    pub async fn read(&mut self, limit: usize, bytes: usize) -> Result<Page> {
        if !self.moves.is_empty() {
            self.save().await?;
        }
        let (from, started) = (self.cursor.from(), Instant::now());
        let known: Vec<_> = self.out.range(from..).map(|(&number, _)| number).collect();
        let mut rows = messages::page(&self.store.db, self.tenure, from, &known, limit).await?;
        if from == 0 {
            self.fresh_start = started + FRESH_START.max(started.elapsed() * FRESH_START_RATIO);
        }
        let (found, mut taken) = (rows.len(), 0);
        rows.retain(|row| {
            let has_room = taken < bytes;
            taken += if row.behind.is_none() { row.size } else { 0 };
            has_room
        });
        let has_more = found == limit || rows.len() < found;
        let numbers: Vec<_> = rows.iter().map(|row| row.message.number).collect();
        self.cursor.read(&numbers, has_more);
        rows.retain(|row| {
            if let Some(hold) = row.behind {
                let behind = self.moves.behind.entry(hold).or_default();
                behind.push(row.message.number);
            }
            row.behind.is_none()
        });
        let returned = numbers.into_iter().filter(|it| self.lifted.remove(it));
        Ok(Page {
            returned: returned.collect(),
            messages: self.complete(rows).await?,
            has_more,
        })
    }

    /// Fetches what was too large to come with its page.
    async fn complete(&mut self, rows: Vec<Listed>) -> Result<Vec<Published>> {
        let large = rows.iter().filter(|row| row.lacks_content());
        let large: Vec<_> = large.map(|row| row.message.number).collect();
        let mut whole = HashMap::new();
        if !large.is_empty() {
            let found = messages::whole(&self.store.db, self.tenure, &large).await?;
            whole.extend(found.into_iter().map(|message| (message.number, message)));
        }
        let complete = |row: Listed| {
            self.out.insert(row.message.number, row.published_at);
            if row.lacks_content() {
                return whole.remove(&row.message.number).ok_or_else(lost);
            }
            Ok(row.message)
        };
        rows.into_iter().map(complete).collect()
    }

    /// Has the next save delete a message that the broker has confirmed.
    pub fn confirm(&mut self, number: i64) {
        let time = self.out.get(&number);
        self.confirmed.extend(time.map(|&time| (number, time)));
    }

    /// Has the next save take a message out of line, with those of its key that were read and wait
    /// `behind` it. They come back after `retry_after`, or else when an operator says so.
    pub fn hold(
        &mut self,
        number: i64,
        mut behind: Vec<i64>,
        error: String,
        retry_after: Option<Duration>,
    ) {
        behind.push(number);
        self.moves.behind.insert(number, behind);
        self.moves.new_holds.push((number, error, retry_after));
    }

    /// Writes what was confirmed and held, and renews the lease if that is due.
    pub async fn save(&mut self) -> Result<()> {
        self.write(self.renewal() <= Instant::now()).await
    }

    async fn write(&mut self, renews: bool) -> Result<()> {
        let (mut script, moves, started) = (
            Script::default(),
            mem::take(&mut self.moves),
            Instant::now(),
        );
        let renews = renews || !moves.is_empty();
        if renews {
            self.tenure.renew::<DB>(&mut script);
        }
        let tenure = self.tenure;
        tenure.check(&mut script);
        messages::remove::<DB>(&mut script, tenure, &mut self.confirmed);
        moves.write::<DB>(&mut script, tenure);
        if renews && self.lifted.len() < MOST_LIFTED {
            holds::find_due::<DB>(&mut script, tenure);
        }
        let starts_afresh = renews && self.cursor.from() > 0 && self.fresh_start <= started;
        if starts_afresh {
            self.cursor = Cursor::default();
        }
        let is_far = self.cursor.passed() >= WORTH_A_LOOK && self.looked + BETWEEN_LOOKS <= started;
        if self.cursor.lags() && (renews || is_far) {
            self.looked = started;
            messages::draw::<DB>(&mut script, tenure);
            publishers::ask::<DB>(&mut script);
        }

        let answers = script.run(&self.store.db).await?;
        answers.all(Tag::Epoch).next().ok_or_else(lost)?;
        if renews {
            self.renewed = started;
        }
        let confirmed = self.confirmed.drain(..).map(|(number, _)| number);
        for number in confirmed.chain(moves.behind.into_values().flatten()) {
            self.out.remove(&number);
        }
        for drawn in answers.all(Tag::Drawn) {
            self.cursor.look(drawn, publishers::open::<DB>(&answers));
        }
        for number in answers.all(Tag::FirstLifted) {
            self.cursor.go_back_to(number);
            self.lifted.insert(number);
        }
        self.moves.due_holds = answers.all(Tag::DueHold).collect();
        Ok(())
    }

    /// About how many messages have yet to be read, counting no further than `limit`.
    pub async fn backlog(&self, limit: u64) -> Result<u64> {
        let last_read = self.out.last_key_value().map_or(0, |(&number, _)| number);
        let from = self.cursor.from().max(last_read + 1);
        messages::count(&self.store.db, self.tenure.destination, from, limit).await
    }

    /// Saves, and lets another relay take over at once.
    pub async fn release(&mut self) -> Result<()> {
        self.save().await?;
        let mut script = Script::default();
        self.tenure.release(&mut script);
        script.run(&self.store.db).await.map(drop)
    }
}

impl Moves {
    fn is_empty(&self) -> bool {
        self.behind.is_empty() && self.due_holds.is_empty()
    }

    /// Lifts come last, so that no row is put behind a hold that has gone.
    fn write<DB: Backend>(&self, script: &mut Script, tenure: Tenure) {
        for (number, error, retry_after) in &self.new_holds {
            holds::add::<DB>(script, tenure, *number, error, *retry_after);
        }
        for (&hold, numbers) in &self.behind {
            messages::put_behind::<DB>(script, tenure, hold, numbers);
        }
        for &hold in &self.due_holds {
            holds::lift::<DB>(script, tenure, hold);
        }
    }
}

fn lost() -> Error {
    Error::new(ErrorKind::Busy, "another relay has taken over")
}

impl<DB: Backend> fmt::Debug for Lease<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease")
            .field("destination", &self.name)
            .finish_non_exhaustive()
    }
}
