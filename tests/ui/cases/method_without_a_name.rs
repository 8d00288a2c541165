use idem_runtime::{Tx, idempotent};
use sqlx::Sqlite;

struct Billing;

impl Billing {
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn handle(&self, _tx: &mut Tx<Sqlite>, id: &str) -> anyhow::Result<()> {
        Ok(())
    }
}

fn main() {}
