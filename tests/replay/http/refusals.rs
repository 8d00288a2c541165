//! Requests that never reach the handler, and failures that say nothing of their cause.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use idem_axum::{Idempotent, Keyed, StoredResponse};
use idem_runtime::{Store, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use sqlx::Sqlite;
use tokio::io::AsyncWriteExt;

use super::client::{ORDER, Order, send_raw, status_line};
use super::server::{Server, Then, caller, router};

database_tests!(a_failure_reveals_nothing_of_sql);
database_tests!(sqlite:
    bad_keys_and_bodies_are_refused,
    a_body_over_the_limit_is_refused_before_its_end,
    the_applications_own_limit_counts,
    a_caller_that_looks_unset_is_a_fault_of_the_server,
    a_handler_keyed_on_the_body_gives_no_caller_anothers_response,
);

async fn bad_keys_and_bodies_are_refused<DB: TestBackend>(db: &TestDb<DB>) {
    let server = Server::start(db.store().await).await;
    let (longest, too_long) = ("k".repeat(255), "k".repeat(256));
    let too_deep = format!("{}{}", "[".repeat(65), "]".repeat(65));
    let with = |key| Order { key, ..ORDER };
    for (order, code) in [
        (with(None), "idempotency_key_missing"),
        (with(Some("\"open")), "idempotency_key_malformed"),
        (with(Some(&too_long)), "idempotency_key_too_long"),
        (with(Some("undefined")), "idempotency_key_unset"),
        (
            Order {
                body: &too_deep,
                ..ORDER
            },
            "body_too_deep",
        ),
    ] {
        order.to(&server).await.assert_problem(400, code);
    }
    let no_json = Order { body: "{", ..ORDER };
    assert_eq!(no_json.to(&server).await.status, 400);
    let mut cut_short = send_raw(&server, "content-length: 100", "{}").await;
    cut_short.shutdown().await.unwrap();
    assert_eq!(status_line(cut_short).await, "HTTP/1.1 400 Bad Request");
    assert_eq!(server.runs(), 0);

    ORDER.to(&server).await.assert_first();
    with(Some(&longest)).to(&server).await.assert_first();
}

async fn a_body_over_the_limit_is_refused_before_its_end<DB: TestBackend>(db: &TestDb<DB>) {
    let server = Server::start(db.store().await).await;
    let announced = send_raw(&server, "content-length: 2097153", "").await;
    assert!(status_line(announced).await.contains(" 413 "));

    let chunk = format!("ffffff\r\n{}", " ".repeat(2_097_153));
    let endless = send_raw(&server, "transfer-encoding: chunked", &chunk).await;
    assert!(status_line(endless).await.contains(" 413 "));
}

async fn the_applications_own_limit_counts<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let limited = |bytes| router(store.clone(), Arc::default()).layer(DefaultBodyLimit::max(bytes));
    let small = Server::of(limited(ORDER.body.len() - 1)).await;
    ORDER.to(&small).await.assert_problem(413, "body_too_large");

    let body = format!("{}{}", ORDER.body, " ".repeat(3_000_000));
    let large = Server::of(limited(body.len())).await;
    Order {
        body: &body,
        ..ORDER
    }
    .to(&large)
    .await
    .assert_first();
}

async fn a_caller_that_looks_unset_is_a_fault_of_the_server<DB: TestBackend>(db: &TestDb<DB>) {
    let server = Server::start(db.store().await).await;
    for caller in [None, Some(""), Some("None")] {
        let answer = Order { caller, ..ORDER }.to(&server).await;
        answer.assert_problem(500, "internal_error");
    }
    assert_eq!(server.runs(), 0);
}

async fn a_failure_reveals_nothing_of_sql<DB: TestBackend>(db: &TestDb<DB>) {
    let server = Server::start(db.store().await).await;
    let opaque = Order {
        path: "/opaque",
        ..ORDER
    };
    server.next_run(Then::RunSql("SELECT * FROM secret_table"));
    let answer = opaque.to(&server).await;
    answer.assert_problem(500, "internal_error");
    assert!(!format!("{answer:?}").contains("secret_table"));

    // An error type with a response of its own answers for the body's SQL, and not for idem's refusals.
    server.next_run(Then::RunSql("SELECT * FROM secret_table"));
    assert_eq!(ORDER.to(&server).await.status, 502);
    server.next_run(Then::RunSql("COMMIT"));
    ORDER
        .to(&server)
        .await
        .assert_problem(500, "internal_error");
    assert!(db.effects().await.is_empty());
}

async fn a_handler_keyed_on_the_body_gives_no_caller_anothers_response(db: &TestDb<Sqlite>) {
    #[derive(serde::Deserialize)]
    struct Item {
        sku: String,
    }

    #[idempotent(key = "body.sku", strategy = "dedup_table", replay = "1h")]
    async fn miskeyed(
        _tx: &mut Tx<Sqlite>,
        request: Keyed<Json<Item>>,
    ) -> sqlx::Result<StoredResponse> {
        Ok(StoredResponse::json(
            StatusCode::CREATED,
            &request.key.caller(),
        ))
    }

    let endpoint =
        async |store: State<Store<Sqlite>>, headers: HeaderMap, request: Idempotent<_>| {
            request.caller(caller(&headers)).run(&store, miskeyed).await
        };
    let router = Router::new().route("/orders", post(endpoint));
    let server = Server::of(router.with_state(db.store().await)).await;
    ORDER.to(&server).await.assert_first();
    let of_bob = Order {
        caller: Some("bob"),
        ..ORDER
    };
    of_bob
        .to(&server)
        .await
        .assert_problem(422, "idempotency_key_reused");
}
