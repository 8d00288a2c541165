//! `idem status`.

use std::time::Duration;

use anyhow::Result;
use idem_runtime::admin::{Counting, HandlerStatus, Status};
use idem_runtime::dead_letters::{Count, Postponed};
use idem_runtime::{Backend, Store};
use serde_json::{Value, json};

use super::{attempts, outbox, size};
use crate::console::{Report, progress};
use crate::{Exit, text};

/// An attempt that is younger than this may still be running, or be retried.
const UNRESOLVED_FOR: Duration = Duration::from_hours(1);
/// How far past its retention a claim may be, between two prunings.
const UNPRUNED_FOR: Duration = Duration::from_hours(48);

const HEADINGS: [&str; 9] = [
    "HANDLER",
    "STRATEGY",
    "RETENTION",
    ">CLAIMS",
    "OLDEST",
    ">SIZE",
    ">OVERDUE",
    ">ENTITIES",
    ">UNRESOLVED",
];

pub async fn run<DB: Backend>(store: &Store<DB>, exact: bool, check: bool) -> Result<Report> {
    let _spinner = progress("Counting", None);
    let counting = if exact {
        Counting::Exact
    } else {
        Counting::Quick
    };
    let status = store.status(counting).await?;
    let dead_letters = store.dead_letters().counts().await?;
    let postponed = store.dead_letters().postponed().await?;
    let destinations = store.outbox()?.destinations().await?;
    let mut problems = problems(store, &status, &dead_letters, &postponed).await?;
    problems.extend(destinations.iter().filter_map(outbox::problem));

    let mut lines = if status.handlers.is_empty() {
        vec![
            "No handler is known yet. A program registers its handlers in `Store::open`."
                .to_owned(),
        ]
    } else {
        text::table(
            HEADINGS,
            status
                .handlers
                .iter()
                .map(|handler| row::<DB>(handler, &status)),
        )
    };
    lines.extend(replies_table::<DB>(&status));
    lines.push(String::new());
    if dead_letters.is_empty() {
        lines.push("No dead letters.".to_owned());
    } else {
        let rows = dead_letters.iter().map(|count| {
            [
                count.consumer.clone(),
                text::number(count.parked),
                text::number(count.marked),
            ]
        });
        lines.extend(text::table(
            ["CONSUMER", ">DEAD LETTERS", ">TO RETRY"],
            rows,
        ));
    }
    lines.extend(postponed.iter().map(|count| {
        format!(
            "{} has {} waiting for a retry.",
            count.consumer,
            text::count(count.messages, "postponed message")
        )
    }));
    lines.extend(outbox::status_lines(&destinations));
    let notes = notes(&status);
    if !notes.is_empty() {
        lines.push(String::new());
        lines.extend(notes.into_iter().map(str::to_owned));
    }

    let dead_letters = dead_letters
        .iter()
        .map(|count| json!({ "consumer": count.consumer, "parked": count.parked, "marked": count.marked }));
    let postponed = postponed.iter().map(|count| {
        json!({ "consumer": count.consumer, "messages": count.messages, "overdue": count.overdue })
    });
    let json = json!({
        "handlers": status.handlers.iter().map(json::<DB>).collect::<Value>(),
        "claims_estimated": status.claims_estimated,
        "entities_estimated": status.entities_estimated,
        "replies_estimated": status.replies_estimated,
        "dead_letters": dead_letters.collect::<Value>(),
        "postponed": postponed.collect::<Value>(),
        "destinations": outbox::status_json(&destinations),
        "problems": problems,
    });
    let (lines, exit) = match (check, problems.is_empty()) {
        (false, _) => (lines, Exit::Done),
        (true, true) => (vec!["Nothing needs a person.".to_owned()], Exit::Done),
        (true, false) => (problems, Exit::NeedsPerson),
    };
    Ok(Report::Result { lines, json, exit })
}

