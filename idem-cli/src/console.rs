//! Talking to the operator. Results go to standard output; questions and progress do not.

use std::fmt::{self, Write as _};
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

use crate::{Exit, text};

/// A command's result, for people and for programs.
pub enum Report {
    Result {
        lines: Vec<String>,
        json: Value,
        exit: Exit,
    },
    /// Written as it is, with or without `--json`.
    Raw(Vec<u8>),
}

impl Report {
    pub fn new(lines: impl Into<Vec<String>>, json: Value) -> Self {
        Self::found(true, lines, json)
    }

    pub fn found(found: bool, lines: impl Into<Vec<String>>, json: Value) -> Self {
        Self::Result {
            lines: lines.into(),
            json,
            exit: if found { Exit::Done } else { Exit::NotFound },
        }
    }
}

/// The operator did not agree to a change.
#[derive(Debug)]
pub struct Declined(&'static str);

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for Declined {}

pub struct Console {
    json: bool,
    yes: bool,
}

impl Console {
    pub fn new(json: bool, yes: bool) -> Self {
        Self { json, yes }
    }

    pub fn print(&self, report: &Report) -> Result<Exit> {
        let mut out = io::stdout().lock();
        let (written, exit) = match report {
            Report::Raw(bytes) => (out.write_all(bytes), Exit::Done),
            Report::Result { json, exit, .. } if self.json => {
                (writeln!(out, "{}", printable_json(json)), *exit)
            }
            Report::Result { lines, exit, .. } => (write_lines(&mut out, lines), *exit),
        };
        match written.and_then(|()| out.flush()) {
            // `idem dead list | head` has all that it wants.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(exit),
        }
    }

    /// Says what is about to happen, and fails with [`Declined`] unless the operator agrees.
    pub fn confirm(&self, plan: &[String]) -> Result<()> {
        write_lines(&mut io::stderr(), plan)?;
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(Declined(
                "Nothing was changed: there is no terminal to ask on. Pass --yes to go ahead.",
            )
            .into());
        }
        write!(io::stderr(), "Go ahead? [y/N] ")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Declined("Nothing was changed.").into()),
        }
    }
}

/// A bar, or a spinner if there is no `length`. It shows only on a terminal, until it is dropped.
pub fn progress(doing: &'static str, length: Option<u64>) -> ProgressBar {
    let (bar, template) = match length {
        Some(length) => (
            ProgressBar::new(length),
            "{msg} {wide_bar} {percent}%, {eta} left",
        ),
        None => (ProgressBar::no_length(), "{spinner} {msg} ({elapsed})"),
    };
    bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
    let bar = bar
        .with_message(doing)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

fn write_lines(out: &mut impl Write, lines: &[String]) -> io::Result<()> {
    let mut lines = lines.iter();
    lines.try_for_each(|line| writeln!(out, "{}", text::printable(line)))
}

/// JSON escapes only ASCII's controls, and terminals obey others too.
fn printable_json(json: &Value) -> String {
    let mut shown = String::new();
    for character in format!("{json:#}").chars() {
        if character == '\n' || !text::is_hidden(character) {
            shown.push(character);
            continue;
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            let _ = write!(shown, "\\u{unit:04x}");
        }
    }
    shown
}
