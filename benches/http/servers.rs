//! The ways to serve `POST /orders`, but for the peer's.

use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use clap::ValueEnum;
use idem_axum::{Idempotent, Keyed, StoredResponse};
use idem_runtime::{Store, Tx, idempotent};
use sha2::{Digest, Sha256};
use sqlx::{PgPool, Postgres};

use crate::order::{self, NewOrder};

pub const TABLES: &str = "
    CREATE TABLE orders (id bigserial PRIMARY KEY, sku text NOT NULL, quantity integer NOT NULL);
    CREATE TABLE request_keys (
        caller text, key text, fingerprint bytea NOT NULL, created_at timestamptz NOT NULL DEFAULT now(),
        body bytea, PRIMARY KEY (caller, key)
    )";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Way {
    /// No idempotency.
    Unguarded,
    /// axum-idempotent.
    Peer,
    /// By hand: one transaction takes the key, and a second stores the order and its response.
    Recipe,
    Idem,
    /// With `Store::with_connection_reuse`.
    IdemReuse,
}

pub async fn serve(way: Way) -> anyhow::Result<()> {
    let pool = order::pool().await?;
    let orders = match way {
        Way::Unguarded => post(unguarded).with_state(pool),
        Way::Peer => anyhow::bail!("the peer is a program of its own"),
        Way::Recipe => post(recipe).with_state(pool),
        Way::Idem => post(idem).with_state(Store::open(pool).await?),
        Way::IdemReuse => post(idem).with_state(Store::open(pool).await?.with_connection_reuse()),
    };
    order::serve(Router::new().route("/orders", orders)).await
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers[name].to_str().unwrap()
}

async fn unguarded(State(pool): State<PgPool>, Json(order): Json<NewOrder>) -> Response {
    let order = order::place(&pool, order).await.unwrap();
    (StatusCode::CREATED, Json(order)).into_response()
}

async fn recipe(State(pool): State<PgPool>, headers: HeaderMap, request: Bytes) -> Response {
    let response = by_hand(&pool, &headers, &request).await.unwrap();
    response.map_or(StatusCode::CONFLICT.into_response(), |body| {
        (
            StatusCode::CREATED,
            [(CONTENT_TYPE, "application/json")],
            body,
        )
            .into_response()
    })
}

async fn by_hand(
    pool: &PgPool,
    headers: &HeaderMap,
    request: &[u8],
) -> anyhow::Result<Option<Vec<u8>>> {
    let (caller, key) = (
        header(headers, "authorization"),
        header(headers, "idempotency-key"),
    );
    let fingerprint = Sha256::digest(request).to_vec();
    let take = sqlx::query("INSERT INTO request_keys VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
    let take = take.bind(caller).bind(key).bind(&fingerprint);
    if take.execute(pool).await?.rows_affected() == 0 {
        let select =
            "SELECT body FROM request_keys WHERE caller = $1 AND key = $2 AND fingerprint = $3";
        let select = sqlx::query_scalar(select)
            .bind(caller)
            .bind(key)
            .bind(&fingerprint);
        return Ok(select.fetch_optional(pool).await?.flatten());
    }
    let mut tx = pool.begin().await?;
    let order = order::insert(&mut *tx, serde_json::from_slice(request)?).await?;
    let body = serde_json::to_vec(&order)?;
    let keep = sqlx::query("UPDATE request_keys SET body = $3 WHERE caller = $1 AND key = $2");
    keep.bind(caller)
        .bind(key)
        .bind(&body)
        .execute(&mut *tx)
        .await?;
    tx.commit().await?;
    Ok(Some(body))
}

#[idempotent(key = "key", strategy = "dedup_table", replay = "24h")]
async fn place(
    tx: &mut Tx<Postgres>,
    request: Keyed<Json<NewOrder>>,
) -> sqlx::Result<StoredResponse> {
    let order = order::insert(&mut *tx, request.body.0).await?;
    Ok(StoredResponse::json(StatusCode::CREATED, &order))
}

async fn idem(
    State(store): State<Store<Postgres>>,
    headers: HeaderMap,
    request: Idempotent<Json<NewOrder>>,
) -> Response {
    request
        .caller(header(&headers, "authorization"))
        .run(&store, place)
        .await
}
