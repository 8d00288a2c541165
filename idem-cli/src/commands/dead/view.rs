//! Dead letters, for people and for programs.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};
use idem_runtime::dead_letters::{DeadLetter, Summary};
use serde_json::{Value, json};
use sqlx::types::Uuid;

use crate::console::Report;
use crate::text;

pub fn show(dead: &DeadLetter, payload: bool) -> Report {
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

pub fn body(dead: DeadLetter) -> Result<Report> {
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

pub fn missing(id: Uuid) -> Report {
    Report::found(
        false,
        [format!("There is no dead letter {id}.")],
        json!({ "missing": id.to_string() }),
    )
}

fn state(summary: &Summary) -> String {
    if summary.marked { "to retry" } else { "parked" }.to_owned()
}

pub fn summaries(summaries: &[Summary]) -> Vec<String> {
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

pub fn summary_json(summary: &Summary) -> Value {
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
