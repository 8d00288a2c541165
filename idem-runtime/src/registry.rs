//! The handlers that a database has seen, and the checks that keep their claims apart and alive.

use std::collections::HashMap;
use std::sync::Arc;

use crate::backend::{Row, Sql};
use crate::batch::GroupSize;
use crate::handler::{Handler, Strategy};
use crate::lease::Leases;
use crate::outbound::CallsOut;
use crate::{Backend, Error, ErrorKind, key};

/// What a store keeps about one of the program's handlers.
pub(crate) struct Registered {
    pub(crate) id: i32,
    pub(crate) calls_out: CallsOut,
    pub(crate) group_size: GroupSize,
}

pub(crate) type Registry = HashMap<&'static str, Arc<Registered>>;

/// A row of `idem_handlers`.
#[derive(Debug, PartialEq)]
pub(crate) struct Record {
    pub(crate) id: i64,
    pub(crate) name: String,
    pub(crate) strategy: String,
    pub(crate) stream: String,
    pub(crate) retention_secs: Option<i64>,
    pub(crate) calls_out: bool,
    crate_name: String,
    function: String,
    message_type: String,
    key_paths: String,
}

const COLUMNS: &str = "id, name, strategy, stream, retention_secs, calls_out, crate_name, function_name, message_type, key_paths";

impl Record {
    pub(crate) async fn load_all<DB: Backend>(leases: &Leases<DB>) -> Result<Vec<Self>, Error> {
        leases
            .read(Sql::new(format!(
                "SELECT {COLUMNS} FROM idem_handlers ORDER BY name"
            )))
            .await?
            .map(Self::read)
    }

    fn read<DB: Backend>(row: &Row<DB>) -> Result<Self, Error> {
        Ok(Self {
            id: row.get(0)?,
            name: row.get(1)?,
            strategy: row.get(2)?,
            stream: row.get(3)?,
            retention_secs: row.optional(4)?,
            calls_out: row.get::<i64>(5)? != 0,
            crate_name: row.get(6)?,
            function: row.get(7)?,
            message_type: row.get(8)?,
            key_paths: row.get(9)?,
        })
    }

    fn of(handler: &Handler, stored: Option<&Self>) -> Self {
        Self {
            id: key::handler_id(handler.name).into(),
            name: handler.name.to_owned(),
            strategy: handler.strategy.name().to_owned(),
            stream: handler.stream().to_owned(),
            retention_secs: handler.retention_secs.and_then(|secs| secs.try_into().ok()),
            calls_out: handler.calls_out || stored.is_some_and(|stored| stored.calls_out),
            crate_name: handler.crate_name().to_owned(),
            function: handler.function.to_owned(),
            message_type: handler.message_type.to_owned(),
            key_paths: handler.key_paths.to_owned(),
        }
    }

    /// Inserts the row, or updates what may change in it.
    fn save<DB: Backend>(&self) -> [Sql; 2] {
        let details = |sql: Sql| {
            sql.bind(self.retention_secs)
                .bind(i64::from(self.calls_out))
                .bind(&*self.crate_name)
                .bind(&*self.function)
                .bind(&*self.message_type)
                .bind(&*self.key_paths)
        };
        let skip = DB::skip_existing("id");
        let insert = Sql::new(format!(
            "INSERT INTO idem_handlers ({COLUMNS}) VALUES (?,?,?,?,?,?,?,?,?,?) {skip}"
        ));
        let update = Sql::new(
            "UPDATE idem_handlers SET retention_secs = ?, calls_out = CASE WHEN ? = 1 THEN 1 ELSE calls_out END, \
             crate_name = ?, function_name = ?, message_type = ?, key_paths = ? WHERE name = ? AND id = ?",
        );
        [
            details(
                insert
                    .bind(self.id)
                    .bind(&*self.name)
                    .bind(&*self.strategy)
                    .bind(&*self.stream),
            ),
            details(update).bind(&*self.name).bind(self.id),
        ]
    }

    fn looks_like(&self, handler: &Handler) -> bool {
        self.message_type == handler.message_type
            && self.key_paths == handler.key_paths
            && (self.crate_name == handler.crate_name() || self.function == handler.function)
    }
}

