//! `idem reset`.

use anyhow::Result;
use idem_runtime::{Backend, Store};
use serde_json::json;

use crate::args::Reset;
use crate::console::{Console, Report, progress};
use crate::text;

pub async fn run<DB: Backend>(
    store: &Store<DB>,
    reset: &Reset,
    console: &Console,
) -> Result<Report> {
    let store = reset.scope.of(store);
    let mut stream = store.stream(&reset.stream).await?;
    let mut name = format!("stream {:?}{}", reset.stream, reset.scope.suffix());
    if reset.all_scopes {
        stream = stream.in_all_scopes();
        name += " in all scopes";
    }

    let spinner = progress("Counting", None);
    let entities = stream.entities().await?;
    drop(spinner);
    if entities == 0 {
        let line = format!(
            "There are no versions of {name}. Each scope has its own: see --scope and --all-scopes."
        );
        return Ok(Report::new([line], json!({ "removed": 0 })));
    }
    let mut plan = vec![
        format!(
            "This removes {} from {name}.",
            text::count(entities, "entity version")
        ),
        format!(
            "Every message for {} will apply again, however old.",
            stream.handlers().join(", ")
        ),
        "Stop their consumers and empty the projection first.".to_owned(),
    ];
    if stream.calls_out() {
        plan.push("They make outbound calls, which a replay will make a second time.".to_owned());
    }
    console.confirm(&plan)?;

    let bar = progress("Resetting", Some(entities));
    let removed = stream.reset(|removed| bar.set_position(removed)).await?;
    let line = format!("Removed {}.", text::count(removed, "entity version"));
    Ok(Report::new([line], json!({ "removed": removed })))
}
