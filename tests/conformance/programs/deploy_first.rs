//! A service as first deployed. It handles one refund in the database at the URL it is given.

use idem_runtime::{Store, Tx, idempotent};
use idem_support::database::pool_options;
use idem_support::on_database_at;
use idem_support::sql::{TestBackend, record};

struct RefundRequested {
    id: &'static str,
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn refund<DB: TestBackend>(tx: &mut Tx<DB>, event: &RefundRequested) -> sqlx::Result<()> {
    record(&mut *tx, event.id).await
}

async fn serve<DB: TestBackend>(url: &str) -> sqlx::Result<()> {
    let store = Store::open(pool_options::<DB>(1).connect(url).await?).await?;
    refund(&store, &RefundRequested { id: "a" }).await.map(drop)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> sqlx::Result<()> {
    let url = std::env::args().nth(1).expect("a database URL");
    on_database_at!(url, serve(&url))
}
