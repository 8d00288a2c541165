//! Finds the assignments that move a column further each time they run.

use sqlparser::ast::{
    Assignment, AssignmentTarget, BinaryOperator as Op, Expr, Function, FunctionArg,
    FunctionArgExpr, FunctionArguments, Insert, ObjectName, Query, Select, SelectItem, SetExpr,
    UnaryOperator, Value,
};

use super::new_rows::inserted;
use super::{contains, last_name, table_names};
use crate::words::is_among;

/// Functions whose result differs from their argument however often they are applied.
const ACCUMULATING: &str = "adddate addtime array_append array_cat array_prepend concat concat_ws date_add \
    date_sub json_array_append json_array_insert json_merge_preserve jsonb_insert pow power subdate subtime \
    timestampadd";

/// An assignment that builds on the column's old value.
pub struct Relative {
    pub assignment: String,
    /// The step comes from the message, as in `n = n + $1`.
    pub by_bound_value: bool,
    /// The statement makes its own `WHERE` false, so a second run finds no row.
    pub happens_once: bool,
}

/// The row that a statement updates.
#[derive(Clone)]
pub struct Row<'a> {
    pub table: String,
    pub alias: Option<String>,
    pub filter: Option<&'a Expr>,
    pub ctes: &'a [(String, Query)],
    /// The statement, if it is an upsert.
    pub insert: Option<&'a Insert>,
}

impl Row<'_> {
    pub fn relative(&self, assignments: &[Assignment]) -> Vec<Relative> {
        let assignments: Vec<_> = assignments.iter().flat_map(one_by_one).collect();
        let happens_once = self
            .filter
            .is_some_and(|filter| self.is_made_false(filter, &assignments));
        let relative = assignments.iter().filter_map(|(target, value)| {
            let column = self.column(target);
            let step = column.step(value)?;
            Some(Relative {
                assignment: format!("{target} = {value}"),
                by_bound_value: contains(step, |expr| self.is_bound(expr, &column)),
                happens_once,
            })
        });
        relative.collect()
    }

    fn column(&self, target: &ObjectName) -> Column<'_> {
        // MySQL updates several tables at once, and then each target names its own.
        let own = target
            .0
            .iter()
            .rev()
            .nth(1)
            .and_then(|table| table.as_ident());
        let mut tables = match own {
            Some(table) => vec![table.value.to_lowercase()],
            None => vec![self.alias.clone().unwrap_or_else(|| self.table.clone())],
        };
        let rereads = self
            .ctes
            .iter()
            .filter(|(_, query)| select(query).and_then(|it| self.reread_as(it)).is_some());
        tables.extend(rereads.map(|(name, _)| name.clone()));
        Column {
            row: self,
            name: last_name(target),
            tables,
            unqualified: true,
        }
    }

    /// The name under which `select` reads this very row again, if it does.
    fn reread_as(&self, select: &Select) -> Option<String> {
        let (table, alias) = table_names(&select.from.first()?.relation)?;
        let is_same_row = select.selection.is_none() || select.selection.as_ref() == self.filter;
        (table == self.table && is_same_row).then(|| alias.unwrap_or(table))
    }

    /// Whether `expr` is a bound value, or a column of the incoming row that may hold one.
    fn is_bound(&self, expr: &Expr, column: &Column) -> bool {
        let incoming = match expr {
            Expr::Function(function) if is_incoming(function) => {
                arguments(function).pop().and_then(column_names)
            }
            _ => column_names(expr)
                .filter(|(table, _)| table.as_ref().is_some_and(|it| !column.tables.contains(it))),
        };
        is_placeholder(expr)
            || incoming.is_some_and(|(_, name)| {
                self.insert
                    .and_then(|insert| inserted(insert, &name))
                    .is_none_or(|value| contains(value, is_placeholder))
            })
    }

    /// Whether `condition` is false once `assignments` are made, as in `SET paid = TRUE WHERE NOT paid`.
    fn is_made_false(&self, condition: &Expr, assignments: &[(&ObjectName, &Expr)]) -> bool {
        let sets = |tested: &Expr, to: &dyn Fn(&Column, &Expr) -> bool| {
            assignments.iter().any(|(target, value)| {
                let column = self.column(target);
                column.is(tested) && to(&column, value)
            })
        };
        let is_constant = |expr: &Expr| matches!(expr, Expr::Value(_)) && !is_placeholder(expr);
        match condition {
            Expr::Nested(inner) => self.is_made_false(inner, assignments),
            Expr::BinaryOp {
                left,
                op: Op::And,
                right,
            } => self.is_made_false(left, assignments) || self.is_made_false(right, assignments),
            Expr::BinaryOp {
                left,
                op: Op::Or,
                right,
            } => self.is_made_false(left, assignments) && self.is_made_false(right, assignments),
            Expr::BinaryOp {
                left,
                op: Op::Eq,
                right,
            } => sets(left, &|column, value| {
                column.step(value).is_some()
                    || is_constant(value) && is_constant(right) && value != &**right
            }),
            Expr::BinaryOp {
                left,
                op: Op::NotEq | Op::Lt | Op::Gt,
                right,
            }
            | Expr::IsDistinctFrom(left, right) => sets(left, &|_, value| value == &**right),
            Expr::IsNull(tested) => sets(tested, &|_, value| value.to_string() != "NULL"),
            Expr::UnaryOp {
                op: UnaryOperator::Not,
                expr,
            } => sets(expr, &|_, value| {
                ["true", "1"].contains(&&*value.to_string())
            }),
            _ => false,
        }
    }
}

