//! `idem retention`.

use std::time::Duration;

use anyhow::Result;
use idem_runtime::{Backend, Store};
use serde_json::json;

use crate::args::Retention;
use crate::console::{Console, Report};
use crate::text;

pub async fn run<DB: Backend>(
    store: &Store<DB>,
    arguments: &Retention,
    console: &Console,
) -> Result<Report> {
    let (name, mut handler) = (&arguments.handler, store.handler(&arguments.handler).await?);
    let before = handler.retention();
    if let Some(wanted) = arguments.retention {
        if wanted < before.unwrap_or(Duration::MAX) {
            console.confirm(&[
                format!("This lowers the retention of {name} from {} to {}, in all scopes.", spelt(before), text::duration(wanted)),
                "The next prune removes older claims, and their messages will apply again if they return.".to_owned(),
                "A program whose attribute asks for longer raises it again when it starts.".to_owned(),
            ])?;
        }
        handler
            .set_retention(Some(wanted).filter(|it| *it != Duration::MAX))
            .await?;
    }
    let after = handler.retention();
    let line = format!("The retention of {name} is {}.", spelt(after));
    Ok(Report::new(
        [line],
        json!({ "retention_secs": after.map(|it| it.as_secs()) }),
    ))
}

fn spelt(retention: Option<Duration>) -> String {
    retention.map_or_else(|| "forever".to_owned(), text::duration)
}
