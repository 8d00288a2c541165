//! `idem import`. The whole input is checked, into a temporary file, before any of it is imported.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Context, Result, ensure};
use idem_runtime::admin::StoredHandler;
use idem_runtime::{Backend, Store};
use serde_json::json;

use crate::args::Import;
use crate::console::{Console, Report, progress};
use crate::id_file::IdFile;
use crate::text;

const SHOWN: usize = 3;
const KEYS_AT_ONCE: usize = 5000;

/// The keys of a file that had no fault.
struct Checked {
    spool: File,
    count: u64,
    first: Vec<Vec<String>>,
    notes: Vec<String>,
}

pub async fn run<DB: Backend>(
    store: &Store<DB>,
    import: &Import,
    console: &Console,
) -> Result<Report> {
    let store = import.scope.of(store);
    let handler = store.handler(&import.handler).await?;
    // Refuses another strategy before a long file is read.
    handler.import(&[]).await?;
    let checked = check(&handler, import)
        .with_context(|| format!("nothing was imported from {}", import.file.display()))?;

    let mut plan = checked.notes;
    plan.push(format!(
        "This marks {} as processed by {}{}, whose key is `{}`:",
        text::count(checked.count, "id"),
        import.handler,
        import.scope.suffix(),
        handler.key_fields().join(", ")
    ));
    plan.extend(
        checked
            .first
            .iter()
            .map(|key| format!("  {}", text::quoted(key))),
    );
    if checked.count > SHOWN as u64 {
        plan.push("  …".to_owned());
    }
    plan.push(
        "A message whose key is exactly one of these will be acked without running.".to_owned(),
    );
    if import.dry_run {
        return Ok(Report::new(
            plan,
            json!({ "ids": checked.count, "first": checked.first }),
        ));
    }
    console.confirm(&plan)?;

    let imported = load(&handler, checked.spool, checked.count)
        .await
        .context("the import stopped partway; it is safe to run again")?;
    let known = checked.count - imported;
    let line = format!(
        "Imported {}; {} already had a claim.",
        text::count(imported, "id"),
        text::number(known)
    );
    Ok(Report::new(
        [line],
        json!({ "ids": checked.count, "imported": imported, "already_claimed": known }),
    ))
}

fn check<DB: Backend>(handler: &StoredHandler<'_, DB>, import: &Import) -> Result<Checked> {
    let (input, length): (Box<dyn Read>, _) = if import.file.as_os_str() == "-" {
        (Box::new(io::stdin()), None)
    } else {
        let file = File::open(&import.file)?;
        let length = Some(file.metadata()?.len()).filter(|&length| length > 0);
        (Box::new(file), length)
    };
    let bar = progress("Checking", length);
    let mut ids = IdFile::open(
        bar.wrap_read(input),
        handler.key_fields(),
        handler.key_types(),
        &import.format,
    )?;
    let mut spool = BufWriter::new(tempfile::tempfile().context("no temporary file")?);
    let (mut count, mut first) = (0, Vec::new());
    while let Some(key) = ids.next_key()? {
        handler
            .message_id(&key)
            .with_context(|| format!("line {}", ids.line()))?;
        serde_json::to_writer(&mut spool, &key)?;
        count += 1;
        if first.len() < SHOWN {
            first.push(key);
        }
    }
    ensure!(count > 0, "it holds no ids");
    spool.flush()?;
    let mut spool = spool.into_inner()?;
    spool.rewind()?;
    Ok(Checked {
        spool,
        count,
        first,
        notes: ids.notes(),
    })
}

async fn load<DB: Backend>(
    handler: &StoredHandler<'_, DB>,
    spool: File,
    count: u64,
) -> Result<u64> {
    let bar = progress("Importing", Some(count));
    let mut keys = serde_json::Deserializer::from_reader(BufReader::new(spool)).into_iter();
    let mut imported = 0;
    loop {
        let some: Vec<Vec<String>> = keys.by_ref().take(KEYS_AT_ONCE).collect::<Result<_, _>>()?;
        if some.is_empty() {
            return Ok(imported);
        }
        imported += handler.import(&some).await?;
        bar.inc(some.len() as u64);
    }
}
