//! `idem attempts` and `idem release`.

use std::time::Duration;

use anyhow::{Context, Result};
use idem_runtime::admin::Attempt;
use idem_runtime::{Backend, Store};
use serde_json::{Value, json};

use crate::args::Release;
use crate::console::{Console, Report};
use crate::{bulk, text};

/// How many of the chosen messages the question shows.
const SAMPLE: usize = 10;
const WARNING: [&str; 2] = [
    "The next delivery will make its outbound calls again, and the provider will take them for new ones.",
    "Go ahead only if the earlier calls never took effect, or have been undone.",
];

/// The oldest `limit` unresolved messages of a handler, or of all, that have at least that age.
pub async fn unresolved<DB: Backend>(
    store: &Store<DB>,
    handler: Option<&str>,
    older_than: Option<Duration>,
    limit: u32,
) -> Result<Vec<Attempt>> {
    let mut attempts = match handler {
        None => store.unresolved_attempts(limit).await?,
        Some(name) => {
            // Refuses a mistyped name.
            store.handler(name).await?;
            store.unresolved_attempts(u32::MAX).await?
        }
    };
    attempts.retain(|attempt| {
        handler.is_none_or(|name| attempt.handler == name)
            && attempt.first_tried.elapsed().unwrap_or_default() >= older_than.unwrap_or_default()
    });
    attempts.truncate(limit as usize);
    Ok(attempts)
}

pub async fn list<DB: Backend>(
    store: &Store<DB>,
    handler: Option<&str>,
    older_than: Option<Duration>,
    limit: u32,
) -> Result<Report> {
    let mut attempts = unresolved(store, handler, older_than, limit.saturating_add(1)).await?;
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
    let attempts = chosen(store, release).await?;
    let (total, messages) = (
        attempts.len() as u64,
        text::count(attempts.len() as u64, "message"),
    );
    if release.pace.dry_run {
        let json = json!({ "dry_run": true, "matched": total });
        return Ok(Report::new([format!("That would be {messages}.")], json));
    } else if attempts.is_empty() {
        let line = "There is no attempt to release. `idem attempts` lists the unresolved ones.";
        let json = json!({ "released": [] });
        return Ok(Report::found(
            release.older_than.is_some(),
            [line.to_owned()],
            json,
        ));
    }

    let mut plan = vec![format!("This releases {messages}:")];
    let sample = attempts.iter().take(SAMPLE);
    plan.extend(sample.map(|attempt| format!("  {}, {}", attempt.handler, describe(attempt))));
    if let more @ 1.. = total.saturating_sub(SAMPLE as u64) {
        plan.push(format!("  and {} more.", text::number(more)));
    }
    plan.extend(WARNING.map(str::to_owned));
    console.confirm(&plan)?;

    let mut rest = attempts.iter();
    let released = bulk::run("Releasing", total, release.pace, async |size| {
        let mut released = 0;
        for attempt in rest.by_ref().take(size as usize) {
            released += u64::from(store.release(attempt).await?);
        }
        Ok(Some(released))
    });
    let line = format!(
        "Released {}. Deliver each again; for a dead letter, use `idem dead retry`.",
        text::count(released.await?, "message")
    );
    let released: Value = attempts.iter().map(json).collect();
    Ok(Report::new([line], json!({ "released": released })))
}

async fn chosen<DB: Backend>(store: &Store<DB>, release: &Release) -> Result<Vec<Attempt>> {
    if release.older_than.is_some() {
        return unresolved(
            store,
            release.handler.as_deref(),
            release.older_than,
            u32::MAX,
        )
        .await;
    }
    let store = release.scope.of(store);
    let message_id = match &release.handler {
        Some(name) => store.handler(name).await?.message_id(&release.key)?,
        None => release.id.context("give a handler and a key, or --id")?,
    };
    Ok(store
        .attempts_of(message_id, release.version.as_deref())
        .await?)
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
