//! `idem dead`.

mod change;
mod choose;
mod view;

use anyhow::Result;
use idem_runtime::dead_letters::Filter;
use idem_runtime::{Backend, Store};
use serde_json::json;
use sqlx::types::Uuid;

use self::change::Change;
use crate::args::{Dead, DeadFilter};
use crate::console::{Console, Report};
use crate::content;

pub async fn run<DB: Backend>(
    store: &Store<DB>,
    command: Dead,
    console: &Console,
) -> Result<Report> {
    match command {
        Dead::List {
            filter,
            after,
            limit,
        } => list(store, &filter, after, limit).await,
        Dead::Show { id, reveal } => match store.dead_letters().get(id).await? {
            None => Ok(view::missing(id)),
            Some(dead) if reveal.raw => content::raw(dead.letter.body),
            Some(dead) => Ok(view::show(&dead, reveal.payload)),
        },
        Dead::Retry(args) => change::run(store, Change::Retry, &args, console).await,
        Dead::Drop(args) => change::run(store, Change::Drop, &args, console).await,
    }
}

async fn list<DB: Backend>(
    store: &Store<DB>,
    args: &DeadFilter,
    after: Option<Uuid>,
    limit: u32,
) -> Result<Report> {
    let store = args.scope.of(store);
    let (table, filter) = (
        store.dead_letters(),
        after.into_iter().fold(choose::filter(args), Filter::after),
    );
    let mut page = table.find(&filter, limit.saturating_add(1)).await?;
    if page.is_empty() {
        choose::check_consumer(&table, args).await?;
        return Ok(Report::new(["No dead letters.".to_owned()], json!([])));
    }
    let more = page.len() > limit as usize;
    page.truncate(limit as usize);
    let mut lines = view::summaries(&page);
    if let Some(last) = page.last().filter(|_| more) {
        lines.push(format!("There are more: pass --after {}", last.id));
    }
    Ok(Report::new(
        lines,
        page.iter().map(view::summary_json).collect(),
    ))
}
