//! Choosing dead letters.

use std::time::Duration;

use uuid::Uuid;

use super::row::{POSTPONED, milliseconds, storable, stored_name, suffix};
use crate::Backend;
use crate::db::{Kind, Sql, list};
use crate::identity::Scope;

/// Which dead letters an operation is about. The default is all of them, and each method narrows it.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Filter {
    ids: Option<Vec<Uuid>>,
    after: Option<Uuid>,
    consumer: Option<String>,
    older_than: Option<Duration>,
    error_text: Option<String>,
    unmarked: bool,
}

impl Filter {
    /// Those with one of these ids. Give at most a few thousand.
    pub fn ids(self, ids: impl IntoIterator<Item = Uuid>) -> Self {
        let ids = Some(ids.into_iter().collect());
        Self { ids, ..self }
    }

    /// Those that come after this one in a list.
    pub fn after(self, id: Uuid) -> Self {
        let after = Some(id);
        Self { after, ..self }
    }

    /// Those of one consumer.
    pub fn consumer(self, name: impl Into<String>) -> Self {
        let consumer = Some(name.into());
        Self { consumer, ..self }
    }

    /// Those that were parked at least this long ago.
    pub fn older_than(self, age: Duration) -> Self {
        let older_than = Some(age);
        Self { older_than, ..self }
    }

    /// Those whose error holds exactly this text.
    pub fn error_contains(self, text: impl Into<String>) -> Self {
        let error_text = Some(text.into());
        Self { error_text, ..self }
    }

    /// Those that are not marked for another run.
    pub fn unmarked(self) -> Self {
        Self {
            unmarked: true,
            ..self
        }
    }

    /// `start`, the filter as a `WHERE` clause, and `end`. `first` is `start`'s parameter, if it has one.
    pub(super) fn statement<DB: Backend>(
        &self,
        scope: &Scope,
        start: &str,
        first: Option<String>,
        end: &str,
    ) -> Sql {
        let (mut conditions, mut ids, mut texts) =
            (vec![format!("NOT {POSTPONED}")], Vec::new(), Vec::new());
        match self.ids.as_deref() {
            None => {}
            Some([]) => conditions.push("1 = 0".into()),
            Some(chosen) => {
                conditions.push(format!("id IN ({})", list(chosen, |_| "?")));
                ids.extend(chosen);
            }
        }
        if let Some(after) = self.after {
            conditions.push("id > ?".into());
            ids.push(after);
        }
        let suffix = suffix(scope);
        if let length @ 1.. = suffix.chars().count() {
            conditions.push(match DB::KIND {
                Kind::Sqlite => format!("substr(consumer, -{length}) = ?"),
                Kind::MySql | Kind::Postgres => format!("right(consumer, {length}) = ?"),
            });
            texts.push(suffix);
        }
        if let Some(consumer) = &self.consumer {
            // As it was given to the consumer, or as a summary shows it.
            conditions.push("consumer IN (?, ?)".into());
            texts.extend([stored_name(consumer, scope), storable(consumer)]);
        }
        if let Some(text) = &self.error_text {
            let find = if DB::KIND == Kind::Postgres {
                "strpos"
            } else {
                "instr"
            };
            conditions.push(format!("{find}(error, ?) > 0"));
            texts.push(storable(text));
        }
        if let Some(age) = self.older_than {
            conditions.push(format!(
                "parked_at <= (SELECT {}) - {}",
                DB::NOW_MS,
                milliseconds(age)
            ));
        }
        if self.unmarked {
            conditions.push("retry_at IS NULL".into());
        }
        let statement = Sql::new(format!("{start} WHERE {} {end}", conditions.join(" AND ")));
        let statement = first.into_iter().fold(statement, Sql::bind);
        let statement = ids.into_iter().fold(statement, Sql::bind);
        texts.into_iter().fold(statement, Sql::bind)
    }
}
