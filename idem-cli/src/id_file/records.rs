//! From a file's bytes to its records, in bounded memory, without what psql prints around them.

use std::io::{self, BufRead, BufReader, Cursor, Read, Take};

use anyhow::{Context, Result, bail, ensure};

pub const DELIMITERS: [u8; 4] = *b",;\t|";
/// A byte that UTF-8 never holds.
const NO_DELIMITER: u8 = 0xff;
const LONGEST_RECORD: u64 = 1 << 20;
const NOT_UTF_8: &str = "is not UTF-8 text; unpack the file, or save it as UTF-8";

pub fn parse_delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] => Ok(byte),
        _ => bail!("give one ASCII character, or `tab`"),
    }
}

pub struct Records {
    csv: csv::Reader<Take<LineByLine>>,
    delimiter: u8,
    is_psql_table: bool,
    line: u64,
}

impl Records {
    pub fn open(
        mut input: impl Read + 'static,
        delimiter: Option<u8>,
        whole_lines: bool,
    ) -> Result<Self> {
        let mut start = Vec::new();
        input.by_ref().take(64 << 10).read_to_end(&mut start)?;
        ensure!(!start.contains(&0), "it has a NUL byte, so it {NOT_UTF_8}");
        let text = String::from_utf8_lossy(&start);
        let mut lines = text
            .trim_start_matches('\u{feff}')
            .split(['\n', '\r'])
            .filter(|line| !line.trim().is_empty());
        let (first, second) = (
            lines.next().unwrap_or_default(),
            lines.next().unwrap_or_default(),
        );
        ensure!(
            !first.starts_with("+-") && !first.starts_with("-[ RECORD") && !first.starts_with('┌'),
            "it is a table drawn for a terminal; export it with `psql --csv`, `mysql --batch` or `sqlite3 -csv`"
        );

        let is_psql_table = !whole_lines && is_rule(second);
        let delimiter = match delimiter {
            Some(given) => given,
            None if whole_lines => NO_DELIMITER,
            None if is_psql_table => b'|',
            None => sniff_delimiter(first),
        };
        let csv = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(delimiter)
            // Databases quote nothing in their other formats, where a stray quote would swallow rows.
            .quoting(b",;".contains(&delimiter))
            .from_reader(LineByLine::new(Cursor::new(start).chain(input)).take(0));
        Ok(Self {
            csv,
            delimiter,
            is_psql_table,
            line: 0,
        })
    }

    pub fn delimiter(&self) -> u8 {
        self.delimiter
    }

    /// Whether it is psql's aligned output: a header, a rule, and padded values.
    pub fn is_psql_table(&self) -> bool {
        self.is_psql_table
    }

    /// The line on which the last record ended.
    pub fn line(&self) -> u64 {
        self.line
    }

    pub fn next(&mut self) -> Result<Option<Vec<String>>> {
        let mut bytes = csv::ByteRecord::new();
        loop {
            self.csv.get_mut().set_limit(LONGEST_RECORD);
            let more = self.csv.read_byte_record(&mut bytes)?;
            ensure!(
                self.csv.get_ref().limit() > 0,
                "the row after line {} is longer than 1 MiB; look for a quote that is not closed",
                self.line
            );
            if !more {
                return Ok(None);
            }
            let input = self.csv.get_ref().get_ref();
            ensure!(
                !input.at_end,
                "the row after line {} has a quote that is not closed",
                self.line
            );
            self.line = input.line;
            let cells = bytes
                .iter()
                .map(|cell| str::from_utf8(cell).map(str::to_owned));
            let record: Vec<_> = cells
                .collect::<Result<_, _>>()
                .ok()
                .with_context(|| format!("line {} {NOT_UTF_8}", self.line))?;
            match &*record {
                cells if cells.iter().all(|cell| cell.trim().is_empty()) => {}
                [cell] if is_row_count(cell) || (self.is_psql_table && is_rule(cell)) => {}
                _ => return Ok(Some(record)),
            }
        }
    }
}

/// Gives the parser a line at a time, to know which it is on. The parser's own count is one out
/// after a CRLF or a blank line.
struct LineByLine {
    input: BufReader<Box<dyn Read>>,
    line: u64,
    last_byte: u8,
    at_end: bool,
}

impl LineByLine {
    fn new(input: impl Read + 'static) -> Self {
        Self {
            // With this line end, only a row in an open quote runs into the end of the input.
            input: BufReader::new(Box::new(input.chain(&b"\n"[..]))),
            at_end: false,
            line: 0,
            last_byte: b'\n',
        }
    }
}

impl Read for LineByLine {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut lines = self
            .input
            .fill_buf()?
            .split_inclusive(|byte| b"\r\n".contains(byte));
        let length = lines.next().unwrap_or_default().read(buffer)?;
        self.input.consume(length);
        self.at_end = length == 0;
        if let read @ [first, ..] = &buffer[..length] {
            self.line +=
                u64::from(self.last_byte == b'\n' || (self.last_byte == b'\r' && *first != b'\n'));
            self.last_byte = read[length - 1];
        }
        Ok(length)
    }
}

/// A file of bare ids has no delimiter, and what the sniffer then offers may be part of them.
fn sniff_delimiter(line: &str) -> u8 {
    let sniffed = csv_nose::Sniffer::new().sniff_bytes(line.as_bytes());
    let delimiter = sniffed.ok().map(|found| found.dialect.delimiter);
    delimiter
        .filter(|it| DELIMITERS.contains(it))
        .unwrap_or(b',')
}

fn is_rule(line: &str) -> bool {
    line.starts_with("---") && line.bytes().all(|byte| b"-+".contains(&byte))
}

/// `(3 rows)`.
fn is_row_count(line: &str) -> bool {
    let words = line.strip_prefix('(').and_then(|line| line.split_once(' '));
    words.is_some_and(|(count, rows)| {
        count.parse::<u64>().is_ok() && ["row)", "rows)"].contains(&rows)
    })
}
