//! What each database's error codes mean.

use sqlx::error::DatabaseError;

use super::kind::ErrorKind;

/// The kind of an error from any of the enabled databases, if it is more than a refused statement.
pub(super) fn classify(error: &dyn DatabaseError) -> Option<ErrorKind> {
    let classifiers: &[fn(&dyn DatabaseError) -> Option<ErrorKind>] = &[
        #[cfg(feature = "mysql")]
        mysql,
        #[cfg(feature = "postgres")]
        postgres,
        #[cfg(feature = "sqlite")]
        sqlite,
    ];
    classifiers.iter().find_map(|classify| classify(error))
}

/// Whether the server, or the session, takes no writes.
pub(super) fn is_read_only(error: &dyn DatabaseError) -> bool {
    #[cfg(feature = "mysql")]
    if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
        return [1290, 1792, 1836].contains(&error.number());
    }
    error.code().is_some_and(|code| code == "25006")
}

/// SQLite has no code for it.
pub(super) fn is_missing_table(error: &dyn DatabaseError) -> bool {
    matches!(error.code().as_deref(), Some("42P01" | "42S02"))
        || error.message().starts_with("no such table")
}

#[cfg(feature = "mysql")]
fn mysql(error: &dyn DatabaseError) -> Option<ErrorKind> {
    match error
        .try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>()?
        .number()
    {
        // A row changed since the snapshot, lock wait timeout, deadlock.
        1020 | 1205 | 1213 => Some(ErrorKind::Busy),
        // A statement that would end an XA transaction.
        1399 if error.message().contains("ACTIVE") => Some(ErrorKind::Misuse),
        // No such savepoint; the XA transaction is unknown, in the wrong state or rolled back.
        1305 | 1397 | 1399 | 1402 | 1613 | 1614 => Some(ErrorKind::TransactionLost),
        // A full disk, too many connections, shutdown, a read-only server, a killed connection.
        1021 | 1040 | 1053 | 1290 | 1792 | 1836 | 1927 => Some(ErrorKind::Unavailable),
        _ => None,
    }
}

#[cfg(feature = "postgres")]
fn postgres(error: &dyn DatabaseError) -> Option<ErrorKind> {
    match error
        .try_downcast_ref::<sqlx::postgres::PgDatabaseError>()?
        .code()
    {
        // Serialisation failure, deadlock, lock timeout.
        "40001" | "40P01" | "55P03" => Some(ErrorKind::Busy),
        // A statement in a failed transaction.
        "25P02" => Some(ErrorKind::TransactionLost),
        // The fence was hit, or is gone: the body ended its transaction, and may have written on.
        "2D000" | "34000" | "25P01" => Some(ErrorKind::Misuse),
        // A standby that was the primary, a full disk, too many connections.
        "25006" | "53100" | "53300" => Some(ErrorKind::Unavailable),
        // Connection failures, shutdown, start-up.
        code if code.starts_with("08") || code.starts_with("57P") => Some(ErrorKind::Unavailable),
        _ => None,
    }
}

#[cfg(feature = "sqlite")]
fn sqlite(error: &dyn DatabaseError) -> Option<ErrorKind> {
    const CONSTRAINT_COMMITHOOK: u32 = 531;
    let code: u32 = error
        .try_downcast_ref::<sqlx::sqlite::SqliteError>()?
        .code()?
        .parse()
        .ok()?;
    match code & 0xff {
        // BUSY, LOCKED.
        5 | 6 => Some(ErrorKind::Busy),
        // IOERR, FULL, CANTOPEN.
        10 | 13 | 14 => Some(ErrorKind::Unavailable),
        _ => (code == CONSTRAINT_COMMITHOOK).then_some(ErrorKind::TransactionLost),
    }
}
