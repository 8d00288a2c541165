//! `idem dead retry` and `idem dead drop`.

use anyhow::Result;
use idem_runtime::dead_letters::Filter;
use idem_runtime::{Backend, Store};
use serde_json::json;

use super::{choose, view};
use crate::args::DeadChange;
use crate::console::{Console, Report};
use crate::{bulk, text};

/// How many of the chosen letters the question shows.
const SAMPLE: u32 = 10;

#[derive(Clone, Copy)]
pub enum Change {
    Retry,
    Drop,
}

pub async fn run<DB: Backend>(
    store: &Store<DB>,
    change: Change,
    args: &DeadChange,
    console: &Console,
) -> Result<Report> {
    let store = args.filter.scope.of(store);
    let (table, mut filter) = (store.dead_letters(), choose::filter(&args.filter));
    if !args.ids.is_empty() {
        filter = filter.ids(args.ids.iter().copied());
        let found = table.find(&filter, u32::MAX).await?;
        if let Some(&id) = args
            .ids
            .iter()
            .find(|&&id| found.iter().all(|dead| dead.id != id))
        {
            return Ok(view::missing(id));
        }
    }
    let total = table.count(&filter).await?;
    if total == 0 {
        choose::check_consumer(&table, &args.filter).await?;
    }
    let letters = text::count(total, "dead letter");
    if args.pace.dry_run {
        let json = json!({ "dry_run": true, "matched": total });
        return Ok(Report::new([format!("That would be {letters}.")], json));
    } else if total == 0 {
        return Ok(change.report(0));
    }

    let mut plan = vec![change.heading(&letters)];
    plan.extend(view::summaries(&table.find(&filter, SAMPLE).await?));
    if let more @ 1.. = total.saturating_sub(SAMPLE.into()) {
        plan.push(format!("and {} more.", text::number(more)));
    }
    plan.push(change.warning().to_owned());
    console.confirm(&plan)?;

    // Oldest first and no more than were counted, so that none parked meanwhile is touched.
    let changed = bulk::run(change.doing(), total, args.pace, async |size| {
        let page = table.find(&filter, size).await?;
        let Some(last) = page.last() else {
            return Ok(None);
        };
        filter = filter.clone().after(last.id);
        let page = Filter::default().ids(page.iter().map(|dead| dead.id));
        Ok(Some(match change {
            Change::Retry => table.mark_where(&page).await?,
            Change::Drop => table.remove_where(&page).await?,
        }))
    });
    Ok(change.report(changed.await?))
}

impl Change {
    fn heading(self, letters: &str) -> String {
        match self {
            Self::Retry => format!("This retries {letters}:"),
            Self::Drop => format!("This deletes {letters} for good:"),
        }
    }

    fn warning(self) -> &'static str {
        match self {
            Self::Retry => {
                "Each will run again, after newer messages of its key. Calls that carry no outbound key will repeat."
            }
            Self::Drop => "The broker has no copy: their effects will never happen.",
        }
    }

    fn doing(self) -> &'static str {
        match self {
            Self::Retry => "Marking",
            Self::Drop => "Dropping",
        }
    }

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