/// Checks the program's handlers against the stored ones, and stores what is new or changed.
pub(crate) async fn register<DB: Backend>(
    leases: &Arc<Leases<DB>>,
    program: &[&'static Handler],
) -> Result<Registry, Error> {
    let mut stored = Record::load_all(leases).await?;
    check(program, &stored)?;
    let changes: Vec<Sql> = program
        .iter()
        .filter_map(|handler| {
            let before = find(&stored, handler);
            Some(Record::of(handler, before)).filter(|after| before != Some(after))
        })
        .flat_map(|record| record.save::<DB>())
        .collect();
    if !changes.is_empty() {
        leases.write(&changes).await?;
        // Another program may have taken one of the names in the same moment.
        stored = Record::load_all(leases).await?;
        check(program, &stored)?;
    }
    let registered = |handler: &&'static Handler| {
        let calls_out = CallsOut::new(Record::of(handler, find(&stored, handler)).calls_out);
        let id = key::handler_id(handler.name);
        (
            handler.name,
            Arc::new(Registered {
                id,
                calls_out,
                group_size: GroupSize::default(),
            }),
        )
    };
    Ok(program.iter().map(registered).collect())
}

fn find<'a>(stored: &'a [Record], handler: &Handler) -> Option<&'a Record> {
    stored.iter().find(|record| record.name == handler.name)
}

fn check(program: &[&Handler], stored: &[Record]) -> Result<(), Error> {
    let objections: Vec<String> = program
        .iter()
        .enumerate()
        .filter_map(|(index, handler)| {
            shared_name(handler, &program[..index]).or_else(|| match find(stored, handler) {
                Some(record) => changed_guard(handler, record),
                None => shared_id(handler, stored).or_else(|| lost_name(handler, program, stored)),
            })
        })
        .collect();
    if objections.is_empty() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Registration, objections.join("\n")))
}

fn shared_name(handler: &Handler, others: &[&Handler]) -> Option<String> {
    let other = others.iter().find(|other| other.name == handler.name)?;
    Some(format!(
        "`{}::{}` and `{}::{}` are both named {:?}, so each would skip the messages that the other handled; \
         give one of them another `name = \"...\"`",
        other.module, other.function, handler.module, handler.function, handler.name
    ))
}

fn shared_id(handler: &Handler, stored: &[Record]) -> Option<String> {
    let id = i64::from(key::handler_id(handler.name));
    let other = stored.iter().find(|record| record.id == id)?;
    Some(format!(
        "the new handler {:?} happens to get the same 32-bit id as {:?}; give it another `name = \"...\"`",
        handler.name, other.name
    ))
}

fn changed_guard(handler: &Handler, record: &Record) -> Option<String> {
    let (option, before, after) = if record.strategy != handler.strategy.name() {
        ("strategy", &record.strategy, handler.strategy.name())
    } else if handler.strategy == Strategy::Versioned && record.stream != handler.stream() {
        ("stream", &record.stream, handler.stream())
    } else {
        return None;
    };
    Some(format!(
        "the {option} of handler {:?} changed from {before:?} to {after:?}, so messages that it already handled \
         would apply again; write `{option} = {before:?}`, or start afresh under a new `name = \"...\"`",
        handler.name
    ))
}

fn lost_name(handler: &Handler, program: &[&Handler], stored: &[Record]) -> Option<String> {
    let absent = |record: &&Record| program.iter().all(|present| present.name != record.name);
    let former = stored
        .iter()
        .filter(|record| handler.default_named && record.looks_like(handler))
        .filter(absent);
    let keep: Vec<String> = former
        .map(|record| format!("`name = {:?}`", record.name))
        .collect();
    (!keep.is_empty()).then(|| {
        format!(
            "handler `{name}` is new to this database, but looks like one that this program no longer has. If it \
             was renamed or moved, messages that it already handled would apply again: add {} to its attribute. \
             If it really is new, add `name = {name:?}`",
            keep.join(" or "),
            name = handler.name,
        )
    })
}
