//! From a cell's text to the id that the handler will see.

use anyhow::{Result, bail};
use idem_runtime::admin::KeyType;

use super::records::DELIMITERS;
use super::spreadsheet;
use crate::text;

/// The id in `cell`, for a part of the key that has `key_type`. With `verbatim`, text is taken on trust.
pub fn id(cell: &str, key_type: KeyType, delimiter: u8, verbatim: bool) -> Result<String> {
    let shown = || text::excerpt(cell);
    if is_text(key_type) {
        return match doubt(cell, key_type, delimiter).filter(|_| !verbatim) {
            None => Ok(cell.to_owned()),
            Some(doubt) => bail!(
                "{:?} {doubt}. If the ids really are like this, pass --verbatim",
                shown()
            ),
        };
    }
    let is_integer = matches!(key_type, KeyType::Signed | KeyType::Unsigned);
    let digits = spreadsheet::integer(cell).filter(|_| is_integer);
    if let Some(id) = key_type.key_text(digits.as_deref().unwrap_or(cell)) {
        return Ok(id);
    }
    let why = if is_integer && KeyType::Signed.key_text(cell).is_some() {
        "is negative; if it was stored in a signed column, convert it back in the export"
    } else {
        doubt(cell, key_type, delimiter).unwrap_or(
            "is something else; remove any title or note, or pick the ids' column with --column",
        )
    };
    bail!("the key takes {key_type}, and {:?} {why}", shown())
}

/// Whether any text can be a value of it.
pub fn is_text(key_type: KeyType) -> bool {
    matches!(key_type, KeyType::Text | KeyType::Unknown)
}

/// Why `id` may not be the text that the handler will see.
fn doubt(id: &str, key_type: KeyType, delimiter: u8) -> Option<&'static str> {
    // The file's own delimiter is only in a value if that was quoted on purpose.
    let separates = |byte| byte != delimiter && DELIMITERS.contains(&byte);
    let is_respelt = |as_type: KeyType| as_type.key_text(id).is_some_and(|text| text != id);
    Some(if id.eq_ignore_ascii_case("null") || id == "\\N" {
        "is a NULL; leave those rows out of the export"
    } else if spreadsheet::is_formatted_number(id) || spreadsheet::is_error(id) {
        "looks like a number that a spreadsheet rewrote; export the ids again, without opening them in one"
    } else if id.bytes().any(separates) {
        "seems to hold several columns; pass --delimiter and --column"
    } else if id.contains(char::is_whitespace) {
        "has a space in it; remove any title or note, and export only the ids"
    } else if id.contains(['"', '\'', '`', '\\', '“', '”', '‘', '’']) {
        "has a quote or a backslash in it; export the ids as plain CSV"
    } else if id.contains(text::is_hidden) || id.contains(char::REPLACEMENT_CHARACTER) {
        "has an invisible or damaged character in it; export the ids again, as UTF-8 text"
    } else if id.starts_with(['#', '{', '[']) || id.starts_with("--") {
        "looks like a comment, a rule or JSON; export the ids as plain CSV"
    } else if key_type == KeyType::Unknown
        && (is_respelt(KeyType::Uuid) || is_respelt(KeyType::Signed))
    {
        "is not how Rust prints a UUID or an integer, and idem does not know this key's type; \
         export the ids as the handler prints them"
    } else {
        return None;
    })
}
