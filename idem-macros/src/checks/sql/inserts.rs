//! Tells an `INSERT` that adds nothing the second time from one that adds its rows again.

use std::ops::ControlFlow;

use sqlparser::ast::{
    Expr, InTarget, Insert, Query, SetExpr, SetOperator, SqliteOnConflict, UnaryOperator,
    visit_relations,
};

use super::{contains, last_name};

pub fn is_repeatable(insert: &Insert, ctes: &[(String, Query)]) -> bool {
    insert.on.is_some()
        || insert.ignore
        || insert.replace_into
        || matches!(
            insert.or,
            Some(SqliteOnConflict::Ignore | SqliteOnConflict::Replace)
        )
        || insert
            .source
            .as_ref()
            .is_some_and(|source| may_run_dry(source, ctes))
}

/// Whether `rows` is written to come back empty once its rows exist.
fn may_run_dry(rows: &Query, ctes: &[(String, Query)]) -> bool {
    let excludes_rows = match &*rows.body {
        SetExpr::Values(_) => return false,
        SetExpr::Query(inner) => may_run_dry(inner, ctes),
        SetExpr::SetOperation { op, .. } => *op == SetOperator::Except,
        SetExpr::Select(select) => {
            // An anti-join keeps the rows for which the other side is null.
            let has_join = select.from.iter().any(|table| !table.joins.is_empty());
            contains(&select.selection, |expr| {
                is_absence_test(expr) || has_join && matches!(expr, Expr::IsNull(_))
            })
        }
        // The rows that a write returns are those that it changed, and that write is checked by itself.
        SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) => true,
        _ => false,
    };
    excludes_rows
        || visit_relations(rows, |table| {
            // An expression sees only those before it, which also ends the search in a recursive one.
            match ctes.iter().rposition(|(name, _)| *name == last_name(table)) {
                Some(at) if may_run_dry(&ctes[at].1, &ctes[..at]) => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            }
        })
        .is_break()
}

fn is_absence_test(expr: &Expr) -> bool {
    match expr {
        Expr::Exists { negated, .. }
        | Expr::In {
            negated,
            target: InTarget::Subquery(_),
            ..
        } => *negated,
        Expr::UnaryOp {
            op: UnaryOperator::Not,
            expr,
        } => contains(expr, |inner| {
            matches!(
                inner,
                Expr::Exists { .. }
                    | Expr::In {
                        target: InTarget::Subquery(_),
                        ..
                    }
            )
        }),
        _ => false,
    }
}
