//! Spotting the statements that a body may not send, or may not send in a group.

use std::collections::HashSet;

use super::lexer::{Token, tokens};
use crate::db::Kind;
use crate::tables::catalog::Object;

/// The first words of statements that cannot end a transaction.
pub(super) const PLAIN: &[&str] = &["DELETE", "INSERT", "REPLACE", "SELECT", "UPDATE", "WITH"];

/// Whether `sql` is sure to be one such statement, however the server reads its quotes.
pub(super) fn is_plain(sql: &str, kind: Kind, is_prepared: bool) -> bool {
    // SQLite's driver prepares a script piece by piece.
    let is_single = is_prepared && kind != Kind::Sqlite || !sql.contains(';');
    is_single
        && tokens(sql, kind)
            .next()
            .is_some_and(|first| first.among(PLAIN).is_some())
}

/// The first word of the first statement in `sql` that ends a transaction.
pub(super) fn ending_keyword(
    sql: &str,
    kind: Kind,
    implicit_commits: &[&'static str],
) -> Option<&'static str> {
    const EXPLICIT: &[&str] = &["ABORT", "COMMIT", "END", "ROLLBACK"];
    /// As in `ROLLBACK TO`, `CREATE TEMPORARY TABLE`, and MariaDB's `BEGIN NOT ATOMIC`.
    const HARMLESS: &[&str] = &["TO", "TEMPORARY", "ATOMIC"];
    /// Statements whose own bodies may hold semicolons.
    const COMPOUND: &[&str] = &["BEGIN", "CREATE"];
    let mut tokens = tokens(sql, kind);
    loop {
        let first = tokens.find(|token| *token != Token::Symbol(';'))?;
        let mut statement = tokens
            .by_ref()
            .take_while(|token| *token != Token::Symbol(';'))
            .fuse();
        let keyword = first
            .among(EXPLICIT)
            .or_else(|| first.among(implicit_commits));
        if keyword.is_some()
            && statement
                .by_ref()
                .take(3)
                .all(|word| word.among(HARMLESS).is_none())
        {
            return keyword;
        }
        if first.among(COMPOUND).is_some() || !sql.contains(';') {
            return None;
        }
        statement.for_each(drop);
    }
}

/// Whether `sql` may leave something in its transaction that the next body of a group would meet:
/// a setting, a role, a temporary table, or whatever the objects in `names` leave.
pub(super) fn reaches_neighbours(sql: &str, kind: Kind, names: &HashSet<String>) -> bool {
    const COMMANDS: &[&str] = &[
        "CREATE", "DISCARD", "NOTIFY", "PRAGMA", "RESET", "SET", "USE",
    ];
    /// Equal notifications in one transaction are sent as one.
    const FUNCTIONS: &[&str] = &["set_config", "pg_notify"];
    const BEFORE_COMMANDS: &[&str] = &["ATOMIC", "BEGIN", "DO", "ELSE", "LOOP", "THEN"];
    const RUNS_TEXT: &[&str] = &["DO", "EXECUTE", "PREPARE"];
    let (mut runs_text, mut text_reaches) = (false, false);
    let (mut last, mut tokens) = (Token::Symbol(';'), tokens(sql, kind).peekable());
    while let Some(token) = tokens.next() {
        let begins_statement = last == Token::Symbol(';') || last.among(BEFORE_COMMANDS).is_some();
        // A MySQL trigger assigns to its row's columns with SET.
        let is_command = begins_statement
            && token.among(COMMANDS).is_some()
            && tokens
                .peek()
                .is_none_or(|next| next.among(&["NEW"]).is_none());
        let reaches = match token {
            Token::Word(_) if is_command || token.among(FUNCTIONS).is_some() => true,
            Token::QuotedName(name) if FUNCTIONS.contains(&name) => true,
            Token::Word(name) | Token::QuotedName(name) => {
                !names.is_empty() && names.contains(&name.to_lowercase())
            }
            // It may be put together and run, here or further on.
            Token::Text(code) => {
                text_reaches |= reaches_neighbours(code, kind, names);
                false
            }
            Token::Block(code) => reaches_neighbours(code, kind, names),
            Token::Symbol('@') => {
                kind == Kind::MySql && (last.among(&["INTO"]).is_some() || sql.contains(":="))
            }
            Token::Symbol(_) => false,
        };
        runs_text |= token.among(RUNS_TEXT).is_some()
            && last.among(&["CONFLICT"]).is_none()
            && last != Token::Symbol(')');
        if reaches || runs_text && text_reaches {
            return true;
        }
        last = token;
    }
    false
}

