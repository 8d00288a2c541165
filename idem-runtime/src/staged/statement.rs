//! A staged statement as the macro took it apart, and its SQL for some number of rows.

use std::fmt::Write as _;

use super::Counts;
use crate::db::Kind;

/// A part of a statement.
pub enum Piece {
    /// The user's own SQL.
    Text(&'static str),
    /// A parameter, for the row's value at this index.
    Value(usize),
}

impl Piece {
    pub(super) fn text(&self) -> Option<&'static str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Value(_) => None,
        }
    }
}

/// One use of `stage!`.
pub struct Statement {
    /// As it was written.
    pub text: &'static str,
    /// In lower case, without its schema.
    pub table: &'static str,
    /// What precedes the row.
    pub head: &'static str,
    /// The row, with its parentheses.
    pub row: &'static [Piece],
    /// What follows it.
    pub tail: &'static [Piece],
    /// Whether a broken constraint is no error, as under `IGNORE` or `REPLACE`.
    pub skips_errors: bool,
    /// Whether it says `ON CONFLICT DO UPDATE`.
    pub updates: bool,
    /// The values that such a conflict is on, if they are known.
    pub key: &'static [usize],
    /// What has been learned of its use.
    pub counts: Counts,
}

pub(super) fn values(pieces: &[Piece]) -> impl Iterator<Item = usize> {
    pieces.iter().filter_map(|piece| match piece {
        Piece::Value(index) => Some(*index),
        Piece::Text(_) => None,
    })
}

impl Statement {
    pub(super) fn sql(&self, rows: usize, kind: Kind) -> String {
        let (mut sql, mut parameters) = (self.head.to_owned(), 0);
        let parts = (0..rows).map(|row| (if row == 0 { "" } else { "," }, self.row));
        for (separator, pieces) in parts.chain([("", self.tail)]) {
            sql.push_str(separator);
            for piece in pieces {
                match piece {
                    Piece::Text(text) => sql.push_str(text),
                    Piece::Value(_) if kind == Kind::Postgres => {
                        parameters += 1;
                        let _ = write!(sql, "${parameters}");
                    }
                    Piece::Value(_) => sql.push('?'),
                }
            }
        }
        sql
    }
}
