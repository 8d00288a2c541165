//! `idem_identities`: everything that start-up has accepted about each handler, in order.
//!
//! Rows are only added, under consecutive ids. So of two processes that read the same rows and both
//! add to them, one fails on the primary key and has to look again.

use crate::db::{Db, Sql, list};
use crate::{Backend, Result};

/// That `handler` has had `value` as its `aspect`, such as its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fact {
    pub(crate) handler: String,
    pub(crate) aspect: String,
    pub(crate) value: String,
}

#[derive(Default)]
pub(crate) struct History {
    pub(crate) last_id: i64,
    /// Oldest first.
    pub(crate) facts: Vec<Fact>,
}

impl History {
    pub(crate) async fn load<DB: Backend>(db: &Db<DB>) -> Result<Self> {
        let select = "SELECT id, handler, aspect, value FROM idem_identities ORDER BY id";
        let mut history = Self::default();
        for row in db.read(Sql::new(select)).await?.rows {
            history.last_id = row.get(0)?;
            history.facts.push(Fact {
                handler: row.get(1)?,
                aspect: row.get(2)?,
                value: row.get(3)?,
            });
        }
        Ok(history)
    }

    /// Oldest first.
    pub(crate) fn values(&self, handler: &str, aspect: &str) -> Vec<&str> {
        let facts = self
            .facts
            .iter()
            .filter(|fact| fact.handler == handler && fact.aspect == aspect);
        facts.map(|fact| &*fact.value).collect()
    }

    /// Statements that fail if the table has grown since it was loaded.
    pub(crate) fn append(&self, facts: &[Fact]) -> Vec<Sql> {
        let rows: Vec<_> = (self.last_id + 1..).zip(facts).collect();
        let insert = |rows: &[(i64, &Fact)]| {
            let values = list(rows, |(id, _)| format!("({id},?,?,?)"));
            let insert = Sql::new(format!(
                "INSERT INTO idem_identities (id, handler, aspect, value) VALUES {values}"
            ));
            let texts = rows
                .iter()
                .flat_map(|(_, fact)| [&*fact.handler, &*fact.aspect, &*fact.value]);
            texts.fold(insert, Sql::bind)
        };
        rows.chunks(1000).map(insert).collect()
    }
}

/// Selects the stream that was last accepted for the handler called `name`, if any was.
pub(super) const LAST_STREAM: &str = "SELECT value FROM idem_identities WHERE handler = name AND aspect = 'stream' ORDER BY id DESC LIMIT 1";
