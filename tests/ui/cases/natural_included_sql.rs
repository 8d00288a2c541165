use idem_runtime::{Tx, idempotent};
use sqlx::Sqlite;

#[idempotent(key = "id", strategy = "natural")]
pub async fn handle(tx: &mut Tx<Sqlite>, id: &str) -> sqlx::Result<()> {
    sqlx::query(include_str!("natural_included_sql.sql")).bind(id).execute(&mut *tx).await?;
    Ok(())
}

fn main() {}
