//! Rebuilds SQL that does not parse from those of its clauses that do, so that syntax which the parser lacks
//! hides only itself.

use sqlparser::ast::Statement;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::{Tokens, before, inside, is, items, split, split_once, starts, words};

const VERBS: &str = "select insert update delete merge";
/// These keep the work small, whatever the input.
const DEEPEST: usize = 12;
const LONGEST_PART: usize = 150;

type Parse<'a> = &'a dyn Fn(&Tokens) -> Option<Vec<Statement>>;

pub fn salvage(tokens: &Tokens, parse: Parse) -> Vec<Statement> {
    let mut salvage = Salvage {
        parse,
        depth: 0,
        strays: Vec::new(),
    };
    let mut statements = Vec::new();
    for statement in split(tokens, ";") {
        // The statements in a trigger's or a procedure's body do not run now.
        if statement.first().is_some_and(|it| is(it, "create")) && parse(statement).is_none() {
            break;
        }
        let mended = salvage.statement(statement);
        statements.append(&mut salvage.strays);
        statements.extend(parse(&mended).unwrap_or_default());
    }
    statements
}

struct Salvage<'a> {
    parse: Parse<'a>,
    depth: usize,
    /// The common table expressions of a `WITH` that had to be left out.
    strays: Vec<Statement>,
}

impl Salvage<'_> {
    /// Tokens that parse, and say as much as can be kept of what `tokens` say.
    fn statement(&mut self, tokens: &Tokens) -> Vec<TokenWithSpan> {
        let mut draft = Draft {
            parse: self.parse,
            tokens: Vec::new(),
        };
        if draft.add("", tokens, "") {
            return draft.tokens;
        }
        let tokens = self.with_mended_subqueries(tokens);
        if draft.add("", &tokens, "") {
            return draft.tokens;
        }
        let verb = starts(&tokens).find(|&at| is(&tokens[at], VERBS));
        let verb = verb.filter(|&at| at == 0 || is(&tokens[0], "with"));
        if let Some((with, [verb, rest @ ..])) = verb.map(|at| tokens.split_at(at)) {
            if !draft.add("", with, "SELECT 1") {
                let ctes = items(with).filter_map(inside).filter_map(self.parse);
                self.strays.extend(ctes.flatten());
            }
            draft.add_statement(verb, before(rest, "returning"));
        }
        if draft.tokens.is_empty() || !draft.add("", &[], "") {
            draft.tokens.extend(words("SELECT NULL"));
        }
        draft.tokens
    }

    fn with_mended_subqueries(&mut self, tokens: &Tokens) -> Vec<TokenWithSpan> {
        if self.depth == DEEPEST {
            return tokens.to_vec();
        }
        self.depth += 1;
        let mended = items(tokens).flat_map(|item| match inside(item) {
            Some(inner @ [first, ..]) if is(first, VERBS) || is(first, "with") => {
                parenthesised(self.statement(inner))
            }
            Some(inner) => parenthesised(self.with_mended_subqueries(inner)),
            None => item.to_vec(),
        });
        let mended = mended.collect();
        self.depth -= 1;
        mended
    }
}

/// A statement that grows by the parts with which it still parses.
struct Draft<'a> {
    parse: Parse<'a>,
    tokens: Vec<TokenWithSpan>,
}

