//! Which staged rows go out together, and in what order.

use std::any::Any;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hasher};
use std::ptr;

use super::counts::MOST_ROWS;
use super::statement::{Statement, values};
use super::values::Values;
use crate::Backend;
use crate::db::Kind;

/// The most bytes, well under MySQL's smallest packet. A larger row goes by itself.
pub(super) const MOST_BYTES: usize = 1 << 20;

pub(super) struct Row<DB: Backend> {
    pub(super) statement: &'static Statement,
    pub(super) values: Box<dyn Values<DB>>,
    pub(super) size: usize,
}

/// The rows of one statement to be sent.
pub(super) struct Run<DB: Backend> {
    pub(super) rows: Vec<Row<DB>>,
    /// How many it may have.
    room: usize,
    size: usize,
    keys: HashSet<u64>,
}

/// What a flush may do beyond joining rows that follow each other.
#[derive(Clone, Copy)]
pub(super) struct Licence {
    /// Not where MySQL would forgive in several rows what it refuses in one.
    pub(super) joins: bool,
    /// Whether an error is forgiven, because the calls of a group that fails run again alone. Only
    /// then may a row go ahead of another table's, or an upsert share a statement on PostgreSQL.
    pub(super) may_fail: bool,
}

impl<DB: Backend> Row<DB> {
    /// Types count, because sqlx prepares a text once for whichever it meets first.
    fn has_shape_of(&self, other: &Self) -> bool {
        let types = |row: &Self| (&*row.values as &dyn Any).type_id();
        let (this, that) = (self.statement, other.statement);
        (ptr::eq(this, that) || this.text == that.text) && types(self) == types(other)
    }

    /// How many like it can share a statement.
    fn room(&self, licence: Licence) -> usize {
        let Statement { row, tail, .. } = self.statement;
        let joins = licence.joins && (licence.may_fail || !self.needs_own_key());
        if !joins || values(tail).next().is_some() {
            return 1;
        }
        MOST_ROWS.min(most_parameters::<DB>() / values(row).count().max(1))
    }

    /// PostgreSQL refuses an upsert that meets one row twice.
    fn needs_own_key(&self) -> bool {
        DB::KIND == Kind::Postgres && self.statement.updates
    }

    fn key(&self) -> Option<u64> {
        (self.needs_own_key() && !self.statement.key.is_empty()).then(|| {
            let mut hasher = DefaultHasher::new();
            for &index in self.statement.key {
                self.values.hash(index, &mut hasher);
            }
            hasher.finish()
        })
    }
}

impl<DB: Backend> Run<DB> {
    pub(super) fn statement(&self) -> &'static Statement {
        self.rows[0].statement
    }

    fn takes(&self, row: &Row<DB>, key: Option<u64>) -> bool {
        self.rows.len() < self.room
            && self.rows[0].has_shape_of(row)
            && self.size + row.size <= MOST_BYTES
            && key.is_none_or(|key| !self.keys.contains(&key))
    }
}

pub(super) fn most_parameters<DB: Backend>() -> usize {
    if DB::KIND == Kind::Sqlite {
        32_766
    } else {
        65_535
    }
}

/// The rows of one table keep their order.
pub(super) fn runs<DB: Backend>(rows: Vec<Row<DB>>, licence: Licence) -> Vec<Run<DB>> {
    /// Keeps planning linear where rows cannot be joined.
    const FURTHEST: usize = 32;
    let mut runs: Vec<Run<DB>> = Vec::new();
    for row in rows {
        let passes = |run: &Run<DB>| {
            let (this, that) = (row.statement, run.statement());
            licence.may_fail && this.table != that.table && !this.skips_errors && !that.skips_errors
        };
        let key = row.key();
        let nearest = runs
            .iter_mut()
            .rev()
            .take(FURTHEST)
            .find(|run| !passes(run));
        match nearest.filter(|run| run.takes(&row, key)) {
            Some(run) => {
                run.size += row.size;
                run.keys.extend(key);
                run.rows.push(row);
            }
            None => runs.push(Run {
                room: row.room(licence),
                size: row.size,
                keys: key.into_iter().collect(),
                rows: vec![row],
            }),
        }
    }
    runs
}
