use idem_runtime::{Tx, idempotent};
use sqlx::Sqlite;

#[async_trait::async_trait]
trait Handler {
    async fn handle(&self, _tx: &mut Tx<Sqlite>, id: &str) -> anyhow::Result<()>;
}

struct Billing;

#[idempotent(key = "id", strategy = "dedup_table", name = "billing")]
#[async_trait::async_trait]
impl Handler for Billing {
    async fn handle(&self, _tx: &mut Tx<Sqlite>, id: &str) -> anyhow::Result<()> {
        println!("{id}");
        Ok(())
    }
}

fn main() {}
