//! Dead letters, for people and for programs.

use idem_runtime::dead_letters::{DeadLetter, Summary};
use serde_json::{Value, json};
use sqlx::types::Uuid;

use crate::console::Report;
use crate::content::Content;
use crate::text;

pub fn show(dead: &DeadLetter, payload: bool) -> Report {
    let DeadLetter {
        summary, letter, ..
    } = dead;
    let fields = vec![
        ("id", summary.id.to_string()),
        ("consumer", summary.consumer.clone()),
        ("topic", letter.topic.clone()),
        ("origin", summary.origin.clone()),
        ("parked", text::time(summary.parked_at)),
        ("attempts", summary.attempts.to_string()),
        ("state", state(summary)),
        ("error", summary.error.clone()),
    ];
    let mut json = summary_json(summary);
    json["topic"] = json!(letter.topic);
    let content = Content {
        key: letter.key.as_deref(),
        headers: &letter.headers,
        body: letter.body.as_deref(),
    };
    content.report(fields, json, payload)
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
