//! `idem dead`.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail, ensure};
use idem_runtime::Backend;
use idem_runtime::dead_letters::{Count, DeadLetter, DeadLetters, Summary};
use serde_json::{Value, json};
use sqlx::types::Uuid;

use crate::args::Dead;
use crate::console::{Console, Report};
use crate::text;

const RETRY_WARNING: &str = "Each will run again, after newer messages of its key. Calls that carry no outbound key will repeat.";
const DROP_WARNING: &str = "The broker has no copy: their effects will never happen.";

#[derive(Clone, Copy)]
enum Change {
    Retry,
    Drop,
}

pub async fn run<DB: Backend>(
    table: &DeadLetters<'_, DB>,
    command: Dead,
    console: &Console,
) -> Result<Report> {
    match command {
        Dead::List {
            consumer,
            after,
            limit,
        } => list(table, consumer.as_deref(), after, limit).await,
        Dead::Show { id, payload, raw } => match table.get(id).await? {
            None => Ok(missing(id)),
            Some(dead) if raw => body(dead),
            Some(dead) => Ok(show(&dead, payload)),
        },
        Dead::Retry {
            consumer: Some(consumer),
            ..
        } => retry_all(table, &consumer, console).await,
        Dead::Retry { ids, .. } => change_each(table, &ids, Change::Retry, console).await,
        Dead::Drop { ids } => change_each(table, &ids, Change::Drop, console).await,
    }
}

async fn list<DB: Backend>(
    table: &DeadLetters<'_, DB>,
    consumer: Option<&str>,
    after: Option<Uuid>,
    limit: u32,
) -> Result<Report> {
    let mut page = table.list(consumer, after, limit.saturating_add(1)).await?;
    if page.is_empty() {
        if let Some(consumer) = consumer {
            count_of(table, consumer).await?;
        }
        return Ok(Report::new(["No dead letters.".to_owned()], json!([])));
    }
    let more = page.len() > limit as usize;
    page.truncate(limit as usize);
    let mut lines = summaries(&page);
    if let Some(last) = page.last().filter(|_| more) {
        lines.push(format!("There are more: pass --after {}", last.id));
    }
    Ok(Report::new(lines, page.iter().map(summary_json).collect()))
}

/// `None` if no consumer has dead letters. If others do, the name may be mistyped.
async fn count_of<DB: Backend>(
    table: &DeadLetters<'_, DB>,
    consumer: &str,
) -> Result<Option<Count>> {
    let counts = table.counts().await?;
    let count = counts.iter().find(|count| count.consumer == consumer);
    if count.is_none() && !counts.is_empty() {
        let names: Vec<_> = counts
            .iter()
            .take(10)
            .map(|count| &*count.consumer)
            .collect();
        bail!(
            "no consumer named {consumer:?} has dead letters; these do: {}",
            names.join(", ")
        );
    }
    Ok(count.cloned())
}

fn show(dead: &DeadLetter, payload: bool) -> Report {
    let DeadLetter {
        summary, letter, ..
    } = dead;
    let shown = |bytes: Option<&[u8]>| match bytes {
        None => "(none)".to_owned(),
        Some(bytes) if !payload => format!("({})", text::count(bytes.len() as u64, "byte")),
        Some(bytes) => {
            str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), str::to_owned)
        }
    };
    let encoded = |bytes: Option<&[u8]>| {
        bytes.map(|bytes| match str::from_utf8(bytes) {
            _ if !payload => json!({ "bytes": bytes.len() }),
            Ok(text) => json!({ "bytes": bytes.len(), "text": text }),
            Err(_) => json!({ "bytes": bytes.len(), "hex": hex::encode(bytes) }),
        })
    };

    let mut fields = vec![
        ("id", summary.id.to_string()),
        ("consumer", summary.consumer.clone()),
        ("topic", letter.topic.clone()),
        ("origin", summary.origin.clone()),
        ("parked", text::time(summary.parked_at)),
        ("attempts", summary.attempts.to_string()),
        ("state", state(summary)),
        ("error", summary.error.clone()),
        ("key", shown(letter.key.as_deref())),
    ];
    let headers = letter
        .headers
        .iter()
        .map(|header| (&header.name, header.value.as_deref()));
    fields.extend(
        headers
            .clone()
            .map(|(name, value)| ("header", format!("{name}: {}", shown(value)))),
    );
    fields.push(("body", shown(letter.body.as_deref())));
    let mut lines: Vec<_> = fields
        .iter()
        .map(|(name, value)| format!("{name:10}{value}"))
        .collect();
    if !payload {
        lines.extend([
            String::new(),
            "--payload shows the key, the header values and the body.".to_owned(),
        ]);
    }

    let mut json = summary_json(summary);
    json["topic"] = json!(letter.topic);
    json["key"] = json!(encoded(letter.key.as_deref()));
    json["headers"] = headers
        .map(|(name, value)| json!({ "name": name, "value": encoded(value) }))
        .collect();
    json["body"] = json!(encoded(letter.body.as_deref()));
    Report::new(lines, json)
}

