//! On PostgreSQL, a few prepared statements that serve every number of rows.
//!
//! Each has room for more rows than it is given, and a `LIMIT` that leaves the filler out. A
//! statement for the exact number would be parsed and planned anew, in a round trip of its own.

use std::fmt::Write as _;

use sqlx::error::BoxDynError;

use super::counts::MOST_ROWS;
use super::plan::{Run, most_parameters};
use super::statement::{Piece, Statement, values};
use crate::Backend;
use crate::db::Kind;

const SIZES: [usize; 5] = [8, 32, 128, 256, MOST_ROWS];
/// More would cost as much to send as a statement does to plan.
const MOST_FILLER_BYTES: usize = 16 << 10;

/// The statement for `run` with its values bound, if it can be padded.
pub(super) fn padded<DB: Backend>(
    run: &Run<DB>,
    arguments: &mut DB::Arguments,
) -> Result<Option<String>, BoxDynError> {
    if DB::KIND != Kind::Postgres {
        return Ok(None);
    }
    let (statement, count) = (run.statement(), run.rows.len());
    let Some(shape) = Shape::of(statement, count) else {
        return Ok(None);
    };
    let fillers = shape.room - count;
    let filler = run
        .rows
        .iter()
        .min_by_key(|row| row.size)
        .expect("a run has rows");
    if fillers * filler.size > MOST_FILLER_BYTES
        || shape.room * shape.width >= most_parameters::<DB>()
    {
        return Ok(None);
    }
    for row in run.rows.iter().chain(std::iter::repeat_n(filler, fillers)) {
        for index in 0..shape.width {
            row.values.bind(index, arguments)?;
        }
    }
    DB::bind(i64::try_from(count)?.into(), arguments)?;
    Ok(Some(shape.sql(statement)))
}

struct Shape {
    /// What precedes `VALUES`.
    insert: &'static str,
    /// The row without its parentheses, on the columns of a `VALUES` list.
    selected: String,
    /// For how many rows, of how many values.
    room: usize,
    width: usize,
}

impl Shape {
    /// `None` unless the statement's row means the same as the list of a `SELECT`.
    fn of(statement: &Statement, count: usize) -> Option<Self> {
        let room = SIZES.into_iter().find(|&size| count > 1 && size >= count)?;
        let head = statement.head.trim_end();
        let (insert, keyword) = head.split_at_checked(head.len().checked_sub("VALUES".len())?)?;
        let mut row = String::new();
        for piece in statement.row {
            let _ = match piece {
                Piece::Text(text) => row.write_str(text),
                Piece::Value(index) => write!(row, "column{}", index + 1),
            };
        }
        let selected = row.strip_prefix('(')?.strip_suffix(')')?;
        // These take their meaning from their column, which only `VALUES` lets them.
        let needs_column = |item: &str| {
            item.trim_start().starts_with('(') || item.contains("DEFAULT") || item.contains("ROW")
        };
        let is_selectable = !selected.to_ascii_uppercase().split(',').any(needs_column);
        let shape = Self {
            insert,
            selected: selected.to_owned(),
            room,
            width: values(statement.row).max()? + 1,
        };
        (keyword.eq_ignore_ascii_case("VALUES") && is_selectable).then_some(shape)
    }

    fn sql(&self, statement: &Statement) -> String {
        let mut sql = format!("{} SELECT {} FROM (VALUES (", self.insert, self.selected);
        let parameters = self.room * self.width;
        for number in 1..=parameters {
            let after = match number {
                _ if number == parameters => ")",
                _ if number % self.width == 0 => "),(",
                _ => ",",
            };
            let _ = write!(sql, "${number}{after}");
        }
        let _ = write!(sql, " LIMIT ${}) AS staged ", parameters + 1);
        // A run of several rows has no value there.
        sql.extend(statement.tail.iter().filter_map(Piece::text));
        sql
    }
}
