use idem_runtime::{Tx, idempotent};
use sqlx::Sqlite;

#[idempotent(key = "id", strategy = "natural")]
pub async fn handle(tx: &mut Tx<Sqlite>, id: &str) -> sqlx::Result<()> {
    sqlx::query("INSERT INTO payments (id, event) VALUES (?, ?) ON CONFLICT (id) DO NOTHING")
        .bind(uuid::Uuid::new_v4())
        .bind(id)
        .execute(&mut *tx)
        .await?;
    Ok(())
}

fn main() {}
