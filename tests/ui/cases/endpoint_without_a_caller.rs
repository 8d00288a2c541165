use axum::response::Response;
use idem_axum::{Idempotent, Keyed, StoredResponse};
use idem_runtime::{Store, Tx, idempotent};
use sqlx::Sqlite;

#[idempotent(key = "key", strategy = "dedup_table", replay = "24h")]
async fn place(_tx: &mut Tx<Sqlite>, request: Keyed<String>) -> anyhow::Result<StoredResponse> {
    Ok(StoredResponse::of(request.body).await)
}

async fn endpoint(store: &Store<Sqlite>, request: Idempotent<String>) -> Response {
    request.run(store, place).await
}

fn main() {}
