//! How a handler stands to those that the database knows under other names.

use super::aspect::Aspect;
use super::change::Change;
use crate::identity::{Handler, Strategy};
use crate::tables::handlers::Stored;
use crate::tables::identities::History;

/// The aspects under which a `versioned` handler's tables are stored.
pub(super) fn table_aspect(changes_rows: bool) -> &'static str {
    if changes_rows { "changes" } else { "adds to" }
}

/// What a handler that is new to the database changes about one that the program does not have.
pub(super) fn changes(
    handler: &Handler,
    absent: &Stored,
    history: &History,
) -> impl Iterator<Item = Change> + use<> {
    let both_versioned =
        handler.strategy == Strategy::Versioned && absent.strategy == handler.strategy.name();
    let of_stream = match absent.stream == handler.stream() {
        _ if !both_versioned => None,
        true => joins_stream(handler, absent, history),
        false => shares_table(handler, absent, history),
    };
    renamed(handler, absent).into_iter().chain(of_stream)
}

fn renamed(handler: &Handler, absent: &Stored) -> Option<Change> {
    let (before, after) = (&absent.name, handler.name);
    let likenesses = [
        absent.function == handler.function,
        absent.message_type == handler.message_type,
        absent.key_paths == handler.key_paths,
    ];
    let likenesses = likenesses.into_iter().filter(|alike| *alike).count();
    let or_another = if absent.crate_name == handler.crate_name() && likenesses >= 2 {
        String::new()
    } else if handler.default_named && likenesses == 3 {
        // Two services may well be alike, and a given name says that this is another.
        format!(" If that one is another service's, add `name = {after:?}`.")
    } else {
        return None;
    };
    let sign = format!(
        "it is new to this database, but looks like {before:?}, which this program does not have"
    );
    Some(change_of_name(handler, absent, &sign, &or_another))
}

/// Whether a function has left its name for one that the database knows from another, as when two are swapped.
pub(super) fn took_known_name(
    handler: &Handler,
    known: &Stored,
    stored: &[Stored],
) -> Option<Change> {
    let was_this_function = |it: &&Stored| {
        it.crate_name == handler.crate_name()
            && it.function == handler.function
            && it.message_type == handler.message_type
    };
    let former = stored
        .iter()
        .find(was_this_function)
        .filter(|_| !was_this_function(&known))?;
    let sign = format!(
        "that name was `{}`'s, whose messages it would skip, and `{}` had the name {:?}",
        known.function, handler.function, former.name
    );
    Some(change_of_name(handler, former, &sign, ""))
}

fn change_of_name(handler: &Handler, former: &Stored, sign: &str, or_else: &str) -> Change {
    let (before, after) = (&former.name, handler.name);
    Change {
        name: format!("name {before} -> {after}"),
        reverse: format!("name {after} -> {before}"),
        warning: format!(
            "{sign}. If it was renamed or moved, messages that it already handled would apply again, and while both \
             releases run, a message that reaches both would apply twice: write `name = {before:?}`.{or_else}"
        ),
    }
}

fn joins_stream(handler: &Handler, absent: &Stored, history: &History) -> Option<Change> {
    let (stream, other) = (handler.stream(), &*absent.name);
    let has_other_parts = |aspect: &Aspect| {
        let parts = |paths: &str| paths.split(',').count();
        let before = history.values(other, aspect.name()).pop();
        before.is_some_and(|before| parts(before) != parts(aspect.of(handler)))
    };
    let harm = if absent.crate_name == handler.crate_name() {
        let aspect = [Aspect::Entity, Aspect::Version]
            .into_iter()
            .find(has_other_parts)?;
        format!(
            "Their `{}` options differ in length, so newer messages would be lost as `Stale`, or old ones would \
             apply again, also while both releases run",
            aspect.name()
        )
    } else {
        format!(
            "That one is in crate `{}`. Unless both write the same rows, messages that it has seen would be \
             `Stale` here, and lost",
            absent.crate_name
        )
    };
    let warning = format!(
        "it would share the versions of stream {stream:?} with {other:?}, which this program does not have. \
         {harm}: give it another `stream`."
    );
    Some(Change::between(
        &format!("stream {stream}"),
        [handler.name, other],
        warning,
    ))
}

/// As when one service upserts rows and another deletes them.
fn shares_table(handler: &Handler, absent: &Stored, history: &History) -> Option<Change> {
    if handler.stream.is_some() || absent.crate_name == handler.crate_name() {
        return None;
    }
    let (other, stream) = (&*absent.name, &absent.stream);
    let table = handler.table_shared_with(|table, changes| {
        history
            .values(other, table_aspect(changes))
            .contains(&table)
    })?;
    let warning = format!(
        "it writes the table {table:?}, as {other:?} in crate `{}` does, but keeps its versions apart, so a late \
         message to one would undo a newer message to the other. If they write the same rows, give it \
         `stream = {stream:?}`.",
        absent.crate_name
    );
    Some(Change::between(
        &format!("table {table}"),
        [handler.name, other],
        warning,
    ))
}
