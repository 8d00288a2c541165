//! `idem outbox`, and the outbox's part of `idem status`.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use idem_runtime::outbox::{Destination, Held, Outbox};
use idem_runtime::{Backend, Store};
use serde_json::{Value, json};

use crate::args::{self, HeldChange, Reveal};
use crate::console::{Console, Report};
use crate::content::{self, Content};
use crate::{bulk, text};

/// How many of the chosen messages the question shows.
const SAMPLE: u32 = 10;
/// A message that has waited this long is no longer just passing through.
const LATE: Duration = Duration::from_mins(5);

pub async fn run<DB: Backend>(
    store: &Store<DB>,
    command: args::Outbox,
    console: &Console,
) -> Result<Report> {
    let outbox = store.outbox()?;
    match command {
        args::Outbox::List {
            destination,
            after,
            limit,
        } => list(&outbox, destination.as_deref(), after, limit).await,
        args::Outbox::Show { number, reveal } => show(&outbox, number, reveal).await,
        args::Outbox::Retry(args) => change(&outbox, &args, false, console).await,
        args::Outbox::Drop(args) => change(&outbox, &args, true, console).await,
    }
}

async fn list<DB: Backend>(
    outbox: &Outbox<'_, DB>,
    destination: Option<&str>,
    after: i64,
    limit: u32,
) -> Result<Report> {
    let mut page = outbox
        .held(destination, after, limit.saturating_add(1))
        .await?;
    if page.is_empty() {
        check_destination(outbox, destination).await?;
        return Ok(Report::new(["No message is held.".to_owned()], json!([])));
    }
    let more = page.drain((limit as usize).min(page.len())..).count() > 0;
    let mut lines = table(&page);
    let last = page.last().filter(|_| more);
    lines.extend(last.map(|it| format!("There are more: pass --after {}", it.number)));
    Ok(Report::new(lines, page.iter().map(held_json).collect()))
}

/// A misspelt name must not look like good news.
async fn check_destination<DB: Backend>(outbox: &Outbox<'_, DB>, name: Option<&str>) -> Result<()> {
    if let Some(name) = name {
        let known = outbox.destinations().await?;
        ensure!(
            known.iter().any(|it| it.name == name),
            "no destination is called {name:?}; `idem status` lists them"
        );
    }
    Ok(())
}

async fn show<DB: Backend>(
    outbox: &Outbox<'_, DB>,
    number: i64,
    Reveal { payload, raw }: Reveal,
) -> Result<Report> {
    let Some((held, message)) = outbox.get(number).await? else {
        return Ok(missing(number));
    };
    if raw {
        return content::raw(Some(message.body));
    }
    let fields = vec![
        ("number", number.to_string()),
        ("id", held.id.to_string()),
        ("for", held.destination.clone()),
        ("published", text::time(message.published_at)),
        ("held", text::time(held.held_at)),
        ("state", state(&held)),
        ("behind", text::count(held.behind, "message")),
        ("error", held.error.clone()),
    ];
    let mut json = held_json(&held);
    json["published_at"] = json!(text::time(message.published_at));
    let content = Content {
        key: message.key.as_deref().map(str::as_bytes),
        headers: &message.headers,
        body: Some(&message.body),
    };
    Ok(content.report(fields, json, payload))
}

async fn change<DB: Backend>(
    outbox: &Outbox<'_, DB>,
    args: &HeldChange,
    drops: bool,
    console: &Console,
) -> Result<Report> {
    let mut named = Vec::new();
    for &number in &args.numbers {
        match outbox.get(number).await? {
            Some((held, _)) if !named.contains(&held) => named.push(held),
            Some(_) => {}
            None => return Ok(missing(number)),
        }
    }
    let destination = args.destination.as_deref();
    check_destination(outbox, destination).await?;
    let mut total = named.len() as u64;
    if named.is_empty() {
        let all = outbox.destinations().await?.into_iter();
        let chosen = all.filter(|it| destination.is_none_or(|name| name == it.name));
        total = chosen.map(|it| it.set_aside).sum();
    }
    let mut choice = Choice {
        named: &named,
        destination,
        after: 0,
    };
    let messages = text::count(total, "message");
    if args.pace.dry_run {
        let json = json!({ "dry_run": true, "matched": total });
        return Ok(Report::new([format!("That would be {messages}.")], json));
    }
    // A retry can neither lose a message nor change its id.
    if drops && total > 0 {
        let mut plan = vec![format!("This deletes {messages} for good:")];
        plan.extend(table(&choice.clone().next(outbox, SAMPLE).await?));
        if let more @ 1.. = total.saturating_sub(SAMPLE.into()) {
            plan.push(format!("and {} more.", text::number(more)));
        }
        plan.push(
            "Their consumers will never get them, but will get those behind them.".to_owned(),
        );
        console.confirm(&plan)?;
    }
    let doing = if drops { "Dropping" } else { "Marking" };
    let changed = bulk::run(doing, total, args.pace, async |size| {
        let page = &choice.next(outbox, size).await?;
        Ok(Some(if drops {
            outbox.remove(page).await?
        } else {
            outbox.retry(page).await?
        }))
    });
    let changed = changed.await?;
    let messages = text::count(changed, "message");
    Ok(if drops {
        Report::new(
            [format!("Dropped {messages}.")],
            json!({ "dropped": changed }),
        )
    } else {
        let line = format!("Marked {messages} for a running relay to send.");
        Report::new([line], json!({ "marked": changed }))
    })
}

