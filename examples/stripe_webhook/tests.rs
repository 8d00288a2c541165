use super::*;

const SECRET: &str = "whsec_test";

async fn send(app: &App, header: &str, body: &str) -> StatusCode {
    let headers =
        HeaderMap::from_iter([("stripe-signature".parse().unwrap(), header.parse().unwrap())]);
    webhook(State(app.clone()), headers, body.to_owned().into())
        .await
        .0
}

async fn send_signed(app: &App, body: &str) -> StatusCode {
    send(
        app,
        &signature::sign(SECRET, signature::now(), body.as_bytes()),
        body,
    )
    .await
}

async fn rows(app: &App) -> (i64, i64) {
    let counts = "SELECT (SELECT count(*) FROM payments), (SELECT count(*) FROM failures)";
    sqlx::query_as(counts)
        .fetch_one(app.store.pool())
        .await
        .unwrap()
}

#[tokio::test]
async fn each_event_of_one_object_applies_once() {
    let directory = tempfile::tempdir().unwrap();
    let app = App::open(directory.path(), SECRET).await.unwrap();
    let events = [
        event("evt_1", "payment_intent.payment_failed"),
        event("evt_2", "payment_intent.payment_failed"),
        event("evt_3", "payment_intent.succeeded"),
        event("evt_4", "customer.created"),
    ];
    for body in events.iter().chain(&events) {
        assert_eq!(send_signed(&app, body).await, StatusCode::OK);
    }
    assert_eq!(rows(&app).await, (1, 2));
}

#[tokio::test]
async fn two_events_for_one_payment_record_it_once() {
    let directory = tempfile::tempdir().unwrap();
    let app = App::open(directory.path(), SECRET).await.unwrap();
    for id in ["evt_1", "evt_2"] {
        let body = event(id, "payment_intent.succeeded");
        assert_eq!(send_signed(&app, &body).await, StatusCode::OK);
    }
    assert_eq!(rows(&app).await, (1, 0));
}

#[tokio::test]
async fn only_a_fresh_signature_of_this_body_is_accepted() {
    let directory = tempfile::tempdir().unwrap();
    let app = App::open(directory.path(), SECRET).await.unwrap();
    let (body, now) = (event("evt_1", "payment_intent.succeeded"), signature::now());
    let good = signature::sign(SECRET, now, body.as_bytes());
    for header in [
        String::new(),
        format!("t={now},v1="),
        good.replace("v1=", "v0="),
        signature::sign("whsec_other", now, body.as_bytes()),
        signature::sign(SECRET, now, b"{}"),
        signature::sign(SECRET, now - 600, body.as_bytes()),
    ] {
        assert_eq!(
            send(&app, &header, &body).await,
            StatusCode::BAD_REQUEST,
            "{header}"
        );
    }
    assert_eq!(rows(&app).await, (0, 0));

    let while_rolling = good.replace("v1=", "v1=00ff,v1=");
    assert_eq!(send(&app, &while_rolling, &body).await, StatusCode::OK);
}

#[test]
fn the_signature_matches_an_independent_hmac() {
    // From: printf '1700000000.{}' | openssl dgst -sha256 -hmac whsec_test
    let expected =
        "t=1700000000,v1=35495024f4ef3f94e5a93e22221544c4b75e9a42300cd965ab81cb85cd994e91";
    assert_eq!(signature::sign(SECRET, 1_700_000_000, b"{}"), expected);
}

#[tokio::test]
async fn a_failed_write_is_not_acknowledged_and_the_retry_applies() {
    let directory = tempfile::tempdir().unwrap();
    let app = App::open(directory.path(), SECRET).await.unwrap();
    let run = async |sql| sqlx::raw_sql(sql).execute(app.store.pool()).await.unwrap();
    let body = event("evt_1", "payment_intent.succeeded");

    run("CREATE TRIGGER refuse BEFORE INSERT ON payments BEGIN SELECT RAISE(ABORT, 'full'); END")
        .await;
    assert_eq!(
        send_signed(&app, &body).await,
        StatusCode::INTERNAL_SERVER_ERROR
    );
    run("DROP TRIGGER refuse").await;
    assert_eq!(send_signed(&app, &body).await, StatusCode::OK);
    assert_eq!(rows(&app).await, (1, 0));
}
