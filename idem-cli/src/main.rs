//! `idem`, the operator's command. Each subcommand is a thin call to `idem_runtime`.

mod args;
mod bulk;
mod commands;
mod console;
mod content;
mod database;
mod id_file;
mod secrets;
mod text;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use idem_runtime::StoreOptions;

use crate::args::Cli;
use crate::console::{Console, Declined};

/// The exit codes, as `--help` lists them.
#[derive(Clone, Copy)]
enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    NotFound = 3,
    Declined = 4,
    NeedsPerson = 5,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => return complain(&error.to_string(), Exit::Usage),
    };
    let console = Console::new(cli.json, cli.yes);
    let options = cli
        .schema
        .into_iter()
        .fold(StoreOptions::new(), StoreOptions::schema);
    let report = commands::run(cli.command, cli.database_url.as_deref(), options, &console).await;
    match report.and_then(|report| console.print(&report)) {
        Ok(exit) => ExitCode::from(exit as u8),
        Err(error) if error.is::<Declined>() => complain(&error.to_string(), Exit::Declined),
        Err(error) => complain(&format!("error: {}", describe(&error)), Exit::Failed),
    }
}

/// An error and its causes, leaving out each that an earlier one already quotes, and idem's kind.
fn describe(error: &anyhow::Error) -> String {
    let causes = error.chain().skip(1).map(ToString::to_string);
    causes.fold(error.to_string(), |said, cause| {
        if said.contains(&cause) || cause.starts_with("ErrorKind::") {
            said
        } else {
            format!("{said}: {cause}")
        }
    })
}

fn complain(message: &str, exit: Exit) -> ExitCode {
    for line in secrets::redact(message).lines() {
        let _ = writeln!(io::stderr(), "{}", text::printable(line));
    }
    ExitCode::from(exit as u8)
}
