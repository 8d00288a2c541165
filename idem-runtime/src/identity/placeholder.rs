//! Text that producers send in the place of an id. Messages without an id are not one message.

use super::{Handler, InvalidKey, digest};

/// What programming languages print for a missing value. No part of an id is spelt like this.
const NULLS: [&str; 9] = [
    "undefined",
    "null",
    "NULL",
    "None",
    "nil",
    "<nil>",
    "(null)",
    "NaN",
    "[object Object]",
];

/// Unset as a whole id, but ordinary beside a part that is set: line 0 of an order, or the region `unknown`.
const DEFAULTS: [&str; 5] = [
    "-",
    "n/a",
    "unknown",
    "unset",
    "ffffffff-ffff-ffff-ffff-ffffffffffff",
];

/// Whether `id` is blank or a placeholder, such as `undefined`, `0` or the nil UUID, which a handler
/// would refuse as its whole key. Check an id with this before you make it part of a longer one.
#[must_use]
pub fn looks_unset(id: &str) -> bool {
    !digest::is_usable(id) || placeholder(&[id]).is_some()
}

/// Refuses an id that looks unset, unless the handler vouches for its ids. `role` is what it serves as.
pub(crate) fn refuse_placeholder(
    handler: &Handler,
    role: &str,
    parts: &[impl AsRef<str>],
) -> Result<(), InvalidKey> {
    match placeholder(parts) {
        Some(value) if !handler.assume_stable => Err(InvalidKey(format!(
            "`{}` got `{value:.40}` as its {role}, which stands for an id that was never set, so different messages \
             would be taken for one. Have the id set; if that is a real one, add `assume_stable = \"why\"`",
            handler.name
        ))),
        _ => Ok(()),
    }
}

/// The part that shows an id to be unset, if one does.
fn placeholder(parts: &[impl AsRef<str>]) -> Option<&str> {
    let mut parts = parts.iter().map(|part| part.as_ref().trim());
    let null = parts.clone().find(|part| NULLS.contains(part));
    null.or(parts.clone().next().filter(|_| parts.all(is_default)))
}

/// Protocol Buffers decode an unset integer as 0, and an unset `ObjectId` or ULID prints as zeros.
fn is_default(part: &str) -> bool {
    part.bytes().all(|byte| byte == b'0')
        || NULLS
            .iter()
            .chain(&DEFAULTS)
            .any(|word| part.eq_ignore_ascii_case(word))
}
