//! Whether a program may start on a database, and what the database learns if it does.

use super::aspect::Aspect;
use super::change::{self, ACKNOWLEDGE, Change};
use super::clash::clash;
use super::successor;
use crate::identity::{Handler, key_type};
use crate::tables::handlers::{Stored, find};
use crate::tables::identities::{Fact, History};
use crate::{Error, ErrorKind, Result};

/// The aspect that says of a name which reads like a default one that it was written out.
const GIVEN_NAME: &str = "name";

/// The aspect that lists the functions which have had a name.
const FUNCTION: &str = "function";

pub(super) fn review(
    program: &[&Handler],
    stored: &[Stored],
    history: &History,
) -> Result<Vec<Fact>> {
    let is_absent = |known: &&Stored| program.iter().all(|present| present.name != known.name);
    let absent: Vec<_> = stored.iter().filter(is_absent).collect();
    let (mut facts, mut refusals) = (Vec::new(), Vec::new());
    for handler in program {
        let past = Past {
            handler,
            known: find(stored, handler),
            history,
        };
        let refusal = clash(handler, program, stored);
        refusals.extend(
            refusal.or_else(|| change::refusal(handler, &past.changes(stored, &absent), history)),
        );
        facts.extend(past.news());
    }
    if refusals.is_empty() {
        return Ok(facts);
    }
    Err(Error::new(ErrorKind::Registration, refusals.join("\n")))
}

/// What the database knows under one handler's name.
struct Past<'a> {
    handler: &'a Handler,
    known: Option<&'a Stored>,
    history: &'a History,
}

impl<'a> Past<'a> {
    /// Oldest first. All of them stay accepted, so that a rollback starts.
    fn accepted(&self, aspect: Aspect) -> Vec<&'a str> {
        let recorded = self.history.values(self.handler.name, aspect.name());
        match self.known {
            Some(known) if recorded.is_empty() => {
                Vec::from_iter(aspect.in_format_1(known, self.handler))
            }
            _ => recorded,
        }
    }

    fn changes(&self, stored: &[Stored], absent: &[&Stored]) -> Vec<Change> {
        let handler = self.handler;
        let own = Aspect::all_of(handler).iter().filter_map(|&aspect| {
            let accepted = self.accepted(aspect);
            let before = accepted
                .last()
                .filter(|_| !accepted.contains(&aspect.of(handler)))?;
            let is_meant = aspect == Aspect::Crate && self.follows_a_move(before);
            (!is_meant).then(|| aspect.change(handler, before))
        });
        let mut changes: Vec<_> = own.collect();
        match self.known {
            Some(_)
                if self
                    .history
                    .values(handler.name, FUNCTION)
                    .contains(&handler.function) => {}
            Some(known) => changes.extend(successor::took_known_name(handler, known, stored)),
            None => changes.extend(
                absent
                    .iter()
                    .flat_map(|it| successor::changes(handler, it, self.history)),
            ),
        }
        changes
    }

    /// Whether one crate has the name by default and the other wrote it out, which is no coincidence.
    fn follows_a_move(&self, other_crate: &str) -> bool {
        let name = self.handler.name;
        let is_its_path = name
            .split_once("::")
            .is_some_and(|(first, _)| first == other_crate);
        self.handler.default_named
            || is_its_path && self.history.values(name, GIVEN_NAME).is_empty()
    }

    /// What the history lacks.
    fn news(&self) -> Vec<Fact> {
        let handler = self.handler;
        let key_types = handler.key_types.iter().map(|key_type| key_type());
        let key_types = key_type::record(handler.key_paths, key_types);
        let mut values = vec![(FUNCTION, handler.function), (key_type::ASPECT, &key_types)];
        for &aspect in Aspect::all_of(handler) {
            let all = self
                .accepted(aspect)
                .into_iter()
                .chain([aspect.of(handler)]);
            values.extend(all.map(|value| (aspect.name(), value)));
        }
        let tables = handler.tables.iter();
        values.extend(tables.map(|&(table, changes)| (successor::table_aspect(changes), table)));
        if !handler.acknowledge.is_empty() {
            values.push((ACKNOWLEDGE, handler.acknowledge));
        }
        if !handler.default_named && handler.name.contains("::") {
            values.push((GIVEN_NAME, "given"));
        }
        values.dedup();
        values.retain(|(aspect, value)| !self.history.values(handler.name, aspect).contains(value));
        let fact = |(aspect, value): (&str, &str)| Fact {
            handler: handler.name.to_owned(),
            aspect: aspect.to_owned(),
            value: value.to_owned(),
        };
        values.into_iter().map(fact).collect()
    }
}
