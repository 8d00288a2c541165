//! Which staged rows go out together, and in what order.

use std::any::{Any, TypeId};
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hasher};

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
    fn shape(&self) -> (&'static str, TypeId) {
        (self.statement.text, (&*self.values as &dyn Any).type_id())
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

    fn takes(&self, row: &Row<DB>, key: Option<u64>, licence: Licence) -> bool {
        let most_parameters = if DB::KIND == Kind::Sqlite {
            32_766
        } else {
            65_535
        };
        licence.joins
            && (licence.may_fail || !row.needs_own_key())
            && self.rows[0].shape() == row.shape()
            && values(row.statement.tail).next().is_none()
            && self.rows.len() < MOST_ROWS
            && (self.rows.len() + 1) * values(row.statement.row).count() <= most_parameters
            && self.size + row.size <= MOST_BYTES
            && key.is_none_or(|key| !self.keys.contains(&key))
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
        match nearest.filter(|run| run.takes(&row, key, licence)) {
            Some(run) => {
                run.size += row.size;
                run.keys.extend(key);
                run.rows.push(row);
            }
            None => runs.push(Run {
                size: row.size,
                keys: key.into_iter().collect(),
                rows: vec![row],
            }),
        }
    }
    runs
}
