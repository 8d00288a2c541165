//! `idem lookup` and `idem forget`.

use anyhow::{Result, ensure};
use idem_runtime::admin::{Attempt, StoredHandler, StoredReply};
use idem_runtime::{Backend, Store};
use serde_json::{Value, json};

use super::attempts;
use crate::args::{Lookup, Messages};
use crate::console::{Console, Report};
use crate::text;

const NO_CLAIM: &str = "no claim: not processed in this scope, or pruned since";

/// What the store says of whether one message was processed.
struct Finding {
    /// `None` if it cannot tell.
    processed: Option<bool>,
    sentence: String,
    json: Value,
}

pub async fn lookup<DB: Backend>(store: &Store<DB>, lookup: &Lookup) -> Result<Report> {
    let store = lookup.messages.scope.of(store);
    let handler = store.handler(&lookup.messages.handler).await?;
    let version = lookup.version.as_deref();
    let (mut lines, mut results, mut all_processed) = (Vec::new(), Vec::new(), true);
    for key in keys(&handler, &lookup.messages)? {
        let attempts = handler.attempts(key, version).await?;
        let mut finding = match handler.strategy() {
            "dedup_table" => by_claim(&handler, key).await?,
            "versioned" => by_version(&handler, key, lookup).await?,
            _ => by_attempts(&attempts),
        };
        lines.push(format!("{}: {}", text::quoted(key), finding.sentence));
        if finding.json["claimed_at"].is_string() {
            finding.json["reply"] =
                describe_reply(handler.reply(key).await?, lookup.reply, &mut lines);
        }
        for attempt in attempts.iter().filter(|attempt| !attempt.settled) {
            lines.push(format!("  unresolved: {}", attempts::describe(attempt)));
        }
        if !lookup.step.is_empty() {
            let outbound_key = handler.outbound_key(key, version, &lookup.step)?;
            lines.push(format!(
                "  outbound key of step {}: {outbound_key}",
                text::quoted(&lookup.step)
            ));
            finding.json["outbound_key"] = json!(outbound_key.as_str());
        }
        finding.json["key"] = json!(key);
        finding.json["processed"] = json!(finding.processed);
        finding.json["attempts"] = attempts.iter().map(attempts::json).collect();
        results.push(finding.json);
        all_processed &= finding.processed == Some(true);
    }
    Ok(Report::found(all_processed, lines, results.into()))
}

async fn by_claim<DB: Backend>(handler: &StoredHandler<'_, DB>, key: &[String]) -> Result<Finding> {
    let at = handler.claimed_at(key).await?.map(text::time);
    Ok(Finding {
        processed: Some(at.is_some()),
        json: json!({ "claimed_at": at }),
        sentence: at.map_or(NO_CLAIM.to_owned(), |at| format!("processed at {at}")),
    })
}

/// Adds the lines about a claim's reply, and returns the same as JSON. Its content is `shown` only on request.
fn describe_reply(reply: Option<StoredReply>, shown: bool, lines: &mut Vec<String>) -> Value {
    let Some(StoredReply {
        json, expires_in, ..
    }) = reply
    else {
        lines.extend(shown.then(|| "  no reply is stored".to_owned()));
        return Value::Null;
    };
    let size = text::count(json.len() as u64, "byte");
    let kept = match expires_in {
        None => "kept as long as its claim".to_owned(),
        Some(left) if left.is_zero() => "due to be pruned".to_owned(),
        Some(left) => format!("kept for another {}", text::duration(left)),
    };
    let content = shown.then(|| String::from_utf8_lossy(&json));
    lines.push(match &content {
        Some(content) => format!("  reply of {size}, {kept}: {content}"),
        None => format!("  reply of {size}, {kept}; --reply prints it"),
    });
    json!({ "bytes": json.len(), "expires_in_secs": expires_in.map(|left| left.as_secs()), "json": content })
}

async fn by_version<DB: Backend>(
    handler: &StoredHandler<'_, DB>,
    key: &[String],
    lookup: &Lookup,
) -> Result<Finding> {
    let entity = if lookup.entity.is_empty() {
        key
    } else {
        &lookup.entity
    };
    let held = handler.entity_version(entity, key).await?;
    let entity = text::quoted(entity);
    let is_asked = match (&held, &lookup.version) {
        (Some(held), Some(asked)) => held.is(asked)?,
        _ => true,
    };
    let (processed, sentence) = match &held {
        None if lookup.entity.is_empty() => (
            None,
            format!("entity {entity} has no version; if the key is not the entity, pass --entity"),
        ),
        None => (
            Some(false),
            format!("not processed: entity {entity} has no version"),
        ),
        Some(held) if held.set_by_key && is_asked => (
            Some(true),
            format!(
                "processed: it brought entity {entity} to version {}",
                held.version
            ),
        ),
        Some(held) => (
            None,
            format!(
                "another message brought entity {entity} to version {}; only a higher one would apply",
                held.version
            ),
        ),
    };
    Ok(Finding {
        processed,
        sentence,
        json: json!({ "entity_version": held.map(|held| held.version) }),
    })
}

fn by_attempts(attempts: &[Attempt]) -> Finding {
    let settled = attempts.iter().find(|attempt| attempt.settled);
    Finding {
        processed: settled.map(|_| true),
        sentence: settled.map_or(
            "unknown: a natural handler keeps no claims".to_owned(),
            |attempt| {
                format!(
                    "processed, and first called out at {}",
                    text::time(attempt.first_tried)
                )
            },
        ),
        json: json!({}),
    }
}

pub async fn forget<DB: Backend>(
    store: &Store<DB>,
    messages: &Messages,
    console: &Console,
) -> Result<Report> {
    let store = messages.scope.of(store);
    let handler = store.handler(&messages.handler).await?;
    let mut plan = vec![format!(
        "This makes {} forget{}:",
        messages.handler,
        messages.scope.suffix()
    )];
    let keys = keys(&handler, messages)?;
    for key in keys.clone() {
        let Some(at) = handler.claimed_at(key).await? else {
            let line = format!("{}: {NO_CLAIM}. Nothing was changed.", text::quoted(key));
            return Ok(Report::found(false, [line], json!({ "forgotten": 0 })));
        };
        let reply = handler.reply(key).await?;
        plan.push(format!(
            "  {}, processed at {}{}",
            text::quoted(key),
            text::time(at),
            reply.map_or("", |_| ", and its reply")
        ));
    }
    plan.push("The next delivery of each will apply its effects a second time.".to_owned());
    if handler.calls_out() {
        plan.push(
            "Its outbound calls keep their keys: a provider repeats those that it has forgotten."
                .to_owned(),
        );
    }
    console.confirm(&plan)?;

    let mut forgotten = 0;
    for key in keys {
        forgotten += u64::from(handler.forget(key).await?);
    }
    let line = format!("Forgot {}.", text::count(forgotten, "claim"));
    Ok(Report::new([line], json!({ "forgotten": forgotten })))
}

/// The values on the command line, a message's at a time.
fn keys<'a, DB: Backend>(
    handler: &StoredHandler<'_, DB>,
    messages: &'a Messages,
) -> Result<std::slice::Chunks<'a, String>> {
    let fields = handler.key_fields();
    ensure!(
        messages.key.len().is_multiple_of(fields.len()),
        "the key of {:?} is `{}`; give those {} values for each message",
        messages.handler,
        fields.join(", "),
        fields.len()
    );
    Ok(messages.key.chunks(fields.len()))
}
