//! The benchmark's endpoint behind axum-idempotent, with its responses in PostgreSQL.

#[path = "../../order.rs"]
mod order;

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use axum_idempotent::{IdempotentLayer, IdempotentOptions};
use ruts::store::Ttl;
use ruts::store::postgres::{PostgresStore, PostgresStoreBuilder};
use ruts::{CookieOptions, Session, SessionLayer};
use sqlx::PgPool;
use tower_cookies::CookieManagerLayer;

const DAY_SECS: u32 = 24 * 60 * 60;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let pool = order::pool().await?;
    let store = PostgresStoreBuilder::new(pool.clone()).create_table(true);
    let cookie = CookieOptions::build()
        .name("session")
        .max_age(DAY_SECS.into());
    let options = IdempotentOptions::new(DAY_SECS.into()).use_idempotency_key_header(None, true);

    let place = async |State(pool): State<PgPool>, Json(order)| {
        let order = order::place(&pool, order).await.unwrap();
        (StatusCode::CREATED, Json(order))
    };
    // It stores a response only for a caller that has a session.
    let log_in = async |session: Session<PostgresStore>| {
        let day = Ttl::new(DAY_SECS.into()).unwrap();
        session.set("user", &1, day, None).await.unwrap();
    };
    let router = Router::new()
        .route("/orders", post(place))
        .layer(IdempotentLayer::<PostgresStore>::new(options))
        .route("/session", post(log_in))
        .layer(SessionLayer::new(Arc::new(store.build().await?)).with_cookie_options(cookie))
        .layer(CookieManagerLayer::new());
    order::serve(router.with_state(pool)).await
}
