//! Splits SQL into words, as its database would. It runs on every query, so it reads no grammar.

use crate::db::Kind;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A keyword or a bare name.
    Word(&'a str),
    QuotedName(&'a str),
    Text(&'a str),
    /// Text in dollar quotes, which is usually code.
    Block(&'a str),
    Symbol(char),
}

impl Token<'_> {
    pub(super) fn among(self, words: &[&'static str]) -> Option<&'static str> {
        let Token::Word(word) = self else { return None };
        words
            .iter()
            .copied()
            .find(|known| known.eq_ignore_ascii_case(word))
    }
}

pub(super) struct Tokens<'a> {
    rest: &'a str,
    kind: Kind,
}

pub(super) fn tokens(sql: &str, kind: Kind) -> Tokens<'_> {
    Tokens { rest: sql, kind }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        self.skip_comments();
        let (sql, is_mysql) = (self.rest, self.kind == Kind::MySql);
        let first = sql.chars().next()?;
        self.rest = &sql[first.len_utf8()..];
        Some(match first {
            '\'' => Token::Text(self.until(b'\'', is_mysql)),
            'E' | 'e' if self.kind == Kind::Postgres && self.rest.starts_with('\'') => {
                self.rest = &self.rest[1..];
                Token::Text(self.until(b'\'', true))
            }
            '"' => Token::QuotedName(self.until(b'"', is_mysql)),
            '`' => Token::QuotedName(self.until(b'`', false)),
            '[' if self.kind == Kind::Sqlite => Token::QuotedName(self.until(b']', false)),
            '$' if self.kind == Kind::Postgres => {
                self.block(sql).map_or(Token::Symbol('$'), Token::Block)
            }
            _ if is_in_word(first) => {
                let end = sql
                    .find(|c| !is_in_word(c) && c != '$')
                    .unwrap_or(sql.len());
                self.rest = &sql[end..];
                Token::Word(&sql[..end])
            }
            _ => Token::Symbol(first),
        })
    }
}

impl<'a> Tokens<'a> {
    fn skip_comments(&mut self) {
        let is_mysql = self.kind == Kind::MySql;
        loop {
            self.rest = self.rest.trim_start();
            self.rest = match self.rest.as_bytes() {
                [b'-', b'-', next, ..] if is_mysql && !next.is_ascii_whitespace() => return,
                [b'-', b'-', ..] => self.after_line(),
                [b'#', ..] if is_mysql => self.after_line(),
                // MySQL runs what such a comment holds.
                [b'/', b'*', b'!', ..] if is_mysql => {
                    self.rest[3..].trim_start_matches(|c: char| c.is_ascii_digit())
                }
                [b'/', b'*', ..] => self.after_comment(),
                _ => return,
            };
        }
    }

    fn after_line(&self) -> &'a str {
        self.rest.split_once('\n').map_or("", |(_, rest)| rest)
    }

    fn after_comment(&self) -> &'a str {
        let (mut depth, mut at) = (1, 2);
        while depth > 0 {
            (depth, at) = match &self.rest.as_bytes()[at..] {
                [] => return "",
                [b'*', b'/', ..] => (depth - 1, at + 2),
                [b'/', b'*', ..] if self.kind == Kind::Postgres => (depth + 1, at + 2),
                _ => (depth, at + 1),
            };
        }
        &self.rest[at..]
    }

    fn until(&mut self, quote: u8, has_escapes: bool) -> &'a str {
        let (text, mut at) = (self.rest, 0);
        loop {
            at += match text.as_bytes().get(at..).unwrap_or_default() {
                [] => return std::mem::take(&mut self.rest),
                [b'\\', ..] if has_escapes => 2,
                [one, two, ..] if *one == quote && *two == quote => 2,
                [one, ..] if *one == quote => break,
                _ => 1,
            };
        }
        self.rest = &text[at + 1..];
        &text[..at]
    }

    /// `sql` begins with `$`, which opens a block unless it is a parameter's.
    fn block(&mut self, sql: &'a str) -> Option<&'a str> {
        let tag = self.rest.split(|c| !is_in_word(c)).next()?;
        let quote = sql
            .get(..tag.len() + 2)
            .filter(|quote| quote.ends_with('$'))?;
        let (block, rest) = sql[quote.len()..].split_once(quote)?;
        self.rest = rest;
        Some(block)
    }
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
