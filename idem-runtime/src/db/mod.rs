//! The three databases, a transaction on a borrowed connection, and the proof of its commit.
//! Nothing here knows of handlers, or of any table.

mod connection;
mod database;
mod dialect;
mod driver;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod retry;
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;

pub(crate) use self::connection::Connection;
pub(crate) use self::database::{Database, Db, Transaction, in_background};
pub use self::dialect::Backend;
pub(crate) use self::dialect::{GROUP_LOCK_WAIT, Kind, Sharing, milliseconds};
pub(crate) use self::driver::{QueryParts, Row};
pub(crate) use self::retry::retry;
pub(crate) use self::sql::{Reply, Sql, list};
