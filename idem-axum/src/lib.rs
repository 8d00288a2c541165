//! `Idempotency-Key` for axum: a client that repeats a request gets the first response, and the
//! handler's effects happen once.
//!
//! The response commits in the handler's own transaction, so there is no moment at which the
//! effects exist and the response does not. That is why this wraps a handler, and is no middleware.
//!
//! ```
//! use axum::extract::State;
//! use axum::http::StatusCode;
//! use axum::response::Response;
//! use axum::{Extension, Json};
//! use idem_axum::{Idempotent, Keyed, StoredResponse};
//! use idem_runtime::sqlx::{self, Sqlite};
//! use idem_runtime::{Store, Tx, idempotent};
//!
//! # #[derive(Clone)] struct User { id: i64 }
//! #[derive(serde::Deserialize)]
//! struct NewOrder { sku: String }
//!
//! #[idempotent(key = "key", strategy = "dedup_table", replay = "24h")]
//! async fn place(tx: &mut Tx<Sqlite>, request: Keyed<Json<NewOrder>>) -> sqlx::Result<StoredResponse> {
//!     let insert = sqlx::query_scalar("INSERT INTO orders (sku) VALUES (?) RETURNING id");
//!     let id: i64 = insert.bind(&request.body.sku).fetch_one(&mut *tx).await?;
//!     Ok(StoredResponse::json(StatusCode::CREATED, &id))
//! }
//!
//! async fn post_order(
//!     State(store): State<Store<Sqlite>>,
//!     Extension(user): Extension<User>,
//!     request: Idempotent<Json<NewOrder>>,
//! ) -> Response {
//!     request.caller(user.id).run(&store, place).await
//! }
//! # let _: axum::Router<Store<Sqlite>> = axum::Router::new().route("/orders", axum::routing::post(post_order));
//! ```
//!
//! It follows the IETF draft "The Idempotency-Key HTTP Header Field". [`Problem`] lists the refusals.

// `protocol` knows `http` and idem alone. The other modules fit it to axum.
mod protocol;

mod extract;
mod respond;

pub use self::extract::{Caller, Idempotent};
pub use self::protocol::{Keyed, Problem, RequestKey, StoredResponse};
pub use self::respond::HandlerError;
