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
