//! The command line.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args, Parser, Subcommand};
use idem_runtime::{Backend, Layout, Store};
use sqlx::types::Uuid;

use crate::database::Database;
use crate::id_file;

const EXIT_CODES: &str = "\
Exit codes:
  0  Done
  1  Failed
  2  The command line is wrong
  3  A message, claim, attempt or dead letter was not found
  4  Not confirmed, so nothing was changed
  5  `status --check` found something that needs a person";

/// Inspect, prune and repair an idem store.
#[derive(Parser)]
#[command(name = "idem", version, after_help = EXIT_CODES)]
pub struct Cli {
    /// The database: a postgres, mysql or sqlite URL
    #[arg(
        long,
        env = "DATABASE_URL",
        hide_env_values = true,
        global = true,
        value_name = "URL"
    )]
    #[arg(help_heading = "Global options")]
    pub database_url: Option<String>,
    /// The PostgreSQL schema or MySQL database that holds idem's tables [default: the URL's own]
    #[arg(
        long,
        env = "IDEM_SCHEMA",
        global = true,
        value_name = "NAME",
        help_heading = "Global options"
    )]
    pub schema: Option<String>,
    /// Print the result as JSON
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    /// Do not ask before a change that could repeat an effect or lose a message
    #[arg(long, short, global = true, help_heading = "Global options")]
    pub yes: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    OnStore(StoreCommand),
    /// Print the SQL that creates idem's tables
    Schema {
        /// Whose SQL [default: that of the database URL]
        database: Option<Database>,
        #[command(flatten)]
        layout: LayoutChoice,
    },
    /// Estimate the storage that claims and replies will take
    Size {
        /// New messages a second, on average
        #[arg(long)]
        rate: f64,
        /// The handler's retention, such as 7d
        #[arg(long, value_parser = humantime::parse_duration)]
        retention: Duration,
        /// The handler's replay time, such as 24h, if it has one
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        replay: Option<Duration>,
        /// The bytes of JSON in a reply, on average
        #[arg(long, value_name = "BYTES", default_value_t = 300, requires = "replay")]
        #[arg(value_parser = clap::value_parser!(u64).range(1..=256 * 1024))]
        reply_bytes: u64,
    },
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum StoreCommand {
    /// Create or upgrade idem's tables
    Migrate(LayoutChoice),
    /// Show each handler's claims, replies and unresolved attempts, the dead letters and the outbox
    Status {
        /// Count every row of a large table, instead of estimating from a sample
        #[arg(long)]
        exact: bool,
        /// Exit with 5 if something needs a person, and say what
        #[arg(long)]
        check: bool,
    },
    /// Show whether a message was processed, and its outbound keys
    Lookup(Lookup),
    /// Remove the claims and replies that are past their time
    Prune {
        /// Only count them
        #[arg(long)]
        dry_run: bool,
    },
    /// Show or set how long a handler's claims are kept; a deploy can only raise that
    Retention(Retention),
    /// Remove a message's claim and reply, so that its next delivery applies again
    Forget(Messages),
    /// Remove a stream's versions, so that a projection can be rebuilt
    Reset(Reset),
    /// List the messages that may have called out and never committed
    Attempts {
        /// Only this handler's
        #[arg(long, value_name = "NAME")]
        handler: Option<String>,
        /// Only those first tried at least this long ago, such as 1d
        #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
        older_than: Option<Duration>,
        /// How many, oldest first
        #[arg(long, default_value_t = 50)]
        limit: u32,
    },
    /// Let a late redelivery make its outbound calls again
    Release(Release),
    /// Mark ids from another dedup table as processed
    Import(Import),
    /// List, show, retry or drop dead letters
    #[command(subcommand)]
    Dead(Dead),
    /// List, show, retry or drop the outgoing messages that are held
    #[command(subcommand)]
    Outbox(Outbox),
}

#[derive(Args, Clone, Copy)]
pub struct LayoutChoice {
    /// Keep claims in day partitions (PostgreSQL, and only when the tables are created)
    #[arg(long)]
    pub partitioned: bool,
}

impl LayoutChoice {
    pub fn layout(self) -> Layout {
        if self.partitioned {
            Layout::Partitioned
        } else {
            Layout::Flat
        }
    }
}

#[derive(Args)]
pub struct Scope {
    /// The name given to `Store::scoped`; repeat it for nested scopes, outermost first
    #[arg(long, value_name = "NAME")]
    scope: Vec<String>,
}

impl Scope {
    pub fn of<DB: Backend>(&self, store: &Store<DB>) -> Store<DB> {
        let names = self.scope.iter();
        names.fold(store.clone(), |store, name| store.scoped(name))
    }

    /// Ends a sentence about something in this scope.
    pub fn suffix(&self) -> String {
        match &*self.scope {
            [] => String::new(),
            names => format!(" in scope {}", crate::text::quoted(names)),
        }
    }
}

#[derive(Args)]
pub struct Messages {
    /// The handler's name, as `status` shows it
    pub handler: String,
    /// The message's key: a value for each field of the handler's `key`. More values name more messages
    #[arg(required = true, allow_negative_numbers = true)]
    pub key: Vec<String>,
    #[command(flatten)]
    pub scope: Scope,
}

#[derive(Args)]
pub struct Lookup {
    #[command(flatten)]
    pub messages: Messages,
    /// Also print the stored reply, which may hold personal data
    #[arg(long)]
    pub reply: bool,
    /// Also show this step's outbound key: a label, a tuple's parts, or the middleware's method and path
    #[arg(long, num_args = 1.., value_name = "PART", allow_negative_numbers = true)]
    pub step: Vec<String>,
    /// For a versioned handler, the message's entity [default: its key]
    #[arg(long, num_args = 1.., value_name = "PART", allow_negative_numbers = true)]
    pub entity: Vec<String>,
    /// For a versioned handler, the message's version, such as 7, 7,120,0, 0x55AE or 2027-01-31T09:30:00Z
    #[arg(long, allow_negative_numbers = true)]
    pub version: Option<String>,
}

