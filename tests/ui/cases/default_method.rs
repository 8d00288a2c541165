use idem_runtime::{Tx, idempotent};
use sqlx::Sqlite;

trait Projection {
    fn write(&self);

    #[idempotent(key = "id", strategy = "dedup_table", name = "projection")]
    async fn apply(&self, _tx: &mut Tx<Sqlite>, id: &str) -> anyhow::Result<()> {
        self.write();
        Ok(())
    }
}

fn main() {}
