//! How a part of a `version` is read: the `as hex` in `"sequencer as hex"`.

use syn::{LitStr, Result};

use crate::options;
use crate::path::Role;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Digits,
    Hex,
    Time,
    UnixTime,
}

impl Reading {
    const ALL: [Self; 4] = [Self::Digits, Self::Hex, Self::Time, Self::UnixTime];

    /// The word after `as`, which is also the name of the runtime's function that reads the field.
    pub fn name(self) -> &'static str {
        match self {
            Self::Digits => "digits",
            Self::Hex => "hex",
            Self::Time => "time",
            Self::UnixTime => "unix_time",
        }
    }

    /// Whether it gives another number than the one that the field shows, so that start-up must
    /// refuse a deploy which adds or removes it.
    pub fn changes_the_number(self) -> bool {
        matches!(self, Self::Hex | Self::Time)
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Time | Self::UnixTime)
    }
}

/// `list` with its paths alone, and the reading of each.
pub fn split(role: Role, list: &LitStr) -> Result<(LitStr, Vec<Option<Reading>>)> {
    let text = list.value();
    let (mut paths, mut readings) = (Vec::new(), Vec::new());
    // `id as u64` is a cast, which the grammar of paths explains.
    let is_reading =
        |(_, word): &(_, &str)| role == Role::Version && !word.contains(char::is_numeric);
    for part in text.split(',') {
        let Some((path, word)) = part.split_once(" as ").filter(is_reading) else {
            paths.push(part);
            readings.push(None);
            continue;
        };
        let (word, known) = (word.trim(), Reading::ALL.map(Reading::name));
        let reading = Reading::ALL.into_iter().find(|it| it.name() == word);
        let unknown = || options::unknown("reading", word, list.span(), &known);
        paths.push(path);
        readings.push(Some(reading.ok_or_else(unknown)?));
    }
    Ok((LitStr::new(&paths.join(","), list.span()), readings))
}
