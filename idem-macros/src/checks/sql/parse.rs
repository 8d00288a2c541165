//! From a literal to its statements, in whichever dialect reads it.

use sqlparser::ast::Statement;
use sqlparser::dialect::{Dialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::parser::Parser;
use syn::LitStr;

use crate::signature::{Shape, is_named};

/// A chain such as `a + b + c` parses into a tree as deep as it is long, and walking one that is much
/// deeper than this overflows rustc's stack.
const MOST_OPERATORS: usize = 300;

pub fn parse(shape: &Shape, literal: &LitStr) -> Option<Vec<Statement>> {
    let sql = literal.value();
    dialects(shape)
        .iter()
        .find_map(|dialect| parse_as(*dialect, &sql))
}

pub fn parse_as(dialect: &dyn Dialect, sql: &str) -> Option<Vec<Statement>> {
    let sql = Some(sql).filter(|sql| operators(sql) <= MOST_OPERATORS)?;
    Parser::parse_sql(dialect, sql).ok()
}

/// Roughly how many operators in `sql` can be chained.
fn operators(sql: &str) -> usize {
    let is_operator = |word: &&str| {
        ["and", "or", "union", "except", "intersect"]
            .iter()
            .any(|it| word.eq_ignore_ascii_case(it))
    };
    let words = sql
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(is_operator);
    words.count()
        + sql
            .matches(['+', '-', '*', '/', '%', '|', '&', '^'])
            .count()
}

/// Every dialect, with the handler's own first: they read quotes differently.
fn dialects(shape: &Shape) -> [&'static dyn Dialect; 3] {
    let is = |name| is_named(&shape.database, name);
    let mut dialects: [&dyn Dialect; 3] =
        [&SQLiteDialect {}, &PostgreSqlDialect {}, &MySqlDialect {}];
    dialects.swap(
        0,
        if is("MySql") {
            2
        } else {
            usize::from(is("Postgres"))
        },
    );
    dialects
}
