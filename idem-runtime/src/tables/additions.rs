//! `idem_additions`: what has been added to format 1, by name.
//!
//! A program of format 1 refuses a higher number in `idem_schema`, and must still start beside a
//! newer one. So later releases only add tables and functions, and record that here.

use crate::Backend;
use crate::db::Kind;

/// Some tables and functions, with a script for each database.
///
/// MySQL commits each statement of a script at once, so its script must be safe to repeat and to race.
pub(crate) struct Addition {
    pub(crate) name: &'static str,
    /// Whether every program needs it. Others are asked for by `Store::require`.
    pub(crate) required: bool,
    mysql: &'static str,
    postgres: &'static str,
    sqlite: &'static str,
}

/// An addition whose scripts are `migrations/DATABASE-NAME.sql`.
macro_rules! addition {
    ($name:literal, required: $required:literal) => {
        Addition {
            name: $name,
            required: $required,
            mysql: include_str!(concat!("migrations/mysql-", $name, ".sql")),
            postgres: include_str!(concat!("migrations/postgres-", $name, ".sql")),
            sqlite: include_str!(concat!("migrations/sqlite-", $name, ".sql")),
        }
    };
}

/// In the order in which they are made.
pub(crate) const ALL: &[Addition] = &[
    // `idem_locks`, `idem_callers`, and guards that keep to their schema.
    addition!("guards", required: true),
    // `idem_identities`, `idem_retentions` and `idem_fingerprints`.
    addition!("identity", required: true),
    // `idem_crash_marks`, and on MySQL `idem_dead_letter_parts`.
    addition!("consumers", required: false),
    // `idem_replies`.
    addition!("replies", required: false),
    // `idem_outbox`, `idem_outbox_holds`, `idem_outbox_leases`, and on MySQL `idem_outbox_gates`.
    addition!("outbox", required: false),
];

pub(crate) const CREATE: &str =
    "CREATE TABLE IF NOT EXISTS idem_additions (name VARCHAR(64) PRIMARY KEY);\n";
pub(super) const SELECT: &str = "SELECT name FROM idem_additions";

impl Addition {
    /// Makes it, and records that.
    pub(crate) fn script<DB: Backend>(&self) -> String {
        let (script, ignore) = match DB::KIND {
            Kind::MySql => (self.mysql, " IGNORE"),
            Kind::Postgres => (self.postgres, ""),
            Kind::Sqlite => (self.sqlite, ""),
        };
        format!(
            "{script}\nINSERT{ignore} INTO idem_additions VALUES ('{}');\n",
            self.name
        )
    }
}
