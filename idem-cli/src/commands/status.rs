//! `idem status`.

use anyhow::Result;
use idem_runtime::admin::{Counting, HandlerStatus, Status};
use idem_runtime::{Backend, Store};
use serde_json::{Value, json};

use super::size;
use crate::console::{Report, progress};
use crate::text;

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

pub async fn run<DB: Backend>(store: &Store<DB>, exact: bool) -> Result<Report> {
    let _spinner = progress("Counting", None);
    let counting = if exact {
        Counting::Exact
    } else {
        Counting::Quick
    };
    let status = store.status(counting).await?;
    let dead_letters = store.dead_letters().counts().await?;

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
    let notes = notes(&status);
    if !notes.is_empty() {
        lines.push(String::new());
        lines.extend(notes.into_iter().map(str::to_owned));
    }

    let dead_letters = dead_letters
        .iter()
        .map(|count| json!({ "consumer": count.consumer, "parked": count.parked, "marked": count.marked }));
    let json = json!({
        "handlers": status.handlers.iter().map(json::<DB>).collect::<Value>(),
        "claims_estimated": status.claims_estimated,
        "entities_estimated": status.entities_estimated,
        "dead_letters": dead_letters.collect::<Value>(),
    });
    Ok(Report::new(lines, json))
}

fn row<DB: Backend>(handler: &HandlerStatus, status: &Status) -> [String; 9] {
    let mark = |estimated, cell: String| if estimated { format!("~{cell}") } else { cell };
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
            status.claims_estimated || status.entities_estimated,
            "~ Estimated from a sample, which can miss a handler with few rows. --exact counts them all.",
        ),
        (
            any(|handler| handler.overdue),
            "Overdue claims are past their retention: `idem prune` removes them.",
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
        "entities": handler.entities,
        "unresolved_attempts": handler.unresolved_attempts,
    })
}
