//! Which statements can be staged: those whose rows can wait, and can travel together.

use std::ops::ControlFlow;

use sqlparser::ast::{
    ConflictTarget, Expr, Insert, OnConflictAction, OnInsert, Query, SetExpr, Statement,
    TableObject, Visit, Visitor,
};
use sqlparser::dialect::{Dialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};

use crate::checks::sql::{last_name, parse_as};

pub struct Stageable {
    pub dialect: &'static dyn Dialect,
    pub table: String,
    /// `IGNORE` or `REPLACE`: a broken constraint is no error.
    pub skips_errors: bool,
    /// Whether a conflict updates the row.
    pub updates: bool,
    /// The places, in its column list, of the columns that a conflict is on.
    pub conflict_columns: Vec<usize>,
}

pub fn read(sql: &str) -> Result<Stageable, String> {
    let dialects: [&dyn Dialect; 3] = [&PostgreSqlDialect {}, &MySqlDialect {}, &SQLiteDialect {}];
    let parsed = dialects
        .into_iter()
        .find_map(|dialect| Some((dialect, parse_as(dialect, sql)?)));
    let why = match parsed
        .as_ref()
        .map(|(dialect, statements)| (*dialect, &statements[..]))
    {
        None => "idem cannot read this SQL, so it cannot join its rows",
        Some((dialect, [Statement::Insert(insert)])) => match (&insert.table, objection(insert)) {
            (TableObject::TableName(table), None) => {
                return Ok(describe(insert, last_name(table), dialect));
            }
            (_, objection) => objection.unwrap_or("it does not insert into a table"),
        },
        Some(_) => "only one `INSERT` or upsert can wait for other rows",
    };
    Err(format!(
        "this statement cannot be staged: {why}\nhelp: run it on `tx`, as in `sqlx::query(..).execute(&mut *tx).await?`"
    ))
}

fn objection(insert: &Insert) -> Option<&'static str> {
    if insert.returning.is_some() {
        return Some("it runs later, so nothing can read what `RETURNING` gives");
    }
    let source = insert.source.as_deref().filter(|source| {
        source.with.is_none() && source.order_by.is_none() && source.limit_clause.is_none()
    });
    match source.map(|source| &*source.body) {
        Some(SetExpr::Values(values)) if values.rows.len() == 1 => {
            let in_row = values.visit(&mut Reads).break_value();
            in_row.or_else(|| insert.on.visit(&mut Reads).break_value())
        }
        _ => Some("its values must be one row of `VALUES (..)`"),
    }
}

/// Breaks at whatever would see other data once rows are joined.
struct Reads;

impl Visitor for Reads {
    type Break = &'static str;

    fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<&'static str> {
        ControlFlow::Break("its subquery would not see the rows that are joined with it")
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<&'static str> {
        const LAST_IDS: [&str; 4] = ["currval", "last_insert_id", "last_insert_rowid", "lastval"];
        match expr {
            Expr::Function(function) if LAST_IDS.contains(&&*last_name(&function.name)) => {
                ControlFlow::Break("the last id would be that of another message's row")
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

fn describe(insert: &Insert, table: String, dialect: &'static dyn Dialect) -> Stageable {
    let update = match &insert.on {
        Some(OnInsert::OnConflict(on)) if matches!(on.action, OnConflictAction::DoUpdate(_)) => {
            Some(on)
        }
        _ => None,
    };
    let names: Vec<String> = insert.columns.iter().map(last_name).collect();
    let conflict_columns = match update.and_then(|on| on.conflict_target.as_ref()) {
        Some(ConflictTarget::Columns { columns, .. }) => {
            let place = |column: &_| {
                names.iter().position(|name| {
                    name.eq_ignore_ascii_case(ToString::to_string(column).trim_matches('"'))
                })
            };
            columns.iter().map(place).collect()
        }
        _ => None,
    };
    Stageable {
        dialect,
        table,
        skips_errors: insert.ignore || insert.replace_into || insert.or.is_some(),
        updates: update.is_some(),
        conflict_columns: conflict_columns.unwrap_or_default(),
    }
}
