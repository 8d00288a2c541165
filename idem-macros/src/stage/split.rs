//! Cuts an `INSERT` around its row, keeping the user's own text.

use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Token, Tokenizer};

#[derive(Debug, PartialEq)]
pub enum Piece {
    Text(String),
    /// The macro's value at this index.
    Value(usize),
}

#[derive(Debug, Default, PartialEq)]
pub struct Split {
    /// Up to the row's opening parenthesis.
    pub head: String,
    pub row: Vec<Piece>,
    pub tail: Vec<Piece>,
    /// For each column of the row, the one value in it.
    pub columns: Vec<Option<usize>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Head,
    /// Between `VALUES` and the row.
    Gap,
    Row,
    Tail,
}

pub fn at_its_row(sql: &str, dialect: &dyn Dialect, values: usize) -> Result<Split, String> {
    let tokens = Tokenizer::new(dialect, sql)
        .tokenize_with_location()
        .map_err(|error| error.to_string())?;
    // Beside `$1`, a `?` is PostgreSQL's operator.
    let is_numbered = tokens.iter().any(|it| is_dollar(&it.token));
    let (mut split, mut part, mut depth, mut used) = (Split::default(), Part::Head, 0, Vec::new());
    let mut in_column = Vec::new();
    for located in tokens.iter().take_while(|it| it.token != Token::SemiColon) {
        let text = &sql[offset(sql, located.span.start)..offset(sql, located.span.end)];
        let is_question =
            matches!(located.token, Token::Placeholder(_) | Token::Question) && !is_numbered;
        let is_parameter = is_question || is_dollar(&located.token);
        let value = is_parameter
            .then(|| value_index(text, &used, values))
            .transpose()?;
        used.extend(value);
        in_column.extend(value);
        depth += i32::from(located.token == Token::LParen || located.token == Token::LBracket);
        depth -= i32::from(located.token == Token::RParen || located.token == Token::RBracket);
        if part == Part::Gap && located.token == Token::LParen {
            part = Part::Row;
        }
        match part {
            Part::Head | Part::Gap => split.head.push_str(text),
            Part::Row => push(&mut split.row, text, value),
            Part::Tail => push(&mut split.tail, text, value),
        }
        match (part, &located.token, depth) {
            (Part::Head, Token::Word(word), 0)
                if [Keyword::VALUES, Keyword::VALUE].contains(&word.keyword) =>
            {
                part = Part::Gap;
            }
            // That was a name, as in `INSERT INTO value (..) VALUES`.
            (Part::Tail, Token::Word(word), 0)
                if word.keyword == Keyword::VALUES
                    && used.is_empty()
                    && is_blank(&split.tail, text) =>
            {
                let texts = split.row.drain(..).chain(split.tail.drain(..));
                split.head.extend(texts.filter_map(|piece| {
                    if let Piece::Text(text) = piece {
                        Some(text)
                    } else {
                        None
                    }
                }));
                (part, split.columns) = (Part::Gap, Vec::new());
            }
            (Part::Row, Token::Comma, 1) | (Part::Row, Token::RParen, 0) => {
                split
                    .columns
                    .push(in_column.pop().filter(|_| in_column.is_empty()));
                in_column.clear();
                part = if depth == 0 { Part::Tail } else { Part::Row };
            }
            _ => {}
        }
    }
    match (0..values).find(|index| !used.contains(index)) {
        Some(unused) => Err(format!(
            "value {} has no parameter in this statement\nhelp: remove it, or add `${}`",
            unused + 1,
            unused + 1
        )),
        None => Ok(split),
    }
}

/// To MySQL's tokenizer, `$1` is a name.
fn is_dollar(token: &Token) -> bool {
    matches!(token, Token::Placeholder(_) | Token::Word(_)) && token.to_string().starts_with('$')
}

fn is_blank(tail: &[Piece], but_for: &str) -> bool {
    matches!(tail, [Piece::Text(text)] if text.trim() == but_for)
}

/// Which of the macro's values `$2`, `?2` or `?` stands for.
fn value_index(mark: &str, used: &[usize], values: usize) -> Result<usize, String> {
    let number = match &mark[1..] {
        "" => Some(used.iter().max().map_or(1, |highest| highest + 2)),
        digits => digits.parse().ok(),
    };
    match number {
        Some(number) if (1..=values).contains(&number) => Ok(number - 1),
        Some(number) => Err(format!(
            "parameter {number} has no value: {values} follow the statement\nhelp: give one for each parameter, in order"
        )),
        None => Err(format!(
            "`{mark}` is not a parameter that idem can bind\nhelp: write `$1`, `$2` or `?`"
        )),
    }
}

