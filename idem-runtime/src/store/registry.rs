//! The handlers that a database has seen, and the checks that keep their claims apart and alive.

use crate::db::Db;
use crate::identity::{Handler, Strategy};
use crate::tables::handlers::{self, Stored};
use crate::{Backend, Error, ErrorKind, Result};

fn looks_like(stored: &Stored, handler: &Handler) -> bool {
    stored.message_type == handler.message_type
        && stored.key_paths == handler.key_paths
        && (stored.crate_name == handler.crate_name() || stored.function == handler.function)
}

/// Checks the program's handlers against the stored ones, stores what is new or changed, and
/// returns all that are stored.
pub(super) async fn register<DB: Backend>(
    db: &Db<DB>,
    program: &[&'static Handler],
) -> Result<Vec<Stored>> {
    let stored = handlers::load(db).await?;
    check(program, &stored)?;
    let mut changes = Vec::new();
    for handler in program {
        let before = find(&stored, handler);
        let after = Stored::of(handler, before);
        if before != Some(&after) {
            changes.extend(after.save::<DB>());
        }
    }
    if changes.is_empty() {
        return Ok(stored);
    }
    db.write(&changes).await?;
    // Another program may have taken one of the names in the same moment.
    let stored = handlers::load(db).await?;
    check(program, &stored).map(|()| stored)
}

pub(super) fn find<'a>(stored: &'a [Stored], handler: &Handler) -> Option<&'a Stored> {
    stored.iter().find(|known| known.name == handler.name)
}

fn check(program: &[&Handler], stored: &[Stored]) -> Result<()> {
    let objections: Vec<String> = program
        .iter()
        .enumerate()
        .filter_map(|(index, handler)| {
            shared_name(handler, &program[..index]).or_else(|| match find(stored, handler) {
                Some(known) => changed_guard(handler, known),
                None => shared_id(handler, stored).or_else(|| lost_name(handler, program, stored)),
            })
        })
        .collect();
    if objections.is_empty() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Registration, objections.join("\n")))
}

fn shared_name(handler: &Handler, others: &[&Handler]) -> Option<String> {
    let other = others.iter().find(|other| other.name == handler.name)?;
    Some(format!(
        "`{}::{}` and `{}::{}` are both named {:?}, so each would skip the messages that the other handled; \
         give one of them another `name = \"...\"`",
        other.module, other.function, handler.module, handler.function, handler.name
    ))
}

fn shared_id(handler: &Handler, stored: &[Stored]) -> Option<String> {
    let other = stored.iter().find(|known| known.id == handler.id())?;
    Some(format!(
        "the new handler {:?} happens to get the same 32-bit id as {:?}; give it another `name = \"...\"`",
        handler.name, other.name
    ))
}

fn changed_guard(handler: &Handler, known: &Stored) -> Option<String> {
    let (option, before, after) = if known.strategy != handler.strategy.name() {
        ("strategy", &known.strategy, handler.strategy.name())
    } else if handler.strategy == Strategy::Versioned && known.stream != handler.stream() {
        ("stream", &known.stream, handler.stream())
    } else {
        return None;
    };
    Some(format!(
        "the {option} of handler {:?} changed from {before:?} to {after:?}, so messages that it already handled \
         would apply again; write `{option} = {before:?}`, or start afresh under a new `name = \"...\"`",
        handler.name
    ))
}

fn lost_name(handler: &Handler, program: &[&Handler], stored: &[Stored]) -> Option<String> {
    let absent = |known: &&Stored| program.iter().all(|present| present.name != known.name);
    let former = stored
        .iter()
        .filter(|known| handler.default_named && looks_like(known, handler))
        .filter(absent);
    let keep: Vec<String> = former
        .map(|known| format!("`name = {:?}`", known.name))
        .collect();
    (!keep.is_empty()).then(|| {
        format!(
            "handler `{name}` is new to this database, but looks like one that this program no longer has. If it \
             was renamed or moved, messages that it already handled would apply again: add {} to its attribute. \
             If it really is new, add `name = {name:?}`",
            keep.join(" or "),
            name = handler.name,
        )
    })
}
