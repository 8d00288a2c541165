//! The tables that the SQL of a `versioned` handler writes.

use std::ops::ControlFlow;

use sqlparser::ast::{
    FromTable, Insert, OnConflictAction, OnInsert, SqliteOnConflict, Statement, TableObject,
    visit_statements,
};

use super::parse::parse;
use super::{last_name, table_names};
use crate::checks::text::Sql;
use crate::model::Strategy;
use crate::signature::Shape;

/// Each table, with whether the statement may change or remove rows that are there.
pub fn written(strategy: Strategy, shape: &Shape, sql: &[Sql]) -> Vec<(String, bool)> {
    if strategy != Strategy::Versioned {
        return Vec::new();
    }
    let mut tables = Vec::new();
    for sql in sql.iter().filter(|sql| sql.text.is_whole) {
        let _ = visit_statements(&parse(shape, &sql.text.value).statements, |statement| {
            tables.extend(target(statement));
            ControlFlow::<()>::Continue(())
        });
    }
    tables.sort();
    tables.dedup();
    tables
}

fn target(statement: &Statement) -> Option<(String, bool)> {
    let changed = match statement {
        Statement::Insert(insert) => {
            let TableObject::TableName(table) = &insert.table else {
                return None;
            };
            return Some((last_name(table), overwrites(insert)));
        }
        Statement::Update(update) => &update.table.relation,
        Statement::Merge(merge) => &merge.table,
        Statement::Delete(delete) => {
            let (FromTable::WithFromKeyword(tables) | FromTable::WithoutKeyword(tables)) =
                &delete.from;
            &tables.first()?.relation
        }
        _ => return None,
    };
    Some((table_names(changed)?.0, true))
}

fn overwrites(insert: &Insert) -> bool {
    match &insert.on {
        Some(OnInsert::OnConflict(conflict)) => conflict.action != OnConflictAction::DoNothing,
        Some(_) => true,
        None => insert.replace_into || insert.or == Some(SqliteOnConflict::Replace),
    }
}
