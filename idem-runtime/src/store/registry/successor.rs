//! Whether a handler that is new to the database follows one that the program does not have.

use super::aspect::Aspect;
use super::change::Change;
use crate::identity::{Handler, Strategy};
use crate::tables::handlers::Stored;
use crate::tables::identities::History;

pub(super) fn renamed(handler: &Handler, absent: &Stored) -> Option<Change> {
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
    Some(Change {
        name: format!("name {before} -> {after}"),
        reverse: format!("name {after} -> {before}"),
        warning: format!(
            "it is new to this database, but looks like {before:?}, which this program does not have. If it was \
             renamed or moved, messages that it already handled would apply again, and while both releases run, a \
             message that reaches both would apply twice: write `name = {before:?}`.{or_another}"
        ),
    })
}

pub(super) fn takes_over_stream(
    handler: &Handler,
    absent: &Stored,
    history: &History,
) -> Option<Change> {
    let (stream, other) = (handler.stream(), &*absent.name);
    let both_versioned =
        handler.strategy == Strategy::Versioned && absent.strategy == handler.strategy.name();
    if !both_versioned || absent.stream != stream {
        return None;
    }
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
    let name = format!(
        "stream {stream}: {} with {}",
        handler.name.min(other),
        handler.name.max(other)
    );
    Some(Change {
        reverse: name.clone(),
        name,
        warning: format!(
            "it would share the versions of stream {stream:?} with {other:?}, which this program does not have. \
             {harm}: give it another `stream`."
        ),
    })
}
