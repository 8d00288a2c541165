//! From a text to its statements, in whichever dialect reads it.

use sqlparser::ast::Statement;
use sqlparser::dialect::{Dialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::salvage::salvage;
use super::tokens::{Tokens, is, tokenize};
use crate::signature::{Shape, is_named};

/// A chain such as `a + b + c` parses into a tree as deep as it is long, and walking one that is much
/// deeper than this overflows rustc's stack.
const MOST_OPERATORS: usize = 300;
/// The parser's own limit is too high for a build without optimisation, as that of a macro is.
const MOST_NESTED: isize = 16;

pub struct Parsed {
    pub statements: Vec<Statement>,
    /// Where each `?` stands, in the order in which values are bound.
    pub marks: Vec<Location>,
}

/// The statements of `sql`, less whatever in them no dialect reads.
pub fn parse(shape: &Shape, sql: &str) -> Parsed {
    let dialects = dialects(shape);
    let whole = dialects.iter().find_map(|dialect| {
        let tokens = tokenize(*dialect, sql).ok()?;
        Some((parse_tokens(*dialect, &tokens)?, tokens))
    });
    let (statements, tokens) = whole.unwrap_or_else(|| {
        let tokens = tokenize(dialects[0], sql).unwrap_or_else(|start| start);
        let parse = |part: &Tokens| dialects.iter().find_map(|it| parse_tokens(*it, part));
        (salvage(&tokens, &parse), tokens)
    });
    let is_mark =
        |it: &&TokenWithSpan| matches!(&it.token, Token::Placeholder(text) if text == "?");
    let marks = tokens.iter().filter(is_mark).map(|mark| mark.span.start);
    Parsed {
        statements,
        marks: marks.collect(),
    }
}

/// The statements of `sql`, if `dialect` reads all of it.
pub fn parse_as(dialect: &dyn Dialect, sql: &str) -> Option<Vec<Statement>> {
    parse_tokens(dialect, &tokenize(dialect, sql).ok()?)
}

fn parse_tokens(dialect: &dyn Dialect, tokens: &Tokens) -> Option<Vec<Statement>> {
    let mut depths = tokens.iter().scan(0, |depth, token| {
        *depth += isize::from(*token == Token::LParen) - isize::from(*token == Token::RParen);
        Some(*depth)
    });
    let operators = tokens.iter().filter(|token| may_chain(token));
    if operators.count() > MOST_OPERATORS || depths.any(|depth| depth > MOST_NESTED) {
        return None;
    }
    let mut parser = Parser::new(dialect).with_tokens_with_locations(tokens.to_vec());
    let statements = parser.parse_statements().ok()?;
    // It stops without an error at an `END`.
    (*parser.peek_token_ref() == Token::EOF).then_some(statements)
}

/// Roughly, whether it is an operator.
fn may_chain(token: &TokenWithSpan) -> bool {
    match token.token {
        Token::Word(_) => is(token, "and or union except intersect"),
        Token::Comma
        | Token::DoubleColon
        | Token::Eq
        | Token::LParen
        | Token::RParen
        | Token::Number(..)
        | Token::Period
        | Token::Placeholder(_)
        | Token::SingleQuotedString(_) => false,
        _ => true,
    }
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
