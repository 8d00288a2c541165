//! Finding the key's columns from a file's first record.

use anyhow::{Context, Result, bail, ensure};
use idem_runtime::admin::KeyType;

use crate::text;

/// Whether `record` names columns. Importing a header would be harmless and skipping an id would
/// not, so only names that no id is likely to have count.
pub fn is_header(record: &[String], fields: &[String], chosen: &[String]) -> bool {
    let expected = || fields.iter().chain(chosen);
    record
        .iter()
        .any(|cell| expected().any(|name| same_name(cell, name)) || names_an_id(cell.trim()))
}

/// Whether `record` is all words, where the key needs a number or the like. So it is a header too.
pub fn holds_no_key(record: &[String], types: &[KeyType]) -> bool {
    let is_missing = |part: &KeyType| record.iter().all(|it| part.key_text(it.trim()).is_none());
    types.iter().any(is_missing) && !record.iter().any(|cell| cell.contains(char::is_numeric))
}

/// The index of each of the key's `fields`.
pub fn choose(
    first: &[String],
    is_header: bool,
    fields: &[String],
    chosen: &[String],
) -> Result<Vec<usize>> {
    let key = fields.join(", ");
    let named = |name: &str| first.iter().position(|cell| same_name(cell, name));
    let shown = shown(first);
    if !chosen.is_empty() {
        ensure!(
            chosen.len() == fields.len(),
            "the key is `{key}`, so --column takes {}",
            text::count(fields.len() as u64, "column")
        );
        let find = |column: &String| {
            let index = match column.parse::<usize>() {
                Ok(number) => number.checked_sub(1).filter(|&index| index < first.len()),
                Err(_) => named(column),
            };
            index.with_context(|| format!("there is no column {column:?} among {shown}"))
        };
        return chosen.iter().map(find).collect();
    }

    let by_name: Option<Vec<_>> = fields.iter().map(|field| named(field)).collect();
    // A spreadsheet adds empty columns. Others may hold a serial id, or name another consumer.
    let beyond_the_key = first.get(fields.len()..);
    if beyond_the_key.is_some_and(|cells| cells.iter().all(|cell| cell.trim().is_empty())) {
        if !is_header || fields.len() == 1 {
            return Ok((0..fields.len()).collect());
        }
        if let Some(columns) = by_name.as_ref().filter(|columns| distinct(columns)) {
            return Ok(columns.clone());
        }
    }
    let columns = text::count(first.len() as u64, "column");
    let found = format!("it has {columns}, {shown}, and the key is `{key}`");
    ensure!(
        first.len() >= fields.len(),
        "{found}; export a column for each of those, with no title above them"
    );
    let ids = || {
        (0..first.len())
            .filter(|&index| names_an_id(first[index].trim()))
            .collect()
    };
    let likely: Vec<usize> = by_name.unwrap_or_else(ids);
    let mut example: Vec<_> = likely.iter().map(|&index| first[index].trim()).collect();
    if example.len() != fields.len() {
        example = vec![if is_header { "NAME" } else { "NUMBER" }; fields.len()];
    }
    let or_verbatim = if is_header {
        ""
    } else {
        ", or pass --verbatim if each whole line is an id"
    };
    bail!(
        "{found}. Check that every row belongs to this handler, and say where the key is, as in `--column {}`{or_verbatim}",
        example.join(",")
    );
}

/// A record's first cells, for a message.
pub fn shown(record: &[String]) -> String {
    let cells = record.iter().take(8).map(|cell| cell.trim().to_owned());
    text::quoted(&cells.collect::<Vec<_>>())
}

fn distinct(columns: &[usize]) -> bool {
    (1..columns.len()).all(|index| !columns[..index].contains(&columns[index]))
}

/// The cells `Event ID` and `eventId` both name the path `meta.event_id`.
fn same_name(cell: &str, path: &str) -> bool {
    let letters = |name: &str| -> String {
        name.chars()
            .filter(|c| c.is_alphanumeric())
            .flat_map(char::to_lowercase)
            .collect()
    };
    let (cell, field) = (letters(cell), path.rsplit('.').next().unwrap_or_default());
    // A column's number, or a tuple's field, is no name.
    (cell == letters(field) || cell == letters(path)) && cell.starts_with(char::is_alphabetic)
}

/// `id`, `order_id`, `MessageId`, `idempotency_key`.
fn names_an_id(cell: &str) -> bool {
    const SUBJECTS: [&str; 8] = [
        "",
        "event",
        "message",
        "msg",
        "request",
        "delivery",
        "idempotency",
        "dedup",
    ];
    let mut names = SUBJECTS
        .iter()
        .flat_map(|subject| ["id", "ids", "key", "uuid"].map(|kind| format!("{subject}{kind}")));
    let is_word = |word: &str| word.bytes().all(|byte| byte.is_ascii_lowercase());
    names.any(|name| same_name(cell, &name)) || cell.strip_suffix("_id").is_some_and(is_word)
}
