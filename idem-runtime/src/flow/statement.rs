//! Spotting the statements that a body may not send, or may not send in a group.

use std::collections::HashSet;

use super::lexer::{Token, tokens};
use crate::db::Kind;
use crate::tables::catalog::Object;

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
    const BEFORE_CODE: &[&str] = &["DO", "EXECUTE", "FORMAT", "IMMEDIATE"];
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
            Token::Word(name) | Token::QuotedName(name) => {
                !names.is_empty() && names.contains(&name.to_lowercase())
            }
            Token::Text(code) => {
                last.among(BEFORE_CODE).is_some() && reaches_neighbours(code, kind, names)
            }
            Token::Block(code) => reaches_neighbours(code, kind, names),
            Token::Symbol('@') => {
                kind == Kind::MySql && (last.among(&["INTO"]).is_some() || sql.contains(":="))
            }
            Token::Symbol(_) => false,
        };
        if reaches {
            return true;
        }
        if token != Token::Symbol('(') {
            last = token;
        }
    }
    false
}

/// The names of the objects that reach neighbours, by themselves or through others.
pub(super) fn reaching_names(mut objects: Vec<Object>, kind: Kind) -> HashSet<String> {
    let mut names = HashSet::new();
    loop {
        let reaches = |object: &mut Object| {
            object
                .code
                .as_ref()
                .is_none_or(|code| reaches_neighbours(code, kind, &names))
        };
        let found: Vec<_> = objects.extract_if(.., reaches).collect();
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
        let objects = vec![
            object("audited", "public.enter"),
            object(
                "enter",
                "BEGIN EXECUTE format('SET LOCAL ROLE %I', $1); END",
            ),
            object("touch", "BEGIN UPDATE t SET n = 1; SET NEW.n = 1; END"),
        ];
        let names = reaching_names(objects, Postgres);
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
