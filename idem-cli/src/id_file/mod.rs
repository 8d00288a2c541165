//! Reading the ids that were exported from another dedup table.
//!
//! An id that is misread is not imported, and its message would apply twice. So each is read as the type
//! that the key has, and whatever is in doubt is refused, with its line and the option that settles it.

mod cell;
mod columns;
mod records;
mod spreadsheet;

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use idem_runtime::admin::KeyType;

use self::records::Records;
use self::spreadsheet::Rounding;
use crate::text;

#[derive(Args, Default)]
pub struct Format {
    /// The id's column, by header or by number from 1; for a key of several fields, one for each
    #[arg(long, value_delimiter = ',', value_name = "COLUMN")]
    column: Vec<String>,
    /// What separates columns, such as | or tab [default: a comma, semicolon, tab or |, going by line 1]
    #[arg(long, value_parser = records::parse_delimiter, value_name = "CHARACTER")]
    delimiter: Option<u8>,
    /// Take text ids exactly as written, with any spaces, quotes or separators in them
    #[arg(long)]
    verbatim: bool,
}

pub struct IdFile {
    records: Records,
    verbatim: bool,
    /// Where each of the key's fields is.
    columns: Vec<usize>,
    types: Vec<KeyType>,
    width: usize,
    header: Option<Vec<String>>,
    /// The first record, if it was no header and is yet to be returned.
    first: Option<Vec<String>>,
    trimmed: u64,
    respelt: u64,
    rounding: Rounding,
}

impl IdFile {
    /// Reads as far as the first record, to find the columns of the key's `fields`.
    pub fn open(
        input: impl Read + 'static,
        fields: &[String],
        types: &[KeyType],
        format: &Format,
    ) -> Result<Self> {
        let is_one_text = matches!(types, [only] if cell::is_text(*only));
        let whole_lines = format.verbatim && is_one_text && format.column.is_empty();
        let mut records = Records::open(input, format.delimiter, whole_lines)?;
        let first = records.next()?.context("it holds no ids")?;
        let is_header = records.is_psql_table()
            || columns::is_header(&first, fields, &format.column)
            || columns::holds_no_key(&first, types);
        let columns = columns::choose(&first, is_header, fields, &format.column)
            .with_context(|| format!("line {}", records.line()))?;
        Ok(Self {
            records,
            verbatim: format.verbatim,
            columns,
            types: types.to_vec(),
            width: first.len(),
            header: is_header.then(|| first.clone()),
            first: (!is_header).then_some(first),
            trimmed: 0,
            respelt: 0,
            rounding: Rounding::default(),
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
                return self.refuse_rounded_ids().map(|()| None);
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
        if self.respelt > 0 {
            let ids = text::count(self.respelt, "value");
            notes.push(format!("Rewrote {ids} as the key's type prints them."));
        }
        notes
    }

    fn refuse_rounded_ids(&self) -> Result<()> {
        match self.rounding.evidence().filter(|_| !self.verbatim) {
            Some((line, id)) => bail!(
                "line {line}: {:?} and every other long number ends in zeros after 15 digits, as when a spreadsheet \
                 rounded them; export the ids again, without opening them in one. If they really are like this, \
                 pass --verbatim",
                text::excerpt(id)
            ),
            None => Ok(()),
        }
    }

    fn key_in(&mut self, record: &[String]) -> Result<Vec<String>> {
        ensure!(
            record.len() == self.width,
            "it has {}, but the first has {}; remove any title or note, or pass --verbatim if each whole line is an id",
            text::count(record.len() as u64, "column"),
            self.width
        );
        let mut cells = record.iter().map(|cell| cell.trim());
        // Its sum may pass for an id, whose message would then be lost.
        if let Some(label) = cells
            .find(|cell| !cell.is_empty())
            .filter(|_| !self.verbatim)
        {
            ensure!(
                !spreadsheet::is_total(label),
                "{label:?} looks like a row of totals; remove it, or pass --verbatim if it holds an id"
            );
        }
        let mut key = Vec::new();
        for (&column, &key_type) in self.columns.iter().zip(&self.types) {
            let mut written = record[column].as_str();
            if !self.verbatim || !cell::is_text(key_type) {
                let is_padded = written.trim() != written && !self.records.is_psql_table();
                self.trimmed += u64::from(is_padded && cell::is_text(key_type));
                written = written.trim();
            }
            let id = cell::id(written, key_type, self.records.delimiter(), self.verbatim)?;
            self.respelt += u64::from(id != written);
            self.rounding.see(self.records.line(), &id);
            key.push(id);
        }
        Ok(key)
    }
}
