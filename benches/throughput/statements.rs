//! The application's own tables and statements, as prepared sqlx queries on each database.

use std::iter::repeat_with;
use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use idem_runtime::{Tx, stage};
use idem_support::sql::TestBackend;
use sqlx::query::Query;
use sqlx::{Executor, MySql, Postgres, Sqlite};

use crate::workload::{EventId, Message, Traffic};

/// Resolves to the number of rows affected.
type Affected<'e> = BoxFuture<'e, sqlx::Result<u64>>;

/// Hard to compress, as most large values are.
static LARGE: LazyLock<Vec<u8>> =
    LazyLock::new(|| repeat_with(|| fastrand::u8(..)).take(100_000).collect());

pub trait Statements: TestBackend {
    const UUID_TYPE: &str;
    const BYTES_TYPE: &str;

    fn as_executor(connection: &mut Self::Connection) -> impl Executor<'_, Database = Self>;
    fn execute<'e>(
        executor: impl Executor<'e, Database = Self> + 'e,
        query: Query<'static, Self, Self::Arguments>,
    ) -> Affected<'e>;
    /// The handler's writes, in order.
    fn writes(message: &Message) -> Vec<Query<'static, Self, Self::Arguments>>;
    /// The same writes, staged.
    fn stage(tx: &mut Tx<Self>, message: &Message);
    fn mark_processed<'e>(connection: &'e mut Self::Connection, message: &Message) -> Affected<'e>;
    fn raise_version<'e>(connection: &'e mut Self::Connection, message: &Message) -> Affected<'e>;
}

/// Calls `$write!(context.., statement, values..)` for each of a message's inserts. Those that
/// name `$1` outright are benchmarked on PostgreSQL only.
macro_rules! inserts {
    ($write:ident!($context:expr), $message:ident, $ledger:literal) => {{
        let (amount, account) = ($message.amount, $message.entity_id);
        match $message.traffic {
            Traffic::TwoTables => {
                $write!($context, "INSERT INTO ledger (amount, account) VALUES ($1, $2)", amount, account);
                $write!($context, "INSERT INTO journal (amount, account) VALUES ($1, $2)", amount, account);
            }
            Traffic::VersionedUpserts | Traffic::HotRows => $write!(
                $context,
                "INSERT INTO accounts (id, amount) VALUES ($1, $2) \
                 ON CONFLICT (id) DO UPDATE SET amount = accounts.amount + excluded.amount",
                $message.hot_row.unwrap_or(account),
                amount
            ),
            Traffic::WideRows => $write!(
                $context,
                "INSERT INTO wide VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20)",
                amount, account, account, account, account, account, account, account, account, account, account, account, account, account, account, account, account, account, account, account
            ),
            Traffic::LargeValues => $write!($context, "INSERT INTO documents VALUES ($1, $2)", amount, LARGE.clone()),
            _ => $write!($context, $ledger, amount, account),
        }
    }};
}

macro_rules! in_place {
    ($queries:expr, $sql:literal $(, $value:expr)*) => {
        $queries.push(sqlx::query($sql)$(.bind($value))*)
    };
}

macro_rules! statements {
    ($database:ty, $uuid:literal, $bytes:literal, $ledger:literal, ($first:literal, $second:literal), $insert:literal, $or_skip:literal) => {
        impl Statements for $database {
            const UUID_TYPE: &str = $uuid;
            const BYTES_TYPE: &str = $bytes;

            fn as_executor(connection: &mut Self::Connection) -> impl Executor<'_, Database = Self> {
                connection
            }

            fn execute<'e>(executor: impl Executor<'e, Database = Self> + 'e, query: Query<'static, Self, Self::Arguments>) -> Affected<'e> {
                executor.execute(query).map_ok(|result| result.rows_affected()).boxed()
            }

            fn writes(message: &Message) -> Vec<Query<'static, Self, Self::Arguments>> {
                let mut queries = Vec::new();
                if let Some(row) = message.hot_row {
                    in_place!(queries, "UPDATE accounts SET amount = amount + $1 WHERE id = $2", message.amount, row);
                } else {
                    inserts!(in_place!(queries), message, $ledger);
                }
                queries
            }

            fn stage(tx: &mut Tx<Self>, message: &Message) {
                inserts!(stage!(tx), message, $ledger);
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
    "bytea",
    "INSERT INTO ledger (amount, account) VALUES ($1, $2)",
    ("$1", "$2"),
    "INSERT",
    " ON CONFLICT DO NOTHING"
);
statements!(
    Sqlite,
    "BLOB",
    "BLOB",
    "INSERT INTO ledger (amount, account) VALUES (?, ?)",
    ("?", "?"),
    "INSERT",
    " ON CONFLICT DO NOTHING"
);
statements!(
    MySql,
    "BINARY(16)",
    "LONGBLOB",
    "INSERT INTO ledger (amount, account) VALUES (?, ?)",
    ("?", "?"),
    "INSERT IGNORE",
    ""
);
