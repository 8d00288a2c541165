//! Looks in the body's SQL for writes that the strategy does not make safe.

mod assignments;
mod inserts;
mod new_rows;
mod parse;
mod salvage;
mod tables;
pub mod tokens;

use std::ops::ControlFlow;

use sqlparser::ast::{
    Expr, FromTable, MergeAction, MergeUpdateKind, ObjectName, OnConflictAction, OnInsert, Query,
    Statement, TableFactor, TableObject, Visit, Visitor, visit_expressions,
};
use syn::Error;

use self::assignments::{Relative, Row};
pub use self::new_rows::generated;
use self::new_rows::{Binds, fresh_target};
use self::parse::parse;
pub use self::parse::parse_as;
pub use self::tables::written;
use super::WAY_OUT;
use super::text::Sql;
use crate::model::Strategy;
use crate::signature::Shape;

/// At most one error for each text.
pub fn check(strategy: Strategy, shape: &Shape, sql: &[Sql]) -> Vec<Error> {
    if strategy == Strategy::DedupTable {
        return Vec::new();
    }
    let mut emptied = Vec::new();
    let mistakes = sql.iter().filter_map(|Sql { text, fresh_binds }| {
        let parsed = parse(shape, &text.value);
        let mut writes = Writes {
            strategy,
            is_whole: text.is_whole,
            binds: Binds {
                fresh: fresh_binds,
                marks: &parsed.marks,
            },
            ctes: Vec::new(),
            emptied: &mut emptied,
        };
        let problem = parsed.statements.visit(&mut writes).break_value()?;
        Some(Error::new(text.span, format!("{problem}\n{WAY_OUT}")))
    });
    mistakes.collect()
}

/// Visits every statement, those inside common table expressions too, and breaks with what is wrong.
struct Writes<'a> {
    strategy: Strategy,
    /// Otherwise a conflict clause may be among what is added at run time.
    is_whole: bool,
    binds: Binds<'a>,
    /// The common table expressions seen so far in this text.
    ctes: Vec<(String, Query)>,
    /// The tables that the body has deleted from so far.
    emptied: &'a mut Vec<String>,
}

impl Visitor for Writes<'_> {
    type Break = String;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables);
        self.ctes
            .extend(ctes.map(|cte| (cte.alias.name.value.to_lowercase(), (*cte.query).clone())));
        ControlFlow::Continue(())
    }

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<String> {
        if let Statement::Delete(delete) = statement {
            let (FromTable::WithFromKeyword(tables) | FromTable::WithoutKeyword(tables)) =
                &delete.from;
            self.emptied.extend(
                tables
                    .iter()
                    .filter_map(|table| Some(table_names(&table.relation)?.0)),
            );
        }
        let relative = self
            .relative_updates(statement)
            .iter()
            .find_map(|update| self.explain(update));
        match relative.or_else(|| self.repeated_insert(statement)) {
            Some(problem) => ControlFlow::Break(problem),
            None => ControlFlow::Continue(()),
        }
    }
}