fn body(dead: DeadLetter) -> Result<Report> {
    ensure!(
        !io::stdout().is_terminal(),
        "--raw does not write to a terminal; send it to a file or a pipe, or use --payload"
    );
    let body = dead
        .letter
        .body
        .context("it is a tombstone, which has no body")?;
    Ok(Report::Raw(body))
}

async fn retry_all<DB: Backend>(
    table: &DeadLetters<'_, DB>,
    consumer: &str,
    console: &Console,
) -> Result<Report> {
    let Some(count) = count_of(table, consumer).await? else {
        return Ok(Change::Retry.report(0));
    };
    let plan = format!(
        "This retries {} of {consumer}.",
        text::count(count.parked, "dead letter")
    );
    console.confirm(&[plan, RETRY_WARNING.to_owned()])?;
    Ok(Change::Retry.report(table.mark_all(consumer).await?))
}

async fn change_each<DB: Backend>(
    table: &DeadLetters<'_, DB>,
    ids: &[Uuid],
    change: Change,
    console: &Console,
) -> Result<Report> {
    let mut chosen = Vec::new();
    for &id in ids {
        match table.get(id).await? {
            Some(dead) => chosen.push(dead.summary),
            None => return Ok(missing(id)),
        }
    }
    let (heading, warning) = match change {
        Change::Retry => ("This retries:", RETRY_WARNING),
        Change::Drop => ("This deletes for good:", DROP_WARNING),
    };
    console.confirm(
        &[
            vec![heading.to_owned()],
            summaries(&chosen),
            vec![warning.to_owned()],
        ]
        .concat(),
    )?;

    let mut changed = 0;
    for &id in ids {
        changed += u64::from(match change {
            Change::Retry => table.mark(id).await?,
            Change::Drop => table.remove(id).await?,
        });
    }
    Ok(change.report(changed))
}

impl Change {
    fn report(self, changed: u64) -> Report {
        let letters = text::count(changed, "dead letter");
        match self {
            Self::Retry => Report::new(
                [format!(
                    "Marked {letters} for a running consumer to pick up."
                )],
                json!({ "marked": changed }),
            ),
            Self::Drop => Report::new(
                [format!("Dropped {letters}.")],
                json!({ "dropped": changed }),
            ),
        }
    }
}

fn missing(id: Uuid) -> Report {
    Report::found(
        false,
        [format!("There is no dead letter {id}.")],
        json!({ "missing": id.to_string() }),
    )
}

fn state(summary: &Summary) -> String {
    if summary.marked { "to retry" } else { "parked" }.to_owned()
}

fn summaries(summaries: &[Summary]) -> Vec<String> {
    let rows = summaries.iter().map(|summary| {
        [
            summary.id.to_string(),
            summary.consumer.clone(),
            text::time(summary.parked_at),
            summary.attempts.to_string(),
            state(summary),
            text::excerpt(&summary.error),
        ]
    });
    text::table(
        ["ID", "CONSUMER", "PARKED", ">ATTEMPTS", "STATE", "ERROR"],
        rows,
    )
}

fn summary_json(summary: &Summary) -> Value {
    json!({
        "id": summary.id.to_string(),
        "consumer": summary.consumer,
        "origin": summary.origin,
        "error": summary.error,
        "attempts": summary.attempts,
        "parked_at": text::time(summary.parked_at),
        "marked": summary.marked,
    })
}
