//! Reading the ids that were exported from another dedup table.
//!
//! An id that is misread is not imported, and its message would apply twice. So whatever may be
//! more than a bare id is refused, with its line and the option that settles it.

mod columns;
mod records;

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use self::records::Records;
use crate::text;

#[derive(Args, Default)]
pub struct Format {
    /// The id's column, by header or by number from 1; for a key of several fields, one for each
    #[arg(long, value_delimiter = ',', value_name = "COLUMN")]
    column: Vec<String>,
    /// What separates columns, such as | or tab [default: a comma, semicolon, tab or |, going by line 1]
    #[arg(long, value_parser = records::parse_delimiter, value_name = "CHARACTER")]
    delimiter: Option<u8>,
    /// Take ids exactly as written, with any spaces, quotes or separators in them
    #[arg(long)]
    verbatim: bool,
}

pub struct IdFile {
    records: Records,
    verbatim: bool,
    /// Where each of the key's fields is.
    columns: Vec<usize>,
    width: usize,
    header: Option<Vec<String>>,
    /// The first record, if it was no header and is yet to be returned.
    first: Option<Vec<String>>,
    trimmed: u64,
}

impl IdFile {
    /// Reads as far as the first record, to find the columns of the key's `fields`.
    pub fn open(input: impl Read + 'static, fields: &[String], format: &Format) -> Result<Self> {
        let whole_lines = format.verbatim && fields.len() == 1 && format.column.is_empty();
        let mut records = Records::open(input, format.delimiter, whole_lines)?;
        let first = records.next()?.context("it holds no ids")?;
        let is_header =
            records.is_psql_table() || columns::is_header(&first, fields, &format.column);
        let columns = columns::choose(&first, is_header, fields, &format.column)
            .with_context(|| format!("line {}", records.line()))?;
        Ok(Self {
            records,
            verbatim: format.verbatim,
            columns,
            width: first.len(),
            header: is_header.then(|| first.clone()),
            first: (!is_header).then_some(first),
            trimmed: 0,
        })
    }

    /// The line of the last key.
    pub fn line(&self) -> u64 {
        self.records.line()
    }

    pub fn next_key(&mut self) -> Result<Option<Vec<String>>> {
        let mut record = self.first.take();
        // Exports that were joined into one file repeat their header.
        while record.is_none() || record == self.header {
            record = self.records.next()?;
            if record.is_none() {
                return Ok(None);
            }
        }
        let key = record.map(|record| self.key_in(&record)).transpose();
        key.with_context(|| format!("line {}", self.line()))
    }

    /// What was left out or changed, for the operator to check.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(header) = &self.header {
            notes.push(format!("Took {} for a header.", columns::shown(header)));
        }
        if self.trimmed > 0 {
            let ids = text::count(self.trimmed, "value");
            notes.push(format!(
                "Removed the spaces around {ids}; --verbatim keeps them."
            ));
        }
        notes
    }

    fn key_in(&mut self, record: &[String]) -> Result<Vec<String>> {
        ensure!(
            record.len() == self.width,
            "it has {}, but the first has {}; remove any title or note, or pass --verbatim if each whole line is an id",
            text::count(record.len() as u64, "column"),
            self.width
        );
        let mut key = Vec::new();
        for &column in &self.columns {
            let mut id = record[column].as_str();
            if !self.verbatim {
                self.trimmed += u64::from(id.trim() != id && !self.records.is_psql_table());
                id = id.trim();
                if let Some(doubt) = doubt(id, self.records.delimiter()) {
                    bail!(
                        "{:?} {doubt}. If the ids really are like this, pass --verbatim",
                        text::excerpt(id)
                    );
                }
            }
            key.push(id.to_owned());
        }
        Ok(key)
    }
}

/// Why `id` may not be the text that the handler will see.
fn doubt(id: &str, delimiter: u8) -> Option<&'static str> {
    // The file's own delimiter is only in a value if that was quoted on purpose.
    let separates = |byte| byte != delimiter && records::DELIMITERS.contains(&byte);
    let rounded = id.contains(['.', '+']) && id.parse::<f64>().is_ok();
    Some(if id.eq_ignore_ascii_case("null") || id == "\\N" {
        "is a NULL; leave those rows out of the export"
    } else if id.bytes().any(separates) {
        "seems to hold several columns; pass --delimiter and --column"
    } else if id.contains(char::is_whitespace) {
        "has a space in it; remove any title or note, and export only the ids"
    } else if id.contains(['"', '\'', '`', '\\', '“', '”', '‘', '’']) {
        "has a quote or a backslash in it; export the ids as plain CSV"
    } else if id.contains(text::is_hidden) || id.contains(char::REPLACEMENT_CHARACTER) {
        "has an invisible or damaged character in it; export the ids again, as UTF-8 text"
    } else if rounded {
        "looks like a number that a spreadsheet rewrote; export the ids again, without opening them in one"
    } else if id.starts_with(['#', '{', '[']) || id.starts_with("--") {
        "looks like a comment, a rule or JSON; export the ids as plain CSV"
    } else {
        return None;
    })
}
