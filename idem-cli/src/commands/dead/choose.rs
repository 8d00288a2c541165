//! The dead letters that a command line means.

use anyhow::{Result, bail};
use idem_runtime::Backend;
use idem_runtime::dead_letters::{DeadLetters, Filter};

use crate::args::DeadFilter;

pub fn filter(args: &DeadFilter) -> Filter {
    let filter = args
        .consumer
        .iter()
        .fold(Filter::default(), Filter::consumer);
    let filter = args.older_than.into_iter().fold(filter, Filter::older_than);
    args.error.iter().fold(filter, Filter::error_contains)
}

/// For when nothing was found. If only other consumers have dead letters, the name may be mistyped.
pub async fn check_consumer<DB: Backend>(
    table: &DeadLetters<'_, DB>,
    args: &DeadFilter,
) -> Result<()> {
    let Some(consumer) = &args.consumer else {
        return Ok(());
    };
    let counts = table.counts().await?;
    if !counts.is_empty() && table.list(Some(consumer), None, 1).await?.is_empty() {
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
    Ok(())
}