fn push(pieces: &mut Vec<Piece>, text: &str, value: Option<usize>) {
    match (value, pieces.last_mut()) {
        (Some(index), _) => pieces.push(Piece::Value(index)),
        (None, Some(Piece::Text(last))) => last.push_str(text),
        (None, _) => pieces.push(Piece::Text(text.to_owned())),
    }
}

/// Lines and columns count from 1, in characters.
fn offset(sql: &str, at: Location) -> usize {
    let count = |from_one: u64| {
        usize::try_from(from_one)
            .unwrap_or(usize::MAX)
            .saturating_sub(1)
    };
    let line: usize = sql
        .split_inclusive('\n')
        .take(count(at.line))
        .map(str::len)
        .sum();
    line + sql[line..]
        .chars()
        .take(count(at.column))
        .map(char::len_utf8)
        .sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stage::stageable;

    /// Two rows of it, with each value as `<index>`.
    fn joined(sql: &str, values: usize) -> Result<String, String> {
        let split = at_its_row(sql, stageable::read(sql)?.dialect, values)?;
        let spell = |pieces: &[Piece]| -> String {
            let piece = |piece: &Piece| match piece {
                Piece::Text(text) => text.clone(),
                Piece::Value(index) => format!("<{index}>"),
            };
            pieces.iter().map(piece).collect()
        };
        Ok(format!(
            "{}{row},{row}{}",
            split.head,
            spell(&split.tail),
            row = spell(&split.row)
        ))
    }

    #[test]
    fn the_users_text_is_kept_around_the_row() {
        for (sql, values, expected) in [
            (
                "INSERT INTO t (a, b) VALUES ($2, $1);",
                2,
                "INSERT INTO t (a, b) VALUES (<1>, <0>),(<1>, <0>)",
            ),
            (
                "insert into é values\r\n('é;?', ? -- (\n)",
                1,
                "insert into é values\r\n('é;?', <0> -- (\n),('é;?', <0> -- (\n)",
            ),
            (
                "INSERT INTO value (a) VALUES (?)",
                1,
                "INSERT INTO value (a) VALUES (<0>),(<0>)",
            ),
            (
                "INSERT INTO t VALUES ($1::jsonb ? 'a', f($1, 2))",
                1,
                "INSERT INTO t VALUES (<0>::jsonb ? 'a', f(<0>, 2)),(<0>::jsonb ? 'a', f(<0>, 2))",
            ),
            (
                "INSERT INTO `t` VALUES (?) ON DUPLICATE KEY UPDATE a = VALUES(a) + ?",
                2,
                "INSERT INTO `t` VALUES (<0>),(<0>) ON DUPLICATE KEY UPDATE a = VALUES(a) + <1>",
            ),
            (
                "INSERT OR IGNORE INTO t VALUES (?2, ?1)",
                2,
                "INSERT OR IGNORE INTO t VALUES (<1>, <0>),(<1>, <0>)",
            ),
            (
                "REPLACE INTO t VALUES (DEFAULT)",
                0,
                "REPLACE INTO t VALUES (DEFAULT),(DEFAULT)",
            ),
        ] {
            assert_eq!(joined(sql, values).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn what_cannot_be_staged_says_why() {
        for (sql, values, cause) in [
            ("UPDATE t SET a = $1", 1, "only one `INSERT`"),
            (
                "INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)",
                0,
                "only one `INSERT`",
            ),
            (
                "WITH a AS (SELECT 1) INSERT INTO t VALUES (1)",
                0,
                "only one `INSERT`",
            ),
            ("INSERT INTO t VALUES ($1) RETURNING id", 1, "RETURNING"),
            ("INSERT INTO t SELECT $1", 1, "one row"),
            ("INSERT INTO t VALUES (1), (2)", 0, "one row"),
            ("INSERT INTO t DEFAULT VALUES", 0, "one row"),
            ("INSERT INTO t SET a = ?", 1, "one row"),
            (
                "INSERT INTO t VALUES ((SELECT max(a) FROM t))",
                0,
                "subquery",
            ),
            (
                "INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET b = (SELECT 1)",
                0,
                "subquery",
            ),
            ("INSERT INTO t VALUES (LAST_INSERT_ID())", 0, "last id"),
            ("INSERT INTO t VALUES (", 0, "cannot read"),
            (
                "INSERT INTO t VALUES ($1, $2)",
                1,
                "parameter 2 has no value",
            ),
            ("INSERT INTO t VALUES (?)", 2, "value 2 has no parameter"),
            ("INSERT INTO t VALUES ($name)", 1, "not a parameter"),
        ] {
            let refusal = joined(sql, values).unwrap_err();
            assert!(
                refusal.contains(cause) && refusal.contains("help:"),
                "{sql}: {refusal}"
            );
        }
    }
}