impl Writes<'_> {
    fn relative_updates(&self, statement: &Statement) -> Vec<Relative> {
        let row = |(table, alias), filter| Row {
            table,
            alias,
            filter,
            ctes: &self.ctes,
            insert: None,
        };
        match statement {
            Statement::Update(update) => table_names(&update.table.relation)
                .map(|names| row(names, update.selection.as_ref()).relative(&update.assignments))
                .unwrap_or_default(),
            Statement::Insert(insert) => {
                let (TableObject::TableName(table), Some(on)) = (&insert.table, &insert.on) else {
                    return Vec::new();
                };
                let (assignments, filter) = match on {
                    OnInsert::DuplicateKeyUpdate(assignments) => (assignments, None),
                    OnInsert::OnConflict(conflict) => match &conflict.action {
                        OnConflictAction::DoUpdate(update) => {
                            (&update.assignments, update.selection.as_ref())
                        }
                        OnConflictAction::DoNothing => return Vec::new(),
                    },
                    _ => return Vec::new(),
                };
                let alias = insert
                    .table_alias
                    .as_ref()
                    .map(|alias| alias.alias.value.to_lowercase());
                Row {
                    insert: Some(insert),
                    ..row((last_name(table), alias), filter)
                }
                .relative(assignments)
            }
            Statement::Merge(merge) => {
                let updates = merge
                    .clauses
                    .iter()
                    .filter_map(|clause| match &clause.action {
                        MergeAction::Update(update) => match &update.kind {
                            MergeUpdateKind::Set(assignments) => Some(
                                row(table_names(&merge.table)?, clause.predicate.as_ref())
                                    .relative(assignments),
                            ),
                            MergeUpdateKind::Wildcard => None,
                        },
                        _ => None,
                    });
                updates.flatten().collect()
            }
            _ => Vec::new(),
        }
    }

    fn explain(&self, update: &Relative) -> Option<String> {
        let Relative {
            assignment,
            by_bound_value,
            happens_once,
        } = update;
        let assignment = assignment.replace(char::is_control, " ");
        match self.strategy {
            Strategy::Natural if !happens_once => Some(format!(
                "`{assignment}` builds on the old value, and \"natural\" runs the handler for every copy, \
                 so each redelivery would apply it again\n\
                 help: use `strategy = \"dedup_table\"`, or set the column to a value from the message"
            )),
            Strategy::Versioned if *by_bound_value => Some(format!(
                "`{assignment}` applies a change from the message, and \"versioned\" skips a message that \
                 arrives after a newer one, so its change would be lost\n\
                 help: use `strategy = \"dedup_table\"`, or set the column to the whole new value"
            )),
            _ => None,
        }
    }

    fn repeated_insert(&self, statement: &Statement) -> Option<String> {
        let (Strategy::Natural, Statement::Insert(insert)) = (self.strategy, statement) else {
            return None;
        };
        let TableObject::TableName(table) = &insert.table else {
            return None;
        };
        // Deleting rows and then inserting them again is a way to set them.
        if !self.is_whole || self.emptied.contains(&last_name(table)) {
            return None;
        }
        if let Some(column) = fresh_target(insert, &self.binds) {
            return Some(format!(
                "`{}` gets a random value or the time, so this `INSERT` never meets its conflict, and \"natural\" \
                 runs the handler for every copy, so each redelivery would add a row to `{}`\n\
                 help: put the conflict on an id from the message, or use `strategy = \"dedup_table\"`",
                column.escape_debug(),
                last_name(table).escape_debug()
            ));
        }
        if inserts::is_repeatable(insert, &self.ctes) {
            return None;
        }
        Some(format!(
            "this `INSERT` has no conflict clause, and \"natural\" runs the handler for every copy, so each \
             redelivery would add a row to `{}`, or fail on its unique key for ever\n\
             help: add `ON CONFLICT DO NOTHING` (MySQL: `ON DUPLICATE KEY UPDATE id = id`) over a unique key, \
             or use `strategy = \"dedup_table\"`",
            last_name(table).escape_debug()
        ))
    }
}

/// `accounts` for `public."Accounts"`.
pub fn last_name(name: &ObjectName) -> String {
    let last = name.0.last().and_then(|part| part.as_ident());
    last.map(|ident| ident.value.to_lowercase())
        .unwrap_or_default()
}

/// A table's name and its alias.
fn table_names(table: &TableFactor) -> Option<(String, Option<String>)> {
    let TableFactor::Table { name, alias, .. } = table else {
        return None;
    };
    Some((
        last_name(name),
        alias.as_ref().map(|alias| alias.name.value.to_lowercase()),
    ))
}

/// Whether any expression in `node`, at any depth, is `wanted`.
fn contains(node: &impl Visit, wanted: impl Fn(&Expr) -> bool) -> bool {
    let stop_if_wanted = |expr: &Expr| {
        if wanted(expr) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    visit_expressions(node, stop_if_wanted).is_break()
}
