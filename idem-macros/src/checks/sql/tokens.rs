//! SQL as tokens, for finding the clauses of a statement that does not parse.

use sqlparser::dialect::{Dialect, GenericDialect};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

pub type Tokens = [TokenWithSpan];

/// Without spaces and comments. After an error, those before it, as `Err`.
pub fn tokenize(
    dialect: &dyn Dialect,
    sql: &str,
) -> Result<Vec<TokenWithSpan>, Vec<TokenWithSpan>> {
    let mut tokens = Vec::new();
    let result = Tokenizer::new(dialect, sql).tokenize_with_location_into_buf(&mut tokens);
    tokens.retain(|it| !matches!(it.token, Token::Whitespace(_)));
    if result.is_ok() {
        Ok(tokens)
    } else {
        Err(tokens)
    }
}

/// As many tokens as can be read of `sql`, in no dialect's own way.
pub fn words(sql: &str) -> Vec<TokenWithSpan> {
    tokenize(&GenericDialect, sql).unwrap_or_else(|start| start)
}

/// Whether `token` is one of the space-separated `spellings`, and not in quotes.
pub fn is(token: &TokenWithSpan, spellings: &str) -> bool {
    let text = match &token.token {
        Token::Word(word) if word.quote_style.is_none() => &*word.value,
        Token::Comma => ",",
        Token::SemiColon => ";",
        _ => return false,
    };
    spellings.split(' ').any(|it| it.eq_ignore_ascii_case(text))
}

/// Each token outside brackets, and each pair of brackets with what it holds.
pub fn items(tokens: &Tokens) -> impl Iterator<Item = &Tokens> {
    let mut depth = 0_usize;
    tokens.split_inclusive(move |it| {
        match it.token {
            Token::LParen | Token::LBracket => depth += 1,
            Token::RParen | Token::RBracket => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0
    })
}

/// What an item holds, if it is in parentheses.
pub fn inside(item: &Tokens) -> Option<&Tokens> {
    match item {
        [open, inside @ .., close] if *open == Token::LParen && *close == Token::RParen => {
            Some(inside)
        }
        _ => None,
    }
}

/// Where each item starts.
pub fn starts(tokens: &Tokens) -> impl Iterator<Item = usize> {
    items(tokens).scan(0, |next, item| {
        Some(std::mem::replace(next, *next + item.len()))
    })
}

/// What stands before and after the first `phrase` outside brackets.
pub fn split_once<'t>(tokens: &'t Tokens, phrase: &str) -> Option<(&'t Tokens, &'t Tokens)> {
    let length = phrase.split(' ').count();
    starts(tokens).find_map(|at| {
        let (found, after) = tokens[at..].split_at_checked(length)?;
        let mut pairs = found.iter().zip(phrase.split(' '));
        pairs
            .all(|(token, word)| is(token, word))
            .then_some((&tokens[..at], after))
    })
}

/// What stands before `phrase`, or everything.
pub fn before<'t>(tokens: &'t Tokens, phrase: &str) -> &'t Tokens {
    split_once(tokens, phrase).map_or(tokens, |(start, _)| start)
}

/// The pieces between each `separator` outside brackets.
pub fn split<'t>(mut tokens: &'t Tokens, separator: &str) -> Vec<&'t Tokens> {
    let mut pieces = Vec::new();
    while let Some((piece, rest)) = split_once(tokens, separator) {
        pieces.push(piece);
        tokens = rest;
    }
    pieces.push(tokens);
    pieces
}
