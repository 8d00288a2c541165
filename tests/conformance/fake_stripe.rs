//! The other tests lean on the fake Stripe, so these hold it to what the real one promises.

use std::time::Duration;

use idem_support::stripe::{DECLINED_CARD, FakeStripe, http_client};
use idem_support::wait::until;

/// The status, and whether the answer was a replay.
async fn post(stripe: &FakeStripe, resource: &str, key: &str, source: &str) -> (u16, bool) {
    let request = http_client().post(format!("{}/v1/{resource}", stripe.url()));
    let request = request.header("Idempotency-Key", key);
    let request = request.form(&[("amount", "100"), ("source", source)]);
    let response = request.send().await.unwrap();
    (
        response.status().as_u16(),
        response.headers().contains_key("idempotent-replayed"),
    )
}

#[tokio::test]
async fn it_replays_every_result_for_a_day() {
    let stripe = FakeStripe::start().await;
    stripe.fail_next();
    for replayed in [false, true] {
        assert_eq!(post(&stripe, "charges", "a", "visa").await, (500, replayed));
        assert_eq!(post(&stripe, "charges", "b", "visa").await, (200, replayed));
        assert_eq!(
            post(&stripe, "charges", "c", DECLINED_CARD).await,
            (402, replayed)
        );
        assert_eq!(stripe.created("charges").len(), 1);
        stripe.advance(Duration::from_hours(23));
    }
    assert_eq!(post(&stripe, "charges", "b", "visa").await, (200, false));
    assert_eq!(stripe.created("charges").len(), 2);
}

#[tokio::test]
async fn it_refuses_a_key_that_is_misused() {
    let stripe = FakeStripe::start().await;
    assert_eq!(post(&stripe, "charges", "a", "visa").await, (200, false));
    assert_eq!(post(&stripe, "charges", "a", "amex").await, (400, false));
    assert_eq!(post(&stripe, "refunds", "a", "visa").await, (400, false));
    assert_eq!(
        post(&stripe, "charges", &"k".repeat(256), "visa").await,
        (400, false)
    );
    assert_eq!(stripe.created("charges").len(), 1);
}

#[tokio::test]
async fn it_answers_409_while_a_key_is_in_flight() {
    let stripe = FakeStripe::start().await;
    let hold = stripe.hold().await;
    let second = async {
        until("the first request", async || !stripe.requests().is_empty()).await;
        let answer = post(&stripe, "charges", "a", "visa").await;
        drop(hold);
        answer
    };
    let answers = tokio::join!(post(&stripe, "charges", "a", "visa"), second);
    assert_eq!(answers, ((200, false), (409, false)));
}

#[tokio::test]
async fn a_charge_has_the_fields_that_typed_clients_require() {
    const REQUIRED: &str = "amount amount_captured amount_refunded billing_details captured created \
        currency disputed id livemode metadata paid refunded status";
    let stripe = FakeStripe::start().await;
    let request = http_client().post(format!("{}/v1/charges", stripe.url()));
    let request = request.form(&[("amount", "100"), ("currency", "usd"), ("source", "visa")]);
    let charge: serde_json::Value = request.send().await.unwrap().json().await.unwrap();
    for field in REQUIRED.split(' ') {
        assert!(!charge[field].is_null(), "no {field}");
    }
    assert!(!charge["source"].is_string());
}
