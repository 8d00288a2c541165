//! What the attribute knows about a handler at compile time.

use std::time::Duration;

use super::digest;
use super::key_type::KeyType;

/// Which guard runs before the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// Claim the key under a unique index.
    DedupTable,
    /// Advance the entity's version.
    Versioned,
    /// No guard.
    Natural,
}

impl Strategy {
    /// The attribute's spelling, which is also the stored one.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::DedupTable => "dedup_table",
            Self::Versioned => "versioned",
            Self::Natural => "natural",
        }
    }
}

/// One annotated function.
#[derive(Debug)]
pub struct Handler {
    /// The durable identity.
    pub name: &'static str,
    /// Whether `name` follows the module path and function name, and so changes with them.
    pub default_named: bool,
    /// The module path.
    pub module: &'static str,
    /// The function's name.
    pub function: &'static str,
    /// The last path segment of the message's type.
    pub message_type: &'static str,
    /// The key's paths as format 1 stores them, without any parameter's name.
    pub key_paths: &'static str,
    /// The key's paths as written, less any name of the message before them.
    pub key: &'static str,
    /// The type of each of those.
    pub key_types: &'static [fn() -> KeyType],
    /// The entity's paths, written as the key's are, if it has one.
    pub entity: &'static str,
    /// Likewise the version's.
    pub version: &'static str,
    /// The guard.
    pub strategy: Strategy,
    /// The stream, if one was given.
    pub stream: Option<&'static str>,
    /// The entity's field, if its name says what kind of thing that is.
    pub entity_name: Option<&'static str>,
    /// The tables that a `versioned` body visibly writes, each with whether it changes existing rows.
    pub tables: &'static [(&'static str, bool)],
    /// How long a claim is kept at least; `None` is forever.
    pub retention_secs: Option<u64>,
    /// How long providers remember an outbound key.
    pub outbound_window_secs: u64,
    /// Whether the body visibly makes outbound calls.
    pub calls_out: bool,
    /// The changes to its identity that start-up is to accept.
    pub acknowledge: &'static str,
    /// Whether its ids are taken as they are, even if they look unset.
    pub assume_stable: bool,
}

impl Handler {
    /// What stands for it in the tables.
    pub(crate) fn id(&self) -> i64 {
        digest::handler_id(self.name).into()
    }

    pub(crate) fn stream(&self) -> &'static str {
        self.stream.unwrap_or(self.name)
    }

    pub(crate) fn crate_name(&self) -> &'static str {
        self.module
            .split_once("::")
            .map_or(self.module, |(name, _)| name)
    }

    /// A table in which it and another handler can undo each other's work, which only adding rows cannot.
    pub(crate) fn table_shared_with(
        &self,
        other_writes: impl Fn(&str, bool) -> bool,
    ) -> Option<&'static str> {
        let mut tables = self.tables.iter();
        let shared = tables.find(|&&(table, changes)| {
            other_writes(table, true) || changes && other_writes(table, false)
        });
        shared.map(|(table, _)| *table)
    }

    pub(crate) fn outbound_window(&self) -> Duration {
        Duration::from_secs(self.outbound_window_secs)
    }
}

/// Makes a handler known to `Store::open` before its first call.
pub struct Registration(pub &'static Handler);

inventory::collect!(Registration);

/// Every handler linked into this program.
pub(crate) fn linked_handlers() -> Vec<&'static Handler> {
    let mut handlers: Vec<_> = inventory::iter::<Registration>()
        .map(|entry| entry.0)
        .collect();
    handlers.sort_by_key(|handler| (handler.name, handler.module, handler.function));
    handlers
}