/// What will not mend itself.
async fn problems<DB: Backend>(
    store: &Store<DB>,
    status: &Status,
    dead_letters: &[Count],
    postponed: &[Postponed],
) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for Count {
        consumer, parked, ..
    } in dead_letters
    {
        let letters = text::count(*parked, "dead letter");
        problems.push(format!("{consumer} has {letters}: see `idem dead list`."));
    }
    for Postponed {
        consumer, overdue, ..
    } in postponed.iter().filter(|count| count.overdue > 0)
    {
        let messages = text::count(*overdue, "postponed message");
        problems.push(format!("{consumer} has {messages} over an hour late: check that a consumer of that name is running."));
    }
    if let Some(oldest) = attempts::unresolved(store, None, Some(UNRESOLVED_FOR), 1)
        .await?
        .pop()
    {
        let (handler, since) = (oldest.handler, text::time(oldest.first_tried));
        problems.push(format!(
            "{handler} has had an unresolved attempt since {since}: see `idem attempts`."
        ));
    }
    for handler in &status.handlers {
        let age = handler.oldest_claim.and_then(|time| time.elapsed().ok());
        let past = age
            .zip(handler.retention)
            .map(|(age, retention)| age.saturating_sub(retention));
        if handler.overdue > 0 && past > Some(UNPRUNED_FOR) {
            problems.push(format!(
                "{} has claims that nothing prunes: run `idem prune` on a schedule.",
                handler.name
            ));
        }
    }
    Ok(problems)
}

fn mark(estimated: bool, cell: String) -> String {
    if estimated { format!("~{cell}") } else { cell }
}

/// Nothing, unless some handler has replies.
fn replies_table<DB: Backend>(status: &Status) -> Vec<String> {
    let count = |count| mark(status.replies_estimated, text::number(count));
    let handlers = status.handlers.iter().filter(|handler| handler.replies > 0);
    let rows: Vec<_> = handlers
        .map(|handler| {
            let size = size::of_replies::<DB>(handler.replies, handler.reply_bytes);
            [
                handler.name.clone(),
                count(handler.replies),
                mark(true, text::bytes(size)),
                count(handler.overdue_replies),
            ]
        })
        .collect();
    if rows.is_empty() {
        return Vec::new();
    }
    let table = text::table(["HANDLER", ">REPLIES", ">SIZE", ">OVERDUE"], rows);
    [vec![String::new()], table].concat()
}

fn row<DB: Backend>(handler: &HandlerStatus, status: &Status) -> [String; 9] {
    let only = |applies, cell: String| if applies { cell } else { "-".to_owned() };
    let has_claims = handler.strategy == "dedup_table";
    let of_claims = |cell| only(has_claims, mark(status.claims_estimated, cell));
    let entities = mark(status.entities_estimated, text::number(handler.entities));
    [
        handler.name.clone(),
        handler.strategy.clone(),
        only(
            has_claims,
            handler
                .retention
                .map_or("forever".to_owned(), text::duration),
        ),
        of_claims(text::number(handler.claims)),
        handler
            .oldest_claim
            .map(text::time)
            .map_or("-".to_owned(), of_claims),
        only(
            has_claims,
            mark(true, text::bytes(size::of_claims::<DB>(handler.claims))),
        ),
        of_claims(text::number(handler.overdue)),
        only(handler.stream.is_some(), entities),
        text::number(handler.unresolved_attempts),
    ]
}

fn notes(status: &Status) -> Vec<&'static str> {
    let any =
        |count: fn(&HandlerStatus) -> u64| status.handlers.iter().any(|handler| count(handler) > 0);
    let notes = [
        (
            status.claims_estimated || status.entities_estimated || status.replies_estimated,
            "~ Estimated from a sample, which can miss a handler with few rows. --exact counts them all.",
        ),
        (
            any(|handler| handler.overdue),
            "Overdue claims are past their retention: `idem prune` removes them.",
        ),
        (
            any(|handler| handler.overdue_replies),
            "Overdue replies are past their `replay` time: `idem prune` removes them.",
        ),
        (
            any(|handler| handler.unresolved_attempts),
            "Unresolved messages may have called out without committing: `idem attempts` lists them.",
        ),
    ];
    notes
        .into_iter()
        .filter_map(|(due, note)| due.then_some(note))
        .collect()
}

fn json<DB: Backend>(handler: &HandlerStatus) -> Value {
    json!({
        "name": handler.name,
        "strategy": handler.strategy,
        "stream": handler.stream,
        "retention_secs": handler.retention.map(|retention| retention.as_secs()),
        "claims": handler.claims,
        "oldest_claim": handler.oldest_claim.map(text::time),
        "estimated_bytes": size::of_claims::<DB>(handler.claims),
        "overdue": handler.overdue,
        "replies": handler.replies,
        "estimated_reply_bytes": size::of_replies::<DB>(handler.replies, handler.reply_bytes),
        "overdue_replies": handler.overdue_replies,
        "entities": handler.entities,
        "unresolved_attempts": handler.unresolved_attempts,
    })
}
