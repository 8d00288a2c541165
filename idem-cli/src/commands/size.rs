//! `idem size`.

use std::time::Duration;

use anyhow::{Result, ensure};
use idem_runtime::Backend;
use serde_json::json;
use sqlx::{Database, MySql, Postgres, Sqlite};

use crate::console::Report;
use crate::text;

/// What a claim takes with its index, as `docs/retention.md` measures it.
const BYTES_PER_CLAIM: [(&str, u64); 3] =
    [(Postgres::NAME, 102), (MySql::NAME, 85), (Sqlite::NAME, 37)];

pub fn of_claims<DB: Backend>(claims: u64) -> u64 {
    let measured = BYTES_PER_CLAIM.iter().find(|(name, _)| *name == DB::NAME);
    measured.map_or(0, |(_, bytes)| claims * bytes)
}

pub fn run(rate: f64, retention: Duration) -> Result<Report> {
    let claims = (rate * retention.as_secs_f64()).ceil();
    ensure!(rate > 0.0, "--rate must be above zero");
    ensure!(
        claims < 1e15,
        "that is more than 10^15 claims; --rate counts messages a second"
    );
    #[allow(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "checked above"
    )]
    let claims = claims as u64;

    let mut lines = vec![
        format!(
            "{rate} a second, kept for {}: {}.",
            text::duration(retention),
            text::count(claims, "claim")
        ),
        String::new(),
    ];
    let rows = BYTES_PER_CLAIM.map(|(name, bytes)| {
        [
            name.to_owned(),
            bytes.to_string(),
            text::bytes(claims * bytes),
        ]
    });
    lines.extend(text::table(
        ["DATABASE", ">BYTES A CLAIM", ">STORAGE"],
        rows,
    ));
    let databases = BYTES_PER_CLAIM
        .map(|(name, bytes)| json!({ "database": name, "bytes_per_claim": bytes, "bytes": claims * bytes }));
    Ok(Report::new(
        lines,
        json!({ "claims": claims, "databases": databases }),
    ))
}
