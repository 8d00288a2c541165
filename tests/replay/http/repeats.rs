//! What a repeated request gets.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::AppendHeaders;
use futures_util::future::join_all;
use idem_axum::StoredResponse;
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{Dialect, TestBackend};

use super::client::{ORDER, Order};
use super::server::{Server, Then};
use crate::harness::age;

database_tests!(
    the_same_request_gets_the_first_response,
    another_request_under_the_key_is_refused,
    two_callers_with_one_key_each_have_their_own,
    a_replay_has_no_cookie_and_the_rest_byte_for_byte,
    concurrent_copies_on_two_servers_run_once,
    a_copy_waits_for_the_response_or_is_told_to_retry,
    after_an_answer_that_asks_for_a_retry_the_handler_runs_again,
    a_refusal_that_the_handler_returned_is_replayed,
    a_pruned_response_is_gone_and_does_not_run_again,
    without_an_optional_key_each_request_runs,
);

async fn the_same_request_gets_the_first_response<DB: TestBackend>(db: &TestDb<DB>) {
    let server = Server::start(db.store().await).await;
    let first = ORDER.to(&server).await.assert_first();
    let respelt = Order {
        key: Some("\"k1\""),
        body: "{\n\"quantity\":2, \"sku\":\"te\\u0061\"}\n",
        ..ORDER
    };
    for again in [ORDER, respelt] {
        again.to(&server).await.assert_replays(&first);
    }
    assert_eq!(db.effects().await, [first.run()]);

    let store = db.store().await;
    let handler = store.handler("http.order").await.unwrap();
    assert!(handler.forget(&["ann/k1"]).await.unwrap());
    ORDER.to(&server).await.assert_first();
}

async fn another_request_under_the_key_is_refused<DB: TestBackend>(db: &TestDb<DB>) {
    let server = Server::start(db.store().await).await;
    let first = ORDER.to(&server).await.assert_first();
    let at = |path| Order { path, ..ORDER };
    for other in [
        Order {
            method: "PATCH",
            ..ORDER
        },
        Order {
            body: r#"{"sku": "tea", "quantity": 3}"#,
            ..ORDER
        },
        at("/other"),
        at("/opaque"),
        at("/orders?express"),
        at("/v2/orders"),
    ] {
        other
            .to(&server)
            .await
            .assert_problem(422, "idempotency_key_reused");
    }
    ORDER.to(&server).await.assert_replays(&first);
    assert_eq!(server.runs(), 1);
}

async fn two_callers_with_one_key_each_have_their_own<DB: TestBackend>(db: &TestDb<DB>) {
    let server = Server::start(db.store().await).await;
    let pairs = [
        ("ann", "k1"),
        ("bob", "k1"),
        ("ann", "x/k1"),
        ("ann/x", "k1"),
        ("ann", "'; --"),
    ];
    let orders = pairs.map(|(caller, key)| Order {
        caller: Some(caller),
        key: Some(key),
        ..ORDER
    });
    let firsts = join_all(orders.map(|order| order.to(&server))).await;
    for (order, first) in orders.into_iter().zip(firsts) {
        assert_eq!(first.json()["caller"].as_str(), order.caller);
        order
            .to(&server)
            .await
            .assert_replays(&first.assert_first());
    }
    assert_eq!(db.effects().await.len(), pairs.len());
}

