//! Values spelled into SQL as hex, which cannot be taken for anything else.

use uuid::Uuid;

use super::dialect::{Dialect, Kind};

pub(crate) fn bytes<DB: Dialect>(bytes: &[u8]) -> String {
    match DB::KIND {
        Kind::Postgres => format!("decode('{}', 'hex')", hex::encode(bytes)),
        Kind::MySql | Kind::Sqlite => format!("x'{}'", hex::encode(bytes)),
    }
}

/// For a column that is a `uuid` on PostgreSQL, and 16 bytes elsewhere.
pub(crate) fn id<DB: Dialect>(id: Uuid) -> String {
    match DB::KIND {
        Kind::Postgres => format!("'{id}'"),
        Kind::MySql | Kind::Sqlite => bytes::<DB>(id.as_bytes()),
    }
}