#[derive(Args)]
pub struct Retention {
    /// The handler's name, as `status` shows it
    pub handler: String,
    /// The new retention, such as 7d, or forever
    #[arg(value_parser = parse_retention)]
    pub retention: Option<Duration>,
}

/// Forever is the longest duration.
fn parse_retention(text: &str) -> Result<Duration, humantime::DurationError> {
    match text {
        "forever" => Ok(Duration::MAX),
        _ => humantime::parse_duration(text),
    }
}

#[derive(Args)]
pub struct Reset {
    /// The handlers' `stream`, or the name of a versioned handler that has none
    pub stream: String,
    #[command(flatten)]
    pub scope: Scope,
    /// Reset it in every scope
    #[arg(long, conflicts_with = "scope")]
    pub all_scopes: bool,
}

#[derive(Args)]
pub struct Release {
    /// The handler's name, as `status` shows it
    #[arg(required_unless_present_any = ["id", "older_than"])]
    pub handler: Option<String>,
    /// The message's key: a value for each field of the handler's `key`
    #[arg(allow_negative_numbers = true, required_unless_present_any = ["id", "older_than"])]
    pub key: Vec<String>,
    /// Release every unresolved message first tried at least this long ago, of HANDLER or of all
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    #[arg(conflicts_with_all = ["key", "id", "version", "scope"])]
    pub older_than: Option<Duration>,
    #[command(flatten)]
    pub pace: Pace,
    /// The message's id, as `attempts` shows it, in place of its handler, key and scope
    #[arg(long, conflicts_with_all = ["handler", "scope"])]
    pub id: Option<Uuid>,
    /// For a versioned handler, the message's version [default: all]
    #[arg(long, allow_negative_numbers = true)]
    pub version: Option<String>,
    #[command(flatten)]
    pub scope: Scope,
}

#[derive(Args)]
pub struct Import {
    /// A handler with the dedup table strategy
    pub handler: String,
    /// One id a line, CSV, or psql's output; - for standard input
    pub file: PathBuf,
    #[command(flatten)]
    pub format: id_file::Format,
    /// Check the file and say what would be imported
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub scope: Scope,
}

#[derive(Args, Clone, Copy)]
pub struct Pace {
    /// Only say how many there are
    #[arg(long)]
    pub dry_run: bool,
    /// Change at most this many a second
    #[arg(long, value_name = "COUNT")]
    pub rate: Option<NonZeroU32>,
}

#[derive(Args)]
pub struct DeadFilter {
    /// Only this consumer's
    #[arg(long, value_name = "NAME")]
    pub consumer: Option<String>,
    /// Only those parked at least this long ago, such as 7d
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    pub older_than: Option<Duration>,
    /// Only those whose error holds exactly this text
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    pub error: Option<String>,
    #[command(flatten)]
    pub scope: Scope,
}

const DEAD_FILTERS: [&str; 5] = ["consumer", "older_than", "error", "scope", "all"];

#[derive(Args)]
pub struct DeadChange {
    /// These dead letters, in place of a filter
    #[arg(value_name = "ID", required_unless_present_any = DEAD_FILTERS, conflicts_with_all = DEAD_FILTERS)]
    pub ids: Vec<Uuid>,
    #[command(flatten)]
    pub filter: DeadFilter,
    /// Every dead letter
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub pace: Pace,
}

#[derive(Subcommand)]
pub enum Dead {
    /// List dead letters, oldest first
    List {
        #[command(flatten)]
        filter: DeadFilter,
        /// Begin after this one
        #[arg(long, value_name = "ID")]
        after: Option<Uuid>,
        /// How many
        #[arg(long, default_value_t = 50)]
        limit: u32,
    },
    /// Show one dead letter
    Show {
        id: Uuid,
        #[command(flatten)]
        reveal: Reveal,
    },
    /// Have their consumer run dead letters again
    Retry(DeadChange),
    /// Delete dead letters for good
    Drop(DeadChange),
}

#[derive(Args)]
#[command(group = ArgGroup::new("choice").required(true))]
pub struct HeldChange {
    /// These messages, by the numbers that `list` shows
    #[arg(value_name = "NUMBER", group = "choice")]
    pub numbers: Vec<i64>,
    /// All that this destination has set aside
    #[arg(long, value_name = "NAME", group = "choice")]
    pub destination: Option<String>,
    /// All that are set aside
    #[arg(long, group = "choice")]
    pub all: bool,
    #[command(flatten)]
    pub pace: Pace,
}

#[derive(Subcommand)]
pub enum Outbox {
    /// List the messages that were set aside or keep failing, oldest first
    List {
        /// Only this destination's
        #[arg(long, value_name = "NAME")]
        destination: Option<String>,
        /// Begin after this one
        #[arg(
            long,
            value_name = "NUMBER",
            default_value_t = 0,
            hide_default_value = true
        )]
        after: i64,
        /// How many
        #[arg(long, default_value_t = 50)]
        limit: u32,
    },
    /// Show one held message
    Show {
        number: i64,
        #[command(flatten)]
        reveal: Reveal,
    },
    /// Have their relay send held messages again
    Retry(HeldChange),
    /// Delete held messages for good, and let those behind them go
    Drop(HeldChange),
}

#[derive(Args, Clone, Copy)]
pub struct Reveal {
    /// Include its key, header values and body
    #[arg(long)]
    pub payload: bool,
    /// Write only its body, byte for byte, to a file or a pipe
    #[arg(long, conflicts_with = "payload")]
    pub raw: bool,
}
