//! The schema that a store was opened on. Every statement names it, so that nothing a body or a
//! hook does to `search_path`, or with `USE`, sends a claim elsewhere.

use super::dialect::{Dialect, Kind};

#[derive(Debug)]
pub struct SchemaName {
    pub(crate) name: String,
    pub(crate) identifier: String,
    /// Takes the place of `" idem_"`.
    prefix: String,
    literal: String,
}

impl SchemaName {
    pub(crate) fn new<DB: Dialect>(name: String) -> Self {
        let identifier = match DB::KIND {
            Kind::MySql => format!("`{}`", name.replace('`', "``")),
            Kind::Postgres | Kind::Sqlite => format!("\"{}\"", name.replace('"', "\"\"")),
        };
        Self {
            prefix: format!(" {identifier}.idem_"),
            literal: format!("E'{}'", name.replace('\\', r"\\").replace('\'', "''")),
            identifier,
            name,
        }
    }

    /// Qualifies each name that begins with `idem_` and follows a space. On PostgreSQL, `$schema`
    /// stands for the schema's name as a string.
    pub(crate) fn qualify(&self, sql: &str) -> String {
        let mut qualified = String::with_capacity(sql.len() + 64);
        for (index, piece) in sql.split(" idem_").enumerate() {
            qualified.push_str(if index == 0 { "" } else { &self.prefix });
            for (index, piece) in piece.split("$schema").enumerate() {
                qualified.push_str(if index == 0 { "" } else { &self.literal });
                qualified.push_str(piece);
            }
        }
        qualified
    }
}
