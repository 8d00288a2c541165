//! Resetting a stream, so that a projection can be rebuilt.

use super::names;
use crate::identity::{Digest, Strategy, digest};
use crate::tables::handlers::{self, Stored};
use crate::tables::identities::History;
use crate::tables::versions;
use crate::{Backend, Error, ErrorKind, Result, Store};

/// The versions that `versioned` handlers share, in the scope of the store that found them.
#[derive(Debug)]
pub struct Stream<'a, DB: Backend> {
    store: &'a Store<DB>,
    id: i64,
    scope: Option<i64>,
    handlers: Vec<Stored>,
}

impl<DB: Backend> Store<DB> {
    /// The stream called `name`. A handler with no `stream` option has one of its own name.
    ///
    /// # Errors
    ///
    /// If there is none, the error gives the nearest names.
    pub async fn stream(&self, name: &str) -> Result<Stream<'_, DB>> {
        let is_versioned = |stored: &&Stored| stored.strategy == Strategy::Versioned.name();
        // After a rollback, a handler is on one of its earlier streams again.
        let history = History::load(&self.db).await?;
        let has_had = |stored: &Stored| {
            stored.stream == name || history.values(&stored.name, "stream").contains(&name)
        };
        let (handlers, others): (Vec<_>, Vec<_>) = handlers::load(&self.db)
            .await?
            .into_iter()
            .partition(|stored| is_versioned(&stored) && has_had(stored));
        if !handlers.is_empty() {
            return Ok(Stream {
                store: self,
                id: digest::stream_id(name),
                scope: Some(self.scope.checked()?.id()),
                handlers,
            });
        }
        let streams = others.iter().filter(is_versioned);
        let hint = match others.iter().find(|stored| stored.name == name) {
            Some(stored) if is_versioned(&stored) => {
                format!(" That handler writes the stream {:?}.", stored.stream)
            }
            Some(_) => {
                " That handler is not `versioned`; to have it apply every message again, give it a \
                        new `name`."
                    .to_owned()
            }
            None => names::suggest(name, streams.map(|stored| &*stored.stream)),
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
        self.handlers.iter().map(|stored| &*stored.name).collect()
    }

    /// Whether any of them is known to make outbound calls, which a replay makes again.
    #[must_use]
    pub fn calls_out(&self) -> bool {
        self.handlers.iter().any(|stored| stored.calls_out)
    }

    /// How many entities have a version. It reads the whole table.
    pub async fn entities(&self) -> Result<u64> {
        versions::of_stream(self.id, self.scope)
            .count(&self.store.db)
            .await
    }

    /// Removes every entity's version, so that **all of its messages apply again**, and returns how
    /// many there were. `progress` hears the number so far after each short transaction.
    ///
    /// Stop the stream's consumers first. If it is cut short, run it again.
    pub async fn reset(&self, mut progress: impl FnMut(u64)) -> Result<u64> {
        let rows = versions::of_stream(self.id, self.scope);
        let (mut from, mut removed) = (Digest::nil(), 0);
        while let Some((last, deleted)) = versions::delete_page(&self.store.db, &rows, from).await?
        {
            (from, removed) = (last, removed + deleted);
            progress(removed);
        }
        Ok(removed)
    }
}
