//! Mistakes that no `acknowledge` accepts, since each has a fix that costs nothing.

use crate::identity::{Handler, Strategy};
use crate::tables::handlers::{Stored, find};

pub(super) fn clash(handler: &Handler, program: &[&Handler], stored: &[Stored]) -> Option<String> {
    let earlier = program
        .iter()
        .take_while(|other| !std::ptr::eq(**other, handler));
    let in_program = earlier.into_iter().find_map(|other| {
        shared_name(other, handler)
            .or_else(|| shared_id(handler, other.id(), other.name))
            .or_else(|| unshared_versions(other, handler))
    });
    in_program.or_else(|| match find(stored, handler) {
        Some(known) => changed_strategy(handler, known),
        None => stored
            .iter()
            .find_map(|other| shared_id(handler, other.id, &other.name)),
    })
}

fn shared_name(first: &Handler, second: &Handler) -> Option<String> {
    (first.name == second.name).then(|| {
        format!(
            "`{}::{}` and `{}::{}` are both named {:?}, so each would skip the messages that the other handled; \
             give one of them another `name = \"...\"`",
            first.module, first.function, second.module, second.function, second.name
        )
    })
}

fn shared_id(handler: &Handler, other_id: i64, other: &str) -> Option<String> {
    (handler.id() == other_id).then(|| {
        format!(
            "the new handler {:?} happens to get the same 32-bit id as {other:?}; give it another `name = \"...\"`",
            handler.name
        )
    })
}

fn changed_strategy(handler: &Handler, known: &Stored) -> Option<String> {
    let (before, after) = (&known.strategy, handler.strategy.name());
    (before != after).then(|| {
        format!(
            "the strategy of handler {:?} changed from {before:?} to {after:?}, so messages that it already handled \
             would apply again; write `strategy = {before:?}`, or start afresh under a new `name = \"...\"`",
            handler.name
        )
    })
}

/// Two `versioned` handlers that seem to write one thing, and have not said whether they do.
fn unshared_versions(first: &Handler, second: &Handler) -> Option<String> {
    let (other, unsaid) = if second.stream.is_none() {
        (first, second)
    } else {
        (second, first)
    };
    let both_versioned =
        first.strategy == Strategy::Versioned && second.strategy == Strategy::Versioned;
    if !both_versioned || unsaid.stream.is_some() || unsaid.stream() == other.stream() {
        return None;
    }
    let table = first.table_shared_with(|table, changes| second.tables.contains(&(table, changes)));
    let sign = match (table, first.entity_name) {
        (Some(table), _) => format!("write the table {table:?}"),
        (None, Some(entity)) if other.stream.is_none() && second.entity_name == Some(entity) => {
            format!("have the entity `{entity}`")
        }
        _ => return None,
    };
    Some(format!(
        "handlers {:?} and {name:?} both {sign}, but keep their versions apart, so a late message to one would \
         undo a newer message to the other, as when an update brings a deleted row back. If they write the same \
         rows, give {name:?} `stream = {shared:?}`. If they do not, say so: give it `stream = {name:?}`, and the \
         other `stream = {shared:?}`, which keeps the versions of both",
        other.name,
        name = unsaid.name,
        shared = other.stream(),
    ))
}
