//! What each handler really did, beside what was owed.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display, Formatter};

use idem_support::stripe::{DECLINED_CARD, Object};

use crate::broker::Mishap;
use crate::events::ChargeRequested;
use crate::stripe::EVENT_FIELD;

/// Cents charged at Stripe, and rows in the payments table.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Entry {
    pub cents: i64,
    pub rows: usize,
}

/// One handler's entries, by event.
pub struct Ledger(HashMap<String, Entry>);

impl Ledger {
    pub fn new(charges: &[Object], event_of_each_row: Vec<String>) -> Self {
        let mut entries = HashMap::<String, Entry>::new();
        for charge in charges {
            let event_id = charge.parameters[EVENT_FIELD].clone();
            entries.entry(event_id).or_default().cents += charge.amount;
        }
        for event_id in event_of_each_row {
            entries.entry(event_id).or_default().rows += 1;
        }
        Self(entries)
    }

    fn entry(&self, event_id: &str) -> Entry {
        self.0.get(event_id).copied().unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Line {
    pub event_id: String,
    pub story: String,
    pub owed: Entry,
    pub naive: Entry,
    pub annotated: Entry,
}

/// A line for each distinct event.
pub struct Comparison(pub Vec<Line>);

impl Comparison {
    pub fn new(events: &[ChargeRequested], naive: &Ledger, annotated: &Ledger) -> Self {
        let mut seen = HashSet::new();
        let distinct = Mishap::assign(events).filter(|(event, _)| seen.insert(&event.event_id));
        let lines = distinct.map(|(event, mishap)| {
            let (cents, note) = match event.card.as_str() {
                DECLINED_CARD => (0, ", declined"),
                _ => (event.amount, ""),
            };
            Line {
                event_id: event.event_id.clone(),
                story: format!("{}{note}", mishap.describe()),
                owed: Entry { cents, rows: 1 },
                naive: naive.entry(&event.event_id),
                annotated: annotated.entry(&event.event_id),
            }
        });
        Self(lines.collect())
    }

    /// Whether the annotated handler charged and recorded just what was owed for every event.
    pub fn is_exact(&self) -> bool {
        self.0.iter().all(|line| line.annotated == line.owed)
    }

    fn total(&self, column: impl Fn(&Line) -> Entry) -> Entry {
        Entry {
            cents: self.0.iter().map(|line| column(line).cents).sum(),
            rows: self.0.iter().map(|line| column(line).rows).sum(),
        }
    }

    fn verdict(&self, column: impl Fn(&Line) -> Entry) -> String {
        let wrong = self.0.iter().filter(|line| column(line) != line.owed);
        let excess = self.total(&column).cents - self.total(|line| line.owed).cents;
        match wrong.count() {
            0 => "is exact".to_owned(),
            wrong => format!(
                "got {wrong} of {} events wrong and overcharged by {}",
                self.0.len(),
                money(excess)
            ),
        }
    }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let total = Line {
            event_id: "total".to_owned(),
            story: String::new(),
            owed: self.total(|line| line.owed),
            naive: self.total(|line| line.naive),
            annotated: self.total(|line| line.annotated),
        };
        let lines = self.0.iter().chain([&total]);
        // A width past this would push the figures off the screen for the sake of one long id.
        let id_width = lines.clone().map(|line| line.event_id.chars().count());
        let id_width = id_width.max().unwrap_or(0).min(64);
        let story_width = lines
            .clone()
            .map(|line| line.story.len())
            .max()
            .unwrap_or(0);

        let blank = id_width + story_width + 14;
        writeln!(
            f,
            "{:blank$} | {:^16} | {:>15}",
            "", "naive", "#[idempotent]"
        )?;
        let mut row = |[id, story, owed, naive, naive_rows, ours, our_rows]: [&str; 7]| {
            write!(f, "{id:id_width$}  {story:story_width$}  {owed:>10}")?;
            writeln!(
                f,
                " | {naive:>10} {naive_rows:>5} | {ours:>10} {our_rows:>5}"
            )
        };
        row([
            "event",
            "what happens",
            "owed",
            "charged",
            "rows",
            "charged",
            "rows",
        ])?;
        for line in lines {
            row([
                &line.event_id,
                &line.story,
                &money(line.owed.cents),
                &money(line.naive.cents),
                &line.naive.rows.to_string(),
                &money(line.annotated.cents),
                &line.annotated.rows.to_string(),
            ])?;
        }
        writeln!(
            f,
            "\nThe naive handler {}.",
            self.verdict(|line| line.naive)
        )?;
        let verdict = self.verdict(|line| line.annotated);
        writeln!(f, "The #[idempotent] handler {verdict}.")
    }
}

fn money(cents: i64) -> String {
    let sign = if cents < 0 { "-" } else { "" };
    format!("{sign}{}.{:02}", cents.abs() / 100, cents.abs() % 100)
}