/// A column that is being set, and the names under which an expression can read its old value.
#[derive(Clone)]
struct Column<'a> {
    row: &'a Row<'a>,
    name: String,
    tables: Vec<String>,
    /// Inside a subquery on another table, a bare name means that table's column.
    unqualified: bool,
}

impl Column<'_> {
    fn is(&self, expr: &Expr) -> bool {
        column_names(expr).is_some_and(|(table, name)| {
            name == self.name
                && table.map_or(self.unqualified, |table| self.tables.contains(&table))
        })
    }

    /// Whether the old value flows into the result of `expr`.
    fn flows_into(&self, expr: &Expr) -> bool {
        let inside = self.inside(expr);
        self.is(expr)
            || operands(expr)
                .into_iter()
                .any(|operand| inside.flows_into(operand))
    }

    /// The part of `expr` that moves the old value.
    fn step<'e>(&self, expr: &'e Expr) -> Option<&'e Expr> {
        if accumulates(expr) {
            return self.flows_into(expr).then_some(expr);
        }
        let inside = self.inside(expr);
        operands(expr)
            .into_iter()
            .find_map(|operand| inside.step(operand))
    }

    /// The column as the operands of `expr` see it.
    fn inside(&self, expr: &Expr) -> Self {
        let mut inside = self.clone();
        if let Expr::Subquery(query) = expr
            && let Some(select) = select(query)
            && let Some(from) = select.from.first()
        {
            let reread = self.row.reread_as(select);
            let (table, alias) = table_names(&from.relation).unzip();
            let is_cte = |table: &String| *table != self.row.table && self.tables.contains(table);
            inside.unqualified = reread.is_some() || table.as_ref().is_some_and(is_cte);
            let visible = alias.flatten().or(table);
            inside
                .tables
                .retain(|table| Some(table) != visible.as_ref());
            inside.tables.extend(visible.filter(|_| inside.unqualified));
        }
        inside
    }
}

/// Splits `(a, b) = (x, y)` into its pairs.
fn one_by_one(assignment: &Assignment) -> Vec<(&ObjectName, &Expr)> {
    match (&assignment.target, &assignment.value) {
        (AssignmentTarget::ColumnName(target), value) => vec![(target, value)],
        (AssignmentTarget::Tuple(targets), Expr::Tuple(values)) => {
            targets.iter().zip(values).collect()
        }
        (AssignmentTarget::Tuple(targets), row) => targets.iter().zip(operands(row)).collect(),
    }
}