/// Whether the routine `code`, or one of those in `names` that it calls, can commit.
pub(super) fn commits(
    code: &str,
    implicit_commits: &[&'static str],
    names: &HashSet<String>,
) -> bool {
    const EXPLICIT: &[&str] = &["COMMIT", "EXECUTE"];
    const BEFORE_COMMANDS: &[&str] = &[
        "BEGIN",
        "DO",
        "ELSE",
        "LOOP",
        "REPEAT",
        "THEN",
        "SQLEXCEPTION",
    ];
    let words: Vec<_> = [Token::Symbol(';')]
        .into_iter()
        .chain(tokens(code, Kind::MySql))
        .chain([Token::Symbol(';')])
        .collect();
    words.windows(3).any(|words| {
        let begins_statement = words[0] == Token::Symbol(';') || words[0].among(BEFORE_COMMANDS).is_some();
        // In a routine, BEGIN opens a block.
        let is_implicit = words[1].among(implicit_commits).is_some_and(|word| word != "BEGIN") && words[2].among(&["TEMPORARY"]).is_none();
        let calls = matches!(words[1], Token::Word(name) | Token::QuotedName(name) if names.contains(&name.to_lowercase()));
        calls || words[1].among(EXPLICIT).is_some() || begins_statement && is_implicit
    })
}

/// Whether every statement in `sql` begins with one of `words`.
pub(super) fn all_begin_with(sql: &str, kind: Kind, words: &[&'static str]) -> bool {
    first_words(sql, kind).all(|first| first.among(words).is_some())
}

/// Whether some statement in `sql` begins with one of `words`.
pub(super) fn any_begins_with(sql: &str, kind: Kind, words: &[&'static str]) -> bool {
    first_words(sql, kind).any(|first| first.among(words).is_some())
}

fn first_words(sql: &str, kind: Kind) -> impl Iterator<Item = Token<'_>> {
    let mut is_first = true;
    let firsts = tokens(sql, kind).filter(move |token| match token {
        Token::Symbol(';') => {
            is_first = true;
            false
        }
        Token::Symbol(_) => false,
        _ => std::mem::take(&mut is_first),
    });
    firsts.take(if sql.contains(';') { usize::MAX } else { 1 })
}

/// The names of the objects whose code `does` something, by itself or through those named so far.
pub(super) fn names_of(
    objects: &[Object],
    does: impl Fn(&str, &HashSet<String>) -> bool,
) -> HashSet<String> {
    let (mut names, mut others) = (HashSet::new(), Vec::from_iter(objects));
    loop {
        let found: Vec<_> = others
            .extract_if(.., |object| {
                object.code.as_ref().is_none_or(|code| does(code, &names))
            })
            .collect();
        if found.is_empty() {
            return names;
        }
        names.extend(found.into_iter().map(|object| object.name.to_lowercase()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::db::Kind::{MySql, Postgres, Sqlite};

    #[test]
    fn tells_statements_that_end_a_transaction_from_those_that_do_not() {
        for (kind, sql, keyword) in [
            (Sqlite, "commit;", Some("COMMIT")),
            (Sqlite, "-- Done.\n /* x */ ROLLBACK WORK", Some("ROLLBACK")),
            (Sqlite, "SELECT ';', 'it''s';; END", Some("END")),
            (Sqlite, "SELECT [a;b]; END", Some("END")),
            (Sqlite, "ROLLBACK TRANSACTION TO SAVEPOINT a", None),
            (Sqlite, "SELECT '; COMMIT' -- ; COMMIT", None),
            (
                Sqlite,
                "CREATE TRIGGER t AFTER INSERT ON a BEGIN SELECT 1; END",
                None,
            ),
            (Sqlite, "", None),
            (MySql, "DROP TABLE t", Some("DROP")),
            (MySql, "DROP TEMPORARY TABLE t", None),
            (MySql, r"SELECT 'it\'s; COMMIT; '", None),
            (MySql, "# Done.\n/*!50000 COMMIT */", Some("COMMIT")),
            (Postgres, "DO $$ BEGIN PERFORM 1; END $$", None),
            (
                Postgres,
                "DO $a$ BEGIN END $a$; SELECT $1; ABORT",
                Some("ABORT"),
            ),
            (Postgres, "ROLLBACK -- nothing to do", Some("ROLLBACK")),
            (Postgres, "/* a /* b */ c */ ROLLBACK/**/", Some("ROLLBACK")),
            (Postgres, r"SELECT '\'; COMMIT", Some("COMMIT")),
            (Postgres, r"SELECT E'\'; COMMIT; '", None),
            (Postgres, "ROLLBACK TO a; COMMIT", Some("COMMIT")),
        ] {
            assert_eq!(ending_keyword(sql, kind, &["DROP"]), keyword, "{sql}");
        }
    }

    #[test]
    fn tells_statements_that_reach_neighbours_from_those_that_do_not() {
        let object = |name: &str, code: &str| Object {
            name: name.to_owned(),
            code: Some(code.to_owned()),
        };
        let objects = [
            object("audited", "public.enter"),
            object(
                "enter",
                "BEGIN EXECUTE format('SET LOCAL ROLE %I', $1); END",
            ),
            object(
                "later",
                "DECLARE q text := 'SET LOCAL a.b = 1'; BEGIN EXECUTE q; END",
            ),
            object("touch", "BEGIN UPDATE t SET n = 1; SET NEW.n = 1; END"),
        ];
        let names = names_of(&objects, |code, names| {
            reaches_neighbours(code, Postgres, names)
        });
        for (kind, sql, reaches) in [
            (Postgres, "/* Tenant. */ set local app.tenant = 'a'", true),
            (
                Postgres,
                "SELECT pg_catalog.set_config('a.b', $1, true)",
                true,
            ),
            (
                Postgres,
                "DO $$ BEGIN IF true THEN RESET ROLE; END IF; END $$",
                true,
            ),
            (Postgres, "INSERT INTO \"Audited\" VALUES (1)", true),
            (Postgres, "SELECT later()", true),
            (Postgres, "SELECT \"set_config\"('a.b', 'c', true)", true),
            (
                Postgres,
                "INSERT INTO t VALUES ('reset') ON CONFLICT DO NOTHING",
                false,
            ),
            (Postgres, "SELECT touch(), 'set', 'enter'", false),
            (
                Postgres,
                "INSERT INTO t (reset) VALUES (1) ON CONFLICT (a) DO UPDATE SET b = a @> b",
                false,
            ),
            (MySql, "SELECT @tenant := 1", true),
            (MySql, "SELECT 1 INTO @tenant", true),
            (MySql, "INSERT INTO t SET tenant = @tenant", false),
        ] {
            assert_eq!(reaches_neighbours(sql, kind, &names), reaches, "{sql}");
        }
    }

    #[test]
    fn a_commit_is_found_after_any_whole_statement_and_no_text_panics() {
        const PIECES: [&str; 16] = [
            "'", "\"", "`", "[", "\\", "$", "$a$", "e", "é", "/*", "*/", "/*!", "--", "\n", ";",
            " ",
        ];
        let mut random = fastrand::Rng::with_seed(11);
        for _ in 0..5000 {
            let text: String = (0..random.u8(..12))
                .map(|_| PIECES[random.usize(..16)])
                .collect();
            for kind in [MySql, Postgres, Sqlite] {
                ending_keyword(&text, kind, &[]);
                reaches_neighbours(&text, kind, &HashSet::new());
                let escaped = if kind == MySql {
                    text.replace('\\', r"\\")
                } else {
                    text.clone()
                };
                let select = format!("SELECT '{}; COMMIT'", escaped.replace('\'', "''"));
                assert_eq!(ending_keyword(&select, kind, &[]), None, "{select}");
                assert_eq!(
                    ending_keyword(&format!("{select}; END"), kind, &[]),
                    Some("END"),
                    "{select}"
                );
            }
        }
    }
}
