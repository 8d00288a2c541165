//! `idem attempts` and `idem release`.

use anyhow::{Context, Result};
use idem_runtime::admin::Attempt;
use idem_runtime::{Backend, Store};
use serde_json::{Value, json};

use crate::args::Release;
use crate::console::{Console, Report};
use crate::text;

pub async fn list<DB: Backend>(store: &Store<DB>, limit: u32) -> Result<Report> {
    let mut attempts = store.unresolved_attempts(limit.saturating_add(1)).await?;
    let more = attempts.len() > limit as usize;
    attempts.truncate(limit as usize);
    let rows = attempts.iter().map(|attempt| {
        [
            attempt.message_id.to_string(),
            attempt.handler.clone(),
            text::time(attempt.first_tried),
            text::number(attempt.runs),
            attempt.label.clone(),
        ]
    });
    let mut lines = text::table(["ID", "HANDLER", "FIRST TRIED", ">RUNS", "MESSAGE"], rows);
    if more {
        lines.push("There are more: raise --limit.".to_owned());
    } else if attempts.is_empty() {
        lines = vec!["No unresolved attempts.".to_owned()];
    }
    Ok(Report::new(lines, attempts.iter().map(json).collect()))
}

pub async fn release<DB: Backend>(
    store: &Store<DB>,
    release: &Release,
    console: &Console,
) -> Result<Report> {
    let store = release.scope.of(store);
    let message_id = match &release.handler {
        Some(name) => store.handler(name).await?.message_id(&release.key)?,
        None => release.id.context("give a handler and a key, or --id")?,
    };
    let attempts = store
        .attempts_of(message_id, release.version.as_deref())
        .await?;
    if attempts.is_empty() {
        let line =
            "That message has no attempt to release. `idem attempts` lists the unresolved ones.";
        return Ok(Report::found(
            false,
            [line.to_owned()],
            json!({ "released": [] }),
        ));
    }

    let mut plan = vec!["This releases:".to_owned()];
    plan.extend(
        attempts
            .iter()
            .map(|attempt| format!("  {}, {}", attempt.handler, describe(attempt))),
    );
    plan.push(
        "Its next delivery will make its outbound calls again, and the provider will take them for new ones."
            .to_owned(),
    );
    plan.push(
        "Go ahead only if the earlier calls never took effect, or have been undone.".to_owned(),
    );
    console.confirm(&plan)?;

    for attempt in &attempts {
        store.release(attempt).await?;
    }
    let line =
        "Released. Deliver the message again; if it is a dead letter, use `idem dead retry`.";
    let released: Value = attempts.iter().map(json).collect();
    Ok(Report::new(
        [line.to_owned()],
        json!({ "released": released }),
    ))
}

pub fn describe(attempt: &Attempt) -> String {
    format!(
        "{}, first tried at {}, {}{}",
        attempt.label,
        text::time(attempt.first_tried),
        text::count(attempt.runs, "run"),
        if attempt.settled {
            ", already committed"
        } else {
            ""
        }
    )
}

pub fn json(attempt: &Attempt) -> Value {
    json!({
        "id": attempt.message_id.to_string(),
        "handler": attempt.handler,
        "message": attempt.label,
        "version": attempt.version,
        "first_tried": text::time(attempt.first_tried),
        "runs": attempt.runs,
        "settled": attempt.settled,
    })
}