async fn a_replay_has_no_cookie_and_the_rest_byte_for_byte<DB: TestBackend>(db: &TestDb<DB>) {
    let server = Server::start(db.store().await).await;
    let headers = AppendHeaders([
        ("link", r#"</a,b>; rel="next", </c>; rel="last""#),
        (
            "set-cookie",
            "session=secret; Expires=Wed, 21 Oct 2099 07:28:00 GMT",
        ),
        ("link", r#"</d>;  title="x, y""#),
        ("authorization", "Bearer secret"),
        ("x-empty", ""),
    ]);
    let response = StoredResponse::of((
        StatusCode::CREATED,
        headers,
        (0..=u8::MAX).collect::<Vec<_>>(),
    ));
    server.next_run(Then::Answer(
        response.await.with_header("link", &b"caf\xe9"[..]),
    ));

    let mut first = ORDER.to(&server).await.assert_first();
    let mut again = ORDER.to(&server).await;
    again.assert_replays(&first);
    for secret in ["set-cookie", "authorization"] {
        assert!(first.headers.remove(secret).is_some());
    }
    again.headers.remove("idempotent-replayed");
    again.headers.insert("date", first.headers["date"].clone());
    assert_eq!(again.headers, first.headers);
    assert_eq!(again.headers.get_all("link").iter().count(), 3);

    let text = match DB::DIALECT {
        Dialect::Postgres => "convert_from(reply, 'UTF8')",
        Dialect::MySql | Dialect::Sqlite => "reply",
    };
    let stored = db.column(&format!("SELECT {text} FROM idem_replies")).await;
    assert!(
        stored[0].contains("</a,b>") && !stored[0].contains("secret"),
        "{stored:?}"
    );
}

async fn concurrent_copies_on_two_servers_run_once<DB: TestBackend>(db: &TestDb<DB>) {
    let servers = [
        Server::start(db.store().await).await,
        Server::start(db.store().await).await,
    ];
    for round in 0..5 {
        let key = format!("round {round}");
        let order = Order {
            key: Some(&key),
            ..ORDER
        };
        let copies = servers
            .iter()
            .cycle()
            .take(12)
            .map(|server| order.to(server));
        let mut answers = join_all(copies).await;
        answers.sort_by_key(|answer| !answer.is_replay());
        let first = answers.pop().unwrap().assert_first();
        for answer in answers {
            answer.assert_replays(&first);
        }
    }
    assert_eq!(servers[0].runs() + servers[1].runs(), 5);
    assert_eq!(db.effects().await.len(), 5);
}

async fn a_copy_waits_for_the_response_or_is_told_to_retry<DB: TestBackend>(db: &TestDb<DB>) {
    let server = Server::start(db.store().await).await;
    let hasty = db.store().await.with_guard_wait(Duration::from_millis(50));
    let hasty = Server::start(hasty).await;
    server.next_run(Then::Pause);
    let first = tokio::spawn(ORDER.to(&server));
    server.paused().await;

    let patient = tokio::spawn(ORDER.to(&server));
    ORDER
        .to(&hasty)
        .await
        .assert_problem(409, "request_outstanding");
    assert!(!patient.is_finished());
    server.resume();

    let first = first.await.unwrap().assert_first();
    patient.await.unwrap().assert_replays(&first);
    assert_eq!(db.effects().await, [first.run()]);
}

async fn after_an_answer_that_asks_for_a_retry_the_handler_runs_again<DB: TestBackend>(
    db: &TestDb<DB>,
) {
    let server = Server::start(db.store().await).await;
    for status in [503, 500, 429] {
        let response = StoredResponse::json(StatusCode::from_u16(status).unwrap(), &"later");
        server.next_run(Then::Answer(response.with_header("retry-after", 30)));
        let answer = ORDER.to(&server).await;
        assert_eq!((answer.status, answer.json()), (status, "later".into()));
        assert_eq!(answer.headers["retry-after"], "30");
    }
    server.next_run(Then::Decline);
    assert_eq!(ORDER.to(&server).await.status, 402);
    server.next_run(Then::Panic);
    ORDER
        .to(&server)
        .await
        .assert_problem(500, "internal_error");

    let first = ORDER.to(&server).await.assert_first();
    assert_eq!((server.runs(), db.effects().await), (6, vec![first.run()]));
}

async fn a_refusal_that_the_handler_returned_is_replayed<DB: TestBackend>(db: &TestDb<DB>) {
    let server = Server::start(db.store().await).await;
    let sold_out = StoredResponse::json(StatusCode::CONFLICT, &"sold out");
    server.next_run(Then::Answer(sold_out));
    let first = ORDER.to(&server).await;
    assert_eq!(first.status, 409);
    ORDER.to(&server).await.assert_replays(&first);
    assert_eq!(db.effects().await.len(), 1);
}

async fn a_pruned_response_is_gone_and_does_not_run_again<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let server = Server::start(store.clone()).await;
    ORDER.to(&server).await.assert_first();
    age(db, 4000).await;
    store.prune().await.unwrap();

    ORDER
        .to(&server)
        .await
        .assert_problem(410, "response_forgotten");
    let other = Order {
        body: "{}",
        ..ORDER
    };
    other
        .to(&server)
        .await
        .assert_problem(422, "idempotency_key_reused");
    assert_eq!(server.runs(), 1);
}

async fn without_an_optional_key_each_request_runs<DB: TestBackend>(db: &TestDb<DB>) {
    let server = Server::start(db.store().await).await;
    let with = |key| Order {
        path: "/optional",
        key,
        ..ORDER
    };
    with(None).to(&server).await.assert_first();
    with(None).to(&server).await.assert_first();
    let first = with(Some("k1")).to(&server).await.assert_first();
    with(Some("k1")).to(&server).await.assert_replays(&first);
    with(Some(""))
        .to(&server)
        .await
        .assert_problem(400, "idempotency_key_unset");
    assert_eq!(db.effects().await.len(), 3);
}
