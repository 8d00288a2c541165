//! `idem size`.

use std::time::Duration;

use anyhow::{Result, ensure};
use idem_runtime::Backend;
use serde_json::json;
use sqlx::{Database, MySql, Postgres, Sqlite};

use crate::console::Report;
use crate::text;

/// What rows take with their index, as `docs/retention.md` measures it.
struct Cost {
    database: &'static str,
    claim: u64,
    /// Beside its JSON.
    reply: u64,
    hundred_bytes_of_json: u64,
}

const COSTS: [Cost; 3] = [
    Cost {
        database: Postgres::NAME,
        claim: 102,
        reply: 116,
        hundred_bytes_of_json: 110,
    },
    Cost {
        database: MySql::NAME,
        claim: 85,
        reply: 190,
        hundred_bytes_of_json: 158,
    },
    Cost {
        database: Sqlite::NAME,
        claim: 37,
        reply: 57,
        hundred_bytes_of_json: 134,
    },
];

impl Cost {
    fn of<DB: Backend>() -> Option<&'static Self> {
        COSTS.iter().find(|cost| cost.database == DB::NAME)
    }

    fn of_replies(&self, replies: u64, json_bytes: u64) -> u64 {
        replies * self.reply + json_bytes * self.hundred_bytes_of_json / 100
    }
}

pub fn of_claims<DB: Backend>(claims: u64) -> u64 {
    Cost::of::<DB>().map_or(0, |cost| claims * cost.claim)
}

/// `json_bytes` is that of all of them.
pub fn of_replies<DB: Backend>(replies: u64, json_bytes: u64) -> u64 {
    Cost::of::<DB>().map_or(0, |cost| cost.of_replies(replies, json_bytes))
}

pub fn run(
    rate: f64,
    retention: Duration,
    replay: Option<Duration>,
    reply_bytes: u64,
) -> Result<Report> {
    ensure!(rate > 0.0, "--rate must be above zero");
    ensure!(
        replay <= Some(retention),
        "--replay cannot be longer than --retention, since a reply goes with its claim"
    );
    let claims = rows(rate, retention)?;
    let replies = rows(rate, replay.unwrap_or_default())?;

    let mut lines = vec![format!(
        "{rate} a second, kept for {}: {}.",
        text::duration(retention),
        text::count(claims, "claim")
    )];
    lines.extend(replay.map(|replay| {
        let (time, replies) = (text::duration(replay), text::number(replies));
        format!("Replies of {reply_bytes} bytes, kept for {time}: {replies}.")
    }));
    lines.push(String::new());

    let (mut rows, mut databases) = (Vec::new(), Vec::new());
    for cost in &COSTS {
        let each = replay.map(|_| cost.of_replies(1, reply_bytes));
        let bytes = (claims * cost.claim).saturating_add(replies.saturating_mul(each.unwrap_or(0)));
        rows.push([
            cost.database.to_owned(),
            cost.claim.to_string(),
            each.map_or("-".to_owned(), text::number),
            text::bytes(bytes),
        ]);
        databases.push(json!({
            "database": cost.database,
            "bytes_per_claim": cost.claim,
            "bytes_per_reply": each,
            "bytes": bytes,
        }));
    }
    lines.extend(text::table(
        ["DATABASE", ">BYTES A CLAIM", ">BYTES A REPLY", ">STORAGE"],
        rows,
    ));
    let json = json!({ "claims": claims, "replies": replies, "databases": databases });
    Ok(Report::new(lines, json))
}

#[allow(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "it is checked"
)]
fn rows(rate: f64, kept: Duration) -> Result<u64> {
    let rows = (rate * kept.as_secs_f64()).ceil();
    ensure!(
        rows < 1e15,
        "that is more than 10^15 claims; --rate counts messages a second"
    );
    Ok(rows as u64)
}
