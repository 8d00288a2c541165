//! The application's own tables and statements, as prepared sqlx queries on each database.

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use idem_support::sql::TestBackend;
use sqlx::{Executor, MySql, Postgres, Sqlite};

use crate::workload::{EventId, Message};

/// Resolves to the number of rows affected.
type Affected<'e> = BoxFuture<'e, sqlx::Result<u64>>;

pub trait Statements: TestBackend {
    const UUID_TYPE: &str;

    fn as_executor(connection: &mut Self::Connection) -> impl Executor<'_, Database = Self>;
    /// The handler's one write.
    fn write<'e>(
        executor: impl Executor<'e, Database = Self> + 'e,
        message: &Message,
    ) -> Affected<'e>;
    fn mark_processed<'e>(connection: &'e mut Self::Connection, message: &Message) -> Affected<'e>;
    fn raise_version<'e>(connection: &'e mut Self::Connection, message: &Message) -> Affected<'e>;
}

macro_rules! statements {
    ($database:ty, $uuid:literal, ($first:literal, $second:literal), $insert:literal, $or_skip:literal) => {
        impl Statements for $database {
            const UUID_TYPE: &str = $uuid;

            fn as_executor(connection: &mut Self::Connection) -> impl Executor<'_, Database = Self> {
                connection
            }

            fn write<'e>(executor: impl Executor<'e, Database = Self> + 'e, message: &Message) -> Affected<'e> {
                let sql = match message.hot_row {
                    Some(_) => concat!("UPDATE accounts SET amount = amount + ", $first, " WHERE id = ", $second),
                    None => concat!("INSERT INTO ledger (amount, account) VALUES (", $first, ", ", $second, ")"),
                };
                let query = sqlx::query(sql).bind(message.amount).bind(message.hot_row.unwrap_or(message.entity_id));
                executor.execute(query).map_ok(|result| result.rows_affected()).boxed()
            }

            fn mark_processed<'e>(connection: &'e mut Self::Connection, message: &Message) -> Affected<'e> {
                let query = sqlx::query(concat!(
                    $insert, " INTO processed_events (consumer, event_id) VALUES (", $first, ", ", $second, ")", $or_skip
                ));
                let query = match &message.event_id {
                    EventId::Uuid(id) => query.bind("ledger").bind(id),
                    EventId::Text(id) => query.bind("ledger").bind(id),
                };
                connection.execute(query).map_ok(|result| result.rows_affected()).boxed()
            }

            /// Benchmarked on PostgreSQL only.
            fn raise_version<'e>(connection: &'e mut Self::Connection, message: &Message) -> Affected<'e> {
                let query = sqlx::query(
                    "INSERT INTO entity_versions AS held VALUES ($1, $2) \
                     ON CONFLICT (entity) DO UPDATE SET version = $2 WHERE held.version < $2",
                );
                let query = query.bind(message.entity_id).bind(message.version);
                connection.execute(query).map_ok(|result| result.rows_affected()).boxed()
            }
        }
    };
}

statements!(
    Postgres,
    "uuid",
    ("$1", "$2"),
    "INSERT",
    " ON CONFLICT DO NOTHING"
);
statements!(
    Sqlite,
    "BLOB",
    ("?", "?"),
    "INSERT",
    " ON CONFLICT DO NOTHING"
);
statements!(MySql, "BINARY(16)", ("?", "?"), "INSERT IGNORE", "");
