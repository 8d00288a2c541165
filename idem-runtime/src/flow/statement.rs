//! Spotting SQL that would end a transaction. It runs on every query, so it only reads the first
//! words of each statement, and it gives up on text that the databases read differently.

const EXPLICIT: &[&str] = &["ABORT", "COMMIT", "END", "ROLLBACK"];
/// As in `ROLLBACK TO`, `CREATE TEMPORARY TABLE`, and MariaDB's `BEGIN NOT ATOMIC`.
const HARMLESS: &[&str] = &["TO", "TEMPORARY", "ATOMIC"];
/// Statements whose own bodies may hold semicolons.
const COMPOUND: &[&str] = &["BEGIN", "CREATE"];

/// The first word of the first statement in `sql` that ends a transaction.
pub(super) fn ending_keyword(
    mut sql: &str,
    implicit_commits: &[&'static str],
) -> Option<&'static str> {
    loop {
        sql = skip_comments(sql)?;
        let statement = sql.split(';').next()?;
        let mut words = statement.split_whitespace();
        let first = words.next().unwrap_or_default();
        let keyword = among(EXPLICIT, first).or_else(|| among(implicit_commits, first));
        if keyword.is_some() && words.take(3).all(|word| among(HARMLESS, word).is_none()) {
            return keyword;
        }
        if statement.len() == sql.len() || among(COMPOUND, first).is_some() {
            return None;
        }
        sql = next_statement(sql)?;
    }
}

fn among(known: &[&'static str], word: &str) -> Option<&'static str> {
    known
        .iter()
        .copied()
        .find(|known| known.eq_ignore_ascii_case(word))
}

fn skip_comments(mut sql: &str) -> Option<&str> {
    loop {
        sql = sql.trim_start();
        sql = match sql.as_bytes() {
            [b'-', b'-', ..] => sql.split_once('\n')?.1,
            [b'/', b'*', ..] => {
                sql[2..]
                    .split_once("*/")
                    .filter(|(comment, _)| !comment.contains("/*"))?
                    .1
            }
            _ => return Some(sql),
        };
    }
}

fn next_statement(mut sql: &str) -> Option<&str> {
    loop {
        sql = skip_comments(sql)?;
        let mut rest = sql.chars();
        sql = match rest.next()? {
            ';' => return Some(rest.as_str()),
            quote @ ('\'' | '"' | '`') => {
                rest.as_str()
                    .split_once(quote)
                    .filter(|(text, _)| !text.contains('\\'))?
                    .1
            }
            '$' | '#' | '[' => return None,
            _ => rest.as_str(),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::ending_keyword;

    #[test]
    fn tells_statements_that_end_a_transaction_from_those_that_do_not() {
        for (sql, keyword) in [
            ("commit;", Some("COMMIT")),
            ("-- Done.\n /* x */ ROLLBACK WORK", Some("ROLLBACK")),
            ("SELECT ';', 'it''s';; END", Some("END")),
            ("DROP TABLE t", Some("DROP")),
            ("ROLLBACK TRANSACTION TO SAVEPOINT a", None),
            ("DROP TEMPORARY TABLE t", None),
            ("SELECT '; COMMIT' -- ; COMMIT", None),
            (r"SELECT 'it\'s; COMMIT; '", None),
            ("DO $$ BEGIN PERFORM 1; END $$", None),
            (
                "CREATE TRIGGER t AFTER INSERT ON a BEGIN SELECT 1; END",
                None,
            ),
            ("", None),
        ] {
            assert_eq!(ending_keyword(sql, &["DROP"]), keyword, "{sql}");
        }
    }
}
