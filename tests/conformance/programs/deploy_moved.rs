//! The service after its refund handler moved. It opens the store at the URL it is given.

#![expect(dead_code, reason = "a handler is registered without being called")]

use idem_runtime::{Store, Tx, idempotent};
use idem_support::database::pool_options;
use idem_support::on_database_at;
use idem_support::sql::TestBackend;
use sqlx::Sqlite;

struct RefundRequested {
    id: String,
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn refund(_tx: &mut Tx<Sqlite>, event: &RefundRequested) -> sqlx::Result<()> {
    Ok(())
}

/// The suite has a `dedup_table` handler of this name.
#[idempotent(key = "id", strategy = "natural", name = "conformance.dedup")]
async fn unguarded(_tx: &mut Tx<Sqlite>, id: &str) -> sqlx::Result<()> {
    Ok(())
}

async fn open<DB: TestBackend>(url: &str) -> anyhow::Result<()> {
    Store::open(pool_options::<DB>(1).connect(url).await?).await?;
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let url = std::env::args().nth(1).expect("a database URL");
    on_database_at!(url, open(&url))
}