impl Draft<'_> {
    /// Adds `lead` and `part`, if the draft then parses when `rest` follows.
    fn add(&mut self, lead: &str, part: &Tokens, rest: &str) -> bool {
        let longer = [&*self.tokens, &words(lead), part].concat();
        let parses = (self.parse)(&[&*longer, &words(rest)].concat()).is_some();
        if parses {
            self.tokens = longer;
        }
        parses
    }

    /// Likewise, with as much of `part` as will do.
    fn add_start(&mut self, lead: &str, part: &Tokens, rest: &str) -> bool {
        let ends: Vec<_> = starts(part).skip(1).take(LONGEST_PART).collect();
        let mut ends = ends.into_iter().chain([part.len()]).rev();
        ends.any(|end| self.add(lead, &part[..end], rest))
    }

    fn add_statement(&mut self, verb: &TokenWithSpan, rest: &Tokens) -> Option<()> {
        if is(verb, "update") {
            let (table, changes) = split_once(rest, "set")?;
            self.add_update(table, changes);
        } else if is(verb, "merge") {
            let (_, table) = split_once(before(rest, "using"), "into")?;
            let (_, matched) = split_once(rest, "when matched")?;
            let (condition, changes) = split_once(matched, "then update set")?;
            self.add_update(table, before(before(changes, "when not"), "when matched"));
            self.add_filter(split_once(condition, "and")?.1);
        } else if is(verb, "insert") {
            self.add_insert(rest);
        } else if is(verb, "delete") {
            self.add_start("DELETE FROM", plain(split_once(rest, "from")?.1), "");
        } else {
            self.add_start("SELECT", rest, "");
        }
        Some(())
    }

    fn add_update(&mut self, table: &Tokens, changes: &Tokens) {
        if self.add_start("UPDATE", plain(table), "SET a = 1") {
            self.add_changes("SET", changes);
        }
    }

    fn add_insert(&mut self, insert: &Tokens) -> Option<()> {
        let (modifiers, insert) = split_once(insert, "into")?;
        let rows = before(before(insert, "on conflict"), "on duplicate");
        let clause = &insert[rows.len()..];
        let some_clause = if clause.is_empty() {
            ""
        } else {
            "ON CONFLICT DO NOTHING"
        };
        let is_read = self.add("INSERT INTO", rows, some_clause);
        if !is_read {
            let table = before(before(rows, "values"), "select");
            self.add_start("INSERT INTO", table, "VALUES (NULL)")
                .then_some(())?;
            self.add("VALUES (NULL)", &[], "");
        }
        // What was left out may be what keeps a copy from adding rows.
        let is_plain = !modifiers.iter().any(|it| is(it, "ignore replace"))
            && (is_read || split_once(rows, "values").is_some());
        if clause.is_empty() && is_plain {
            return Some(());
        }
        if !self.add("", before(clause, "do"), "DO NOTHING") {
            self.add("ON CONFLICT", &[], "DO NOTHING");
        }
        match split_once(clause, "do update set").or(split_once(clause, "key update")) {
            Some((_, changes)) => self.add_changes("DO UPDATE SET", changes),
            None => drop(self.add("DO NOTHING", &[], "")),
        }
        Some(())
    }

    /// Adds a list of assignments, and any `WHERE` after it.
    fn add_changes(&mut self, lead: &str, changes: &Tokens) {
        self.add(&format!("{lead} _ = NULL"), &[], "");
        let (assignments, filter) = split_once(changes, "where").unwrap_or((changes, &[]));
        for assignment in split(assignments, ",") {
            if !self.add(",", assignment, "") {
                self.add_start(",", &self.with_readable_arguments(assignment, 0), "");
            }
        }
        self.add_filter(filter);
    }

    fn add_filter(&mut self, filter: &Tokens) {
        if !self.add("WHERE", filter, "") && self.add("WHERE TRUE", &[], "") {
            for condition in split(filter, "and") {
                self.add_start("AND", condition, "");
            }
        }
    }

    /// `expr`, with each argument in it cut down to what parses.
    fn with_readable_arguments(&self, expr: &Tokens, depth: usize) -> Vec<TokenWithSpan> {
        let readable = |argument: &Tokens| {
            let mut list = Draft {
                parse: self.parse,
                tokens: words("SELECT 1 WHERE"),
            };
            let start = list.tokens.len();
            let argument = self.with_readable_arguments(argument, depth + 1);
            if list.add_start("", &argument, "") {
                list.tokens.split_off(start)
            } else {
                words("NULL")
            }
        };
        let item = |item: &Tokens| match inside(item) {
            Some(list @ [first, ..]) if depth < DEEPEST && !is(first, "select") => {
                let arguments: Vec<_> = split(list, ",").into_iter().map(readable).collect();
                parenthesised(arguments.join(&TokenWithSpan::wrap(Token::Comma)))
            }
            _ => item.to_vec(),
        };
        items(expr).flat_map(item).collect()
    }
}

/// A table's name, without the words that can stand before it.
fn plain(table: &Tokens) -> &Tokens {
    let is_modifier = |it: &&TokenWithSpan| {
        is(
            it,
            "only low_priority ignore or abort fail replace rollback",
        )
    };
    &table[table.iter().take_while(is_modifier).count()..]
}

fn parenthesised(inner: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let [open, close] = [Token::LParen, Token::RParen].map(TokenWithSpan::wrap);
    [open].into_iter().chain(inner).chain([close]).collect()
}
