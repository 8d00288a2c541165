use idem_runtime::{Tx, stage};
use sqlx::Sqlite;

#[idem_runtime::idempotent(key = "id", strategy = "natural")]
pub async fn credit(tx: &mut Tx<Sqlite>, id: &str, amount: i64) -> sqlx::Result<()> {
    let _ = (&tx, amount);
    stage!(tx, "INSERT INTO ledger VALUES ($1)", amount);
    Ok(())
}

fn main() {}
