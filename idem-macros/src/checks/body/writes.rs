//! Whether SQL changes rows.

/// Whether any statement in `sql` does. Tokens are enough, and they are there even where parsing fails.
#[cfg(feature = "sql-checks")]
pub fn writes(sql: &str) -> bool {
    use sqlparser::tokenizer::Token;

    // A statement opens the text, or follows a semicolon or either end of a common table expression.
    crate::checks::sql::tokens::words(sql)
        .split(|it| matches!(it.token, Token::SemiColon | Token::LParen | Token::RParen))
        .any(|piece| matches!(piece, [verb, _, ..] if is_write(&verb.to_string())))
}

/// With no tokenizer at hand, only the first word is read.
#[cfg(not(feature = "sql-checks"))]
pub fn writes(sql: &str) -> bool {
    sql.split_whitespace().next().is_some_and(is_write)
}

fn is_write(verb: &str) -> bool {
    ["insert", "update", "delete", "replace", "merge", "truncate"]
        .iter()
        .any(|write| verb.eq_ignore_ascii_case(write))
}
