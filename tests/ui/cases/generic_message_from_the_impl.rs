use idem_runtime::{Tx, idempotent};
use sqlx::Sqlite;

struct Envelope<M> {
    id: String,
    data: M,
}

struct Handler<M>(M);

impl<M> Handler<M> {
    #[idempotent(key = "id", strategy = "dedup_table", name = "any")]
    async fn handle(&self, _tx: &mut Tx<Sqlite>, event: &Envelope<M>) -> anyhow::Result<()> {
        Ok(())
    }
}

fn main() {}
