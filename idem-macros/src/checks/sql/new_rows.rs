//! The values of an inserted row that differ from one delivery to the next.

use sqlparser::ast::{
    ConflictTarget, Expr, Insert, OnInsert, SelectItem, SetExpr, Statement, Value,
};
use sqlparser::tokenizer::Location;

use super::parse::parse;
use super::{contains, last_name};
use crate::checks::text::Text;
use crate::signature::Shape;
use crate::words::is_among;

const FRESH: &str = "clock_timestamp current_timestamp gen_random_uuid nextval now rand random randomblob \
    uuid uuid_generate_v1 uuid_generate_v4 uuid_generate_v7 uuid_short uuid_v4 uuid_v7 uuidv4 uuidv7";

/// The values that are bound to one text.
pub struct Binds<'a> {
    /// The positions of those that are new at each delivery.
    pub fresh: &'a [usize],
    pub marks: &'a [Location],
}

/// A column of the conflict target that gets a new value each time, so that no copy ever conflicts.
pub fn fresh_target(insert: &Insert, binds: &Binds) -> Option<String> {
    let Some(OnInsert::OnConflict(conflict)) = &insert.on else {
        return None;
    };
    let ConflictTarget::Columns { columns, .. } = conflict.conflict_target.as_ref()? else {
        return None;
    };
    let mut names = columns.iter().map(|column| column.value.to_lowercase());
    names.find(|name| inserted(insert, name).is_some_and(|value| binds.is_fresh(value)))
}

impl Binds<'_> {
    fn is_fresh(&self, value: &Expr) -> bool {
        match value {
            Expr::Cast { expr, .. } | Expr::Nested(expr) => self.is_fresh(expr),
            Expr::Value(value) => {
                let position = match &value.value {
                    Value::Placeholder(text) if text == "?" => {
                        self.marks.iter().position(|mark| *mark == value.span.start)
                    }
                    Value::Placeholder(text) => {
                        let number = text.trim_start_matches(['$', '?']).parse::<usize>();
                        number.ok().and_then(|number| number.checked_sub(1))
                    }
                    _ => None,
                };
                position.is_some_and(|position| self.fresh.contains(&position))
            }
            // SQLite's way to a random id is `lower(hex(randomblob(16)))`.
            Expr::Function(outer) if ["hex", "lower"].contains(&&*last_name(&outer.name)) => {
                contains(value, draws)
            }
            _ => draws(value),
        }
    }
}

fn draws(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(it) if is_among(FRESH, &last_name(&it.name)))
}

/// What the first row of `insert` gives for the column called `name`.
pub fn inserted<'i>(insert: &'i Insert, name: &str) -> Option<&'i Expr> {
    let at = insert.columns.iter().position(|it| last_name(it) == name)?;
    match &*insert.source.as_ref()?.body {
        SetExpr::Values(values) => values.rows.first()?.get(at),
        _ => None,
    }
}

/// The name and the position under which `sql` returns an id that the database gave a new row.
pub fn generated(shape: &Shape, sql: &Text) -> Vec<String> {
    if !sql.is_whole || !sql.value.to_lowercase().contains("returning") {
        return Vec::new();
    }
    let parsed = parse(shape, &sql.value);
    let [Statement::Insert(insert)] = &parsed.statements[..] else {
        return Vec::new();
    };
    let is_listed = insert
        .columns
        .iter()
        .any(|column| last_name(column) == "id");
    if insert.columns.is_empty() || is_listed && !inserted(insert, "id").is_some_and(draws) {
        return Vec::new();
    }
    let mut returned = insert.returning.iter().flatten().enumerate();
    let id = returned.find_map(|(at, item)| match item {
        SelectItem::Wildcard(_) => Some(vec!["id".to_owned()]),
        SelectItem::UnnamedExpr(Expr::Identifier(name))
            if name.value.eq_ignore_ascii_case("id") =>
        {
            Some(vec!["id".to_owned(), at.to_string()])
        }
        _ => None,
    });
    id.unwrap_or_default()
}
