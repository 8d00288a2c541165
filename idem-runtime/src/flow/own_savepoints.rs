//! The savepoints that a body makes by hand. A rollback to one does not reach what waits in memory
//! for the commit, such as a message that was published since.

use super::flush::Mark;
use super::lexer::{Token, tokens};
use crate::db::Kind;

/// Their names, oldest first, and how much was waiting when each was made.
#[derive(Default)]
pub(super) struct OwnSavepoints(Vec<(String, Mark)>);

impl OwnSavepoints {
    /// Notes what `sql` does to them `now`. False if it rolls back past something that was deferred.
    /// One that idem has not seen may be as old as the body's `start`.
    pub(super) fn follow(&mut self, sql: &str, kind: Kind, start: Mark, now: Mark) -> bool {
        let tokens: Vec<_> = tokens(sql, kind).collect();
        for statement in tokens.split(|token| *token == Token::Symbol(';')) {
            let [first, .., Token::Word(name) | Token::QuotedName(name)] = statement else {
                continue;
            };
            let found = self
                .0
                .iter()
                .rposition(|(known, _)| known.eq_ignore_ascii_case(name));
            match first.among(&["RELEASE", "ROLLBACK", "SAVEPOINT"]) {
                Some("SAVEPOINT") => self.0.push(((*name).to_owned(), now)),
                Some("RELEASE") => self.0.truncate(found.unwrap_or(0)),
                Some(_) if now.has_deferred_since(found.map_or(start, |index| self.0[index].1)) => {
                    return false;
                }
                Some(_) => self.0.truncate(found.map_or(0, |index| index + 1)),
                None => {}
            }
        }
        true
    }
}
