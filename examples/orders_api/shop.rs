//! The shop's tables and endpoints.

use axum::extract::{FromRequestParts, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use idem_axum::{Idempotent, Keyed, StoredResponse};
use idem_runtime::{Store, Tx, idempotent, looks_unset};
use serde::{Deserialize, Serialize};
use sqlx::{Sqlite, SqlitePool};

#[derive(Deserialize)]
struct NewOrder {
    sku: String,
    quantity: u32,
}

#[derive(Serialize, sqlx::FromRow)]
struct Order {
    id: i64,
    sku: String,
    quantity: u32,
}

pub async fn open(pool: SqlitePool) -> sqlx::Result<Store<Sqlite>> {
    let schema = "CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer TEXT, sku TEXT, quantity INTEGER);
                  CREATE INDEX IF NOT EXISTS orders_customer ON orders (customer)";
    sqlx::raw_sql(schema).execute(&pool).await?;
    Ok(Store::open(pool).await?)
}

pub fn router(store: Store<Sqlite>) -> Router {
    Router::new()
        .route("/orders", post(post_order).get(list_orders))
        .with_state(store)
}

#[idempotent(
    name = "orders.place",
    key = "key",
    strategy = "dedup_table",
    replay = "24h"
)]
async fn place(
    tx: &mut Tx<Sqlite>,
    request: Keyed<Json<NewOrder>>,
) -> sqlx::Result<StoredResponse> {
    let order: Order = sqlx::query_as(
        "INSERT INTO orders (customer, sku, quantity) VALUES (?, ?, ?) RETURNING id, sku, quantity",
    )
    .bind(request.key.caller())
    .bind(&request.body.sku)
    .bind(request.body.quantity)
    .fetch_one(&mut *tx)
    .await?;
    Ok(StoredResponse::json(StatusCode::CREATED, &order))
}

async fn post_order(
    State(store): State<Store<Sqlite>>,
    Customer(name): Customer,
    request: Idempotent<Json<NewOrder>>,
) -> Response {
    // Refused before `run`, a mistake does not use up its key.
    if request.body().sku.trim().is_empty() || request.body().quantity == 0 {
        let why = "An order needs a `sku`, and a `quantity` of at least 1.";
        return (StatusCode::UNPROCESSABLE_ENTITY, why).into_response();
    }
    request.caller(name).run(&store, place).await
}

async fn list_orders(
    State(store): State<Store<Sqlite>>,
    Customer(name): Customer,
) -> Result<Json<Vec<Order>>, StatusCode> {
    let select =
        sqlx::query_as("SELECT id, sku, quantity FROM orders WHERE customer = ? ORDER BY id");
    let orders = select.bind(name).fetch_all(store.pool()).await;
    orders.map(Json).or(Err(StatusCode::SERVICE_UNAVAILABLE))
}

/// Stands in for authentication: the token is taken as the name. A real service would look it up,
/// and give idem the user's id.
struct Customer(String);

impl<S: Sync> FromRequestParts<S> for Customer {
    type Rejection = Response;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Response> {
        let header = head.headers.get(AUTHORIZATION);
        match header.and_then(|value| value.to_str().ok()?.split_once(' ')) {
            Some((scheme, name)) if scheme.eq_ignore_ascii_case("Bearer") && !looks_unset(name) => {
                Ok(Self(name.trim().to_owned()))
            }
            _ => {
                let why = "Send `Authorization: Bearer NAME`.";
                Err((
                    StatusCode::UNAUTHORIZED,
                    [(WWW_AUTHENTICATE, "Bearer")],
                    why,
                )
                    .into_response())
            }
        }
    }
}
