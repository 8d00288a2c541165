//! Resetting a stream, so that a projection can be rebuilt.

use super::names;
use crate::backend::Sql;
use crate::handler::Strategy;
use crate::key::{self, Digest};
use crate::registry::Record;
use crate::{Backend, Error, ErrorKind, Store};

/// The versions that `versioned` handlers share, in the scope of the store that found them.
#[derive(Debug)]
pub struct Stream<'a, DB: Backend> {
    store: &'a Store<DB>,
    id: i64,
    scope: Option<i64>,
    handlers: Vec<Record>,
}

impl<DB: Backend> Store<DB> {
    /// The stream called `name`. A handler with no `stream` option has one of its own name.
    ///
    /// # Errors
    ///
    /// If there is none, the error gives the nearest names.
    pub async fn stream(&self, name: &str) -> Result<Stream<'_, DB>, Error> {
        let is_versioned = |record: &&Record| record.strategy == Strategy::Versioned.name();
        let (handlers, others): (Vec<_>, Vec<_>) = Record::load_all(&self.leases)
            .await?
            .into_iter()
            .partition(|record| is_versioned(&record) && record.stream == name);
        if !handlers.is_empty() {
            return Ok(Stream {
                store: self,
                id: key::stream_id(name),
                scope: Some(self.scope()?.id()),
                handlers,
            });
        }
        let streams = others.iter().filter(is_versioned);
        let hint = match others.iter().find(|record| record.name == name) {
            Some(record) if is_versioned(&record) => {
                format!(" That handler writes the stream {:?}.", record.stream)
            }
            Some(_) => {
                " That handler is not `versioned`; to have it apply every message again, give it a \
                        new `name`."
                    .to_owned()
            }
            None => names::suggest(name, streams.map(|record| &*record.stream)),
        };
        let message = format!("this database knows no stream named {name:?}.{hint}");
        Err(Error::new(ErrorKind::Registration, message))
    }
}

#[allow(
    clippy::missing_errors_doc,
    reason = "each fails only if the database does"
)]
impl<DB: Backend> Stream<'_, DB> {
    /// Widens it from the store's scope to every scope.
    #[must_use]
    pub fn in_all_scopes(self) -> Self {
        Self {
            scope: None,
            ..self
        }
    }

    /// The names of the handlers that write it.
    #[must_use]
    pub fn handlers(&self) -> Vec<&str> {
        self.handlers.iter().map(|record| &*record.name).collect()
    }

    /// Whether any of them is known to make outbound calls, which a replay makes again.
    #[must_use]
    pub fn calls_out(&self) -> bool {
        self.handlers.iter().any(|record| record.calls_out)
    }

    /// How many entities have a version. It reads the whole table.
    pub async fn entities(&self) -> Result<u64, Error> {
        let count = format!("SELECT count(*) FROM idem_versions WHERE {}", self.rows());
        let reply = self.store.leases.read(Sql::new(count)).await?;
        Ok(reply.row()?.get::<i64>(0)?.unsigned_abs())
    }

    /// Removes every entity's version, so that **all of its messages apply again**, and returns how
    /// many there were. `progress` hears the number so far after each short transaction.
    ///
    /// Stop the stream's consumers first. If it is cut short, run it again.
    pub async fn reset(&self, mut progress: impl FnMut(u64)) -> Result<u64, Error> {
        let next_page = Sql::new(format!(
            "SELECT entity FROM idem_versions WHERE entity >= ? AND {} ORDER BY entity LIMIT 500",
            self.rows()
        ));
        let (mut from, mut removed) = (Digest::nil(), 0);
        loop {
            let page = self.store.leases.read(next_page.clone().bind(from)).await?;
            let entities: Vec<Digest> = page.map(|row| row.get(0))?;
            let Some(&last) = entities.last() else {
                return Ok(removed);
            };
            let marks = vec!["?"; entities.len()].join(",");
            let delete = format!("DELETE FROM idem_versions WHERE entity IN ({marks})");
            let delete = entities.into_iter().fold(Sql::new(delete), Sql::bind);
            removed += self.store.leases.write(&[delete]).await?.affected;
            progress(removed);
            from = last;
        }
    }

    fn rows(&self) -> String {
        match self.scope {
            Some(scope) => format!("stream = {} AND scope = {scope}", self.id),
            None => format!("stream = {}", self.id),
        }
    }
}
