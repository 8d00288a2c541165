//! `idem prune`.

use std::collections::BTreeSet;

use anyhow::Result;
use idem_runtime::{Backend, Store};
use serde_json::json;

use crate::console::{Report, progress};
use crate::text;

pub async fn run<DB: Backend>(store: &Store<DB>, dry_run: bool) -> Result<Report> {
    let bar = progress("Pruning", Some(1000));
    let prune = store.prune().on_progress(|done| {
        bar.set_message(format!(
            "{}: {} expired",
            done.table,
            text::number(done.removed)
        ));
        #[allow(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "from 0 to 1000"
        )]
        bar.set_position((done.fraction * 1000.0) as u64);
    });
    let pruned = if dry_run { prune.dry_run() } else { prune }.await?;

    let would = if dry_run { "to be " } else { "" };
    let mut lines = vec![format!(
        "{} {} and {}.",
        if dry_run { "Would remove" } else { "Removed" },
        text::count(pruned.claims.values().sum(), "claim"),
        text::count(pruned.attempts.values().sum(), "settled attempt"),
    )];
    if !pruned.replies.is_empty() {
        let replies = text::number(pruned.replies.values().sum());
        lines.push(format!("Stored replies: {replies} {would}removed."));
    }
    if pruned.partitions_added + pruned.partitions_dropped > 0 {
        let (added, dropped) = (pruned.partitions_added, pruned.partitions_dropped);
        lines.push(format!(
            "Partitions: {added} {would}added, {dropped} {would}dropped."
        ));
    }
    if pruned.postponed {
        lines.push(
            "A long transaction held back the upkeep of partitions. The next prune goes on."
                .to_owned(),
        );
    }
    let kinds = [&pruned.claims, &pruned.attempts, &pruned.replies];
    let handlers: BTreeSet<_> = kinds.iter().flat_map(|removed| removed.keys()).collect();
    if !handlers.is_empty() {
        let rows = handlers.into_iter().map(|name| {
            let [claims, attempts, replies] =
                kinds.map(|removed| text::number(removed.get(name).copied().unwrap_or(0)));
            [name.clone(), claims, attempts, replies]
        });
        lines.push(String::new());
        lines.extend(text::table(
            ["HANDLER", ">CLAIMS", ">ATTEMPTS", ">REPLIES"],
            rows,
        ));
    }
    let json = json!({
        "dry_run": dry_run,
        "claims": pruned.claims,
        "attempts": pruned.attempts,
        "replies": pruned.replies,
        "partitions_added": pruned.partitions_added,
        "partitions_dropped": pruned.partitions_dropped,
        "postponed": pruned.postponed,
    });
    Ok(Report::new(lines, json))
}