/// The messages to change: those that were named, or else those that are set aside. One that only
/// keeps failing may yet arrive, so it goes by its number alone.
#[derive(Clone)]
struct Choice<'a> {
    named: &'a [Held],
    destination: Option<&'a str>,
    after: i64,
}

impl Choice<'_> {
    async fn next<DB: Backend>(&mut self, outbox: &Outbox<'_, DB>, size: u32) -> Result<Vec<Held>> {
        if !self.named.is_empty() {
            let page;
            (page, self.named) = self.named.split_at(self.named.len().min(size as usize));
            return Ok(page.to_vec());
        }
        let mut page = Vec::new();
        while let wanted @ 1.. = size - u32::try_from(page.len())? {
            let found = outbox.held(self.destination, self.after, wanted).await?;
            let Some(last) = found.last() else { break };
            self.after = last.number;
            page.extend(found.into_iter().filter(|held| held.retry_at.is_none()));
        }
        Ok(page)
    }
}

fn missing(number: i64) -> Report {
    let line = format!("No held message has the number {number}.");
    Report::found(false, [line], json!({ "missing": number }))
}

fn state(held: &Held) -> String {
    let retry = |time| format!("retry at {}", text::time(time));
    held.retry_at.map_or("set aside".to_owned(), retry)
}

fn table(held: &[Held]) -> Vec<String> {
    let rows = held.iter().map(|held| {
        [
            held.number.to_string(),
            held.destination.clone(),
            text::time(held.held_at),
            state(held),
            text::number(held.behind),
            text::excerpt(&held.error),
        ]
    });
    let headings = [
        ">NUMBER",
        "DESTINATION",
        "HELD",
        "STATE",
        ">BEHIND",
        "ERROR",
    ];
    text::table(headings, rows)
}

fn held_json(held: &Held) -> Value {
    json!({
        "number": held.number,
        "id": held.id.to_string(),
        "destination": held.destination,
        "error": held.error,
        "held_at": text::time(held.held_at),
        "retry_at": held.retry_at.map(text::time),
        "behind": held.behind,
    })
}

/// A blank line and a table, if the outbox has ever been used.
pub fn status_lines(destinations: &[Destination]) -> Vec<String> {
    if destinations.is_empty() {
        return Vec::new();
    }
    let rows = destinations.iter().map(|it| {
        [
            it.name.clone(),
            text::number(it.backlog),
            text::number(it.held),
            text::number(it.set_aside),
            it.oldest.map_or("-".to_owned(), text::time),
            it.relay
                .as_ref()
                .map_or("none".to_owned(), |it| it.relay.clone()),
        ]
    });
    let headings = [
        "DESTINATION",
        ">BACKLOG",
        ">HELD",
        ">SET ASIDE",
        "OLDEST",
        "RELAY",
    ];
    [vec![String::new()], text::table(headings, rows)].concat()
}

pub fn status_json(destinations: &[Destination]) -> Value {
    let json = |it: &Destination| {
        json!({
            "name": it.name,
            "backlog": it.backlog,
            "held": it.held,
            "set_aside": it.set_aside,
            "oldest": it.oldest.map(text::time),
            "relay": it.relay.as_ref().map(|it| json!({ "name": it.relay, "seen_at": text::time(it.seen_at) })),
        })
    };
    destinations.iter().map(json).collect()
}

pub fn problem(destination: &Destination) -> Option<String> {
    let name = &destination.name;
    let is_late = |oldest: &SystemTime| oldest.elapsed().is_ok_and(|age| age > LATE);
    let since = destination.oldest.filter(is_late).map(text::time);
    Some(match (since, &destination.relay) {
        (Some(since), None) => {
            format!(
                "{name} has had messages waiting since {since}, and no relay: start one of that name."
            )
        }
        _ if destination.set_aside > 0 => {
            let messages = text::count(destination.set_aside, "message");
            format!("{name} has {messages} set aside: see `idem outbox list`.")
        }
        (Some(since), Some(_)) => {
            format!(
                "{name} has had messages waiting since {since}: check its broker, and its relay's log."
            )
        }
        (None, _) => return None,
    })
}
