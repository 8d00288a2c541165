//! The three databases, a transaction on a borrowed connection, and the proof of its commit.
//! Nothing here knows of handlers, or of any table.

mod activity;
mod background;
mod connection;
mod database;
mod dialect;
mod driver;
mod hooks;
mod isolation;
pub(crate) mod literal;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod retry;
mod schema_name;
mod sessions;
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
mod watchdog;

pub(crate) use self::activity::Activity;
pub(crate) use self::background::in_background;
pub(crate) use self::connection::Connection;
pub(crate) use self::database::{Database, Db, Transaction};
pub use self::dialect::Backend;
pub(crate) use self::dialect::{GROUP_LOCK_WAIT, Kind, Purpose, milliseconds};
pub(crate) use self::driver::{QueryParts, Row};
pub(crate) use self::hooks::sends_statements_on_acquire;
pub use self::isolation::Isolation;
pub(crate) use self::retry::retry;
pub(crate) use self::schema_name::SchemaName;
pub(crate) use self::sql::{Reply, Sql, list};