/// Whether applying the outermost operation of `expr` twice differs from applying it once.
fn accumulates(expr: &Expr) -> bool {
    match expr {
        // Merging an object into `jsonb` sets its fields.
        Expr::BinaryOp {
            op: Op::StringConcat,
            right,
            ..
        } => {
            !matches!(&**right, Expr::Function(function) if last_name(&function.name) == "jsonb_build_object")
        }
        Expr::BinaryOp { op, .. } => matches!(
            op,
            Op::Plus
                | Op::Minus
                | Op::Multiply
                | Op::Divide
                | Op::MyIntegerDivide
                | Op::PGExp
                | Op::Xor
                | Op::BitwiseXor
                | Op::PGBitwiseXor
                | Op::PGBitwiseShiftLeft
                | Op::PGBitwiseShiftRight
        ),
        Expr::UnaryOp { op, .. } => *op != UnaryOperator::Plus,
        Expr::Function(function) => {
            let name = last_name(&function.name);
            // SQLite moves a time with a modifier, as in `datetime(due, '+1 day')`.
            let is_offset = |modifier: &&Expr| {
                is_placeholder(modifier) || modifier.to_string().contains(['+', '-'])
            };
            is_among(ACCUMULATING, &name)
                || ["date", "datetime"].contains(&&*name)
                    && arguments(function).iter().skip(1).any(is_offset)
        }
        _ => false,
    }
}

/// The expressions whose values can become part of the value of `expr`. Conditions only choose among them.
fn operands(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::BinaryOp { left, right, .. } => vec![left, right],
        Expr::Nested(expr)
        | Expr::UnaryOp { expr, .. }
        | Expr::Cast { expr, .. }
        | Expr::Convert { expr, .. }
        | Expr::Ceil { expr, .. }
        | Expr::Floor { expr, .. }
        | Expr::Trim { expr, .. }
        | Expr::Substring { expr, .. } => vec![expr],
        Expr::Case {
            conditions,
            else_result,
            ..
        } => conditions
            .iter()
            .map(|when| &when.result)
            .chain(else_result.as_deref())
            .collect(),
        Expr::Function(function) if is_incoming(function) => Vec::new(),
        Expr::Function(function) => {
            let is_choice = ["if", "iif"].contains(&&*last_name(&function.name));
            arguments(function)
                .into_iter()
                .skip(usize::from(is_choice))
                .collect()
        }
        Expr::Subquery(query) => {
            let items = select(query)
                .into_iter()
                .flat_map(|select| &select.projection);
            let values = items.filter_map(|item| match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                    Some(expr)
                }
                _ => None,
            });
            values.collect()
        }
        _ => Vec::new(),
    }
}

fn arguments(function: &Function) -> Vec<&Expr> {
    let FunctionArguments::List(list) = &function.args else {
        return Vec::new();
    };
    let values = list.args.iter().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    });
    values.collect()
}

/// MySQL's `VALUES(n)` and MariaDB's `VALUE(n)`: the column of the row that was to be inserted.
fn is_incoming(function: &Function) -> bool {
    ["values", "value"].contains(&&*last_name(&function.name))
}

fn is_placeholder(expr: &Expr) -> bool {
    matches!(expr, Expr::Value(value) if matches!(value.value, Value::Placeholder(_)))
}

/// The table, if it is given, and the name of the column that `expr` is.
fn column_names(expr: &Expr) -> Option<(Option<String>, String)> {
    let parts = match expr {
        Expr::Identifier(name) => std::slice::from_ref(name),
        Expr::CompoundIdentifier(parts) => parts,
        _ => return None,
    };
    let mut names = parts.iter().rev().map(|part| part.value.to_lowercase());
    let name = names.next()?;
    Some((names.next(), name))
}

fn select(query: &Query) -> Option<&Select> {
    match &*query.body {
        SetExpr::Select(select) => Some(select),
        _ => None,
    }
}
