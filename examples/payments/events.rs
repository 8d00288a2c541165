//! The events, and how they are read from JSON Lines.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use serde::Deserialize;

/// The most that Stripe charges at once, in cents.
const LARGEST_AMOUNT: i64 = 99_999_999;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ChargeRequested {
    pub event_id: String,
    /// In cents.
    pub amount: i64,
    #[serde(default = "good_card")]
    pub card: String,
}

fn good_card() -> String {
    "tok_visa".to_owned()
}

#[derive(Debug, Default, PartialEq)]
pub struct Input {
    /// In the file's order, repeats included.
    pub events: Vec<ChargeRequested>,
    /// Why each bad line was left out.
    pub problems: Vec<String>,
}

pub fn read(bytes: &[u8]) -> Input {
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    let mut input = Input::default();
    let mut first_seen = HashMap::new();
    for (number, line) in (1..).zip(text.lines()) {
        if line.trim().is_empty() {
            continue;
        }
        let event = parse(line).and_then(|event| match first_seen.entry(event.event_id.clone()) {
            Entry::Vacant(entry) => Ok(entry.insert((number, event)).1.clone()),
            Entry::Occupied(first) if first.get().1 == event => Ok(event),
            Entry::Occupied(first) => Err(format!(
                "line {} has this event_id with another amount or card: give each event its own id",
                first.get().0
            )),
        });
        match event {
            Ok(event) => input.events.push(event),
            Err(problem) => input.problems.push(format!("line {number}: {problem}")),
        }
    }
    input
}

fn parse(line: &str) -> Result<ChargeRequested, String> {
    const SHAPE: &str = r#"write one event a line, as {"event_id": "evt_1", "amount": 1200} with the amount in cents"#;
    if !line.trim_start().starts_with('{') {
        return Err(format!("not a JSON object: {SHAPE}"));
    }
    let event: ChargeRequested = serde_json::from_str(line).map_err(|error| {
        // The parser saw one line, so its own line number is always 1.
        let cause = error.to_string().replace(" at line 1 column", " at column");
        format!("{cause}: {SHAPE}")
    })?;
    if event.event_id.trim().is_empty() || event.event_id.contains(char::is_control) {
        Err("the event_id is blank or has a control character".to_owned())
    } else if event.event_id.contains(char::REPLACEMENT_CHARACTER) {
        Err("the event_id is not valid text: save the file as UTF-8".to_owned())
    } else if !(1..=LARGEST_AMOUNT).contains(&event.amount) {
        Err(format!(
            "the amount must be from 1 to {LARGEST_AMOUNT} cents"
        ))
    } else {
        Ok(event)
    }
}
