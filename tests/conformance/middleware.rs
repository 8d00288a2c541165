//! The `reqwest` middleware keys what it safely can, and refuses the rest before sending it.

use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use axum::http::{HeaderMap, HeaderName, Method};
use idem_runtime::middleware::{IdempotencyKeys, RequestStep};
use idem_runtime::{Store, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::proxy::{Cut, Point, Proxy};
use idem_support::sql::TestBackend;
use idem_support::stripe::{FakeStripe, http_client};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, RequestBuilder};
use sqlx::Sqlite;
use uuid::Uuid;

use crate::harness::{APPLIED, Handled};
use crate::outbound::{distinct, keys_sent};

database_tests!(a_redelivery_repeats_every_key);
database_tests!(
    sqlite: a_request_from_outside_a_handler_is_refused,
    a_second_request_on_a_step_that_succeeded_is_refused,
    two_requests_at_once_on_one_step_make_no_silent_replay,
    a_retry_keeps_its_key_and_its_body,
    only_post_and_patch_are_keyed,
    the_header_and_its_quoting_can_be_set,
);

#[idempotent(key = "id", strategy = "dedup_table", calls_out = true)]
async fn handle<DB: TestBackend>(
    _tx: &mut Tx<DB>,
    id: &str,
    body: impl Future<Output = Result<()>>,
) -> Result<()> {
    body.await
}

async fn in_handler<DB: TestBackend>(
    store: &Store<DB>,
    body: impl Future<Output = Result<()>>,
) -> Handled {
    handle(store, "a", body).await
}

fn client(keys: IdempotencyKeys) -> ClientWithMiddleware {
    ClientBuilder::new(http_client()).with(keys).build()
}

fn create(stripe: &str, resource: &str, amount: u32) -> RequestBuilder {
    let url = format!("{}/v1/{resource}", stripe.trim_end_matches('/'));
    client(IdempotencyKeys::new())
        .post(url)
        .form(&[("amount", amount)])
}

async fn assert_refused(request: RequestBuilder, fix: &str) {
    let reqwest_middleware::Error::Middleware(refusal) = request.send().await.unwrap_err() else {
        panic!("the request was sent");
    };
    assert!(format!("{refusal:#}").contains(fix), "{refusal:#}");
}

async fn a_redelivery_repeats_every_key<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, stripe) = (
        db.store_on(db.pool(1).await).await,
        FakeStripe::start().await,
    );
    let calls = async || -> Result<()> {
        create(stripe.url(), "customers", 1)
            .send()
            .await?
            .error_for_status()?;
        for step in ["to the seller", "to the courier"] {
            let transfer = create(stripe.url(), "transfers", 500);
            let transfer = transfer.with_extension(RequestStep::named(step));
            transfer.send().await?.error_for_status()?;
        }
        Ok(())
    };
    let failing = in_handler(&store, async {
        calls().await?;
        bail!("afterwards")
    });
    assert_eq!(failing.await.unwrap_err().to_string(), "afterwards");
    assert_eq!(in_handler(&store, calls()).await.unwrap(), APPLIED);

    let keys = keys_sent(&stripe);
    assert_eq!((&keys[..3], distinct(&keys)), (&keys[3..], 3));
    assert_eq!(
        (
            stripe.created("customers").len(),
            stripe.created("transfers").len()
        ),
        (1, 2)
    );

    assert_eq!(
        handle(&store, "another message", calls()).await.unwrap(),
        APPLIED
    );
    assert_eq!(distinct(&keys_sent(&stripe)), 6);
}

async fn a_request_from_outside_a_handler_is_refused(db: &TestDb<Sqlite>) {
    let stripe = FakeStripe::start().await;
    let charge = || create(stripe.url(), "charges", 100);
    assert_refused(charge(), "Unkeyed").await;
    let spawning = async { Ok(tokio::spawn(assert_refused(charge(), "Unkeyed")).await?) };
    in_handler(&db.store().await, spawning).await.unwrap();
    assert_eq!(stripe.requests(), []);

    charge()
        .with_extension(RequestStep::Unkeyed)
        .send()
        .await
        .unwrap();
    assert_eq!(stripe.requests()[0].key, None);
}

async fn a_second_request_on_a_step_that_succeeded_is_refused(db: &TestDb<Sqlite>) {
    let stripe = FakeStripe::start().await;
    let body = async {
        create(stripe.url(), "transfers", 500).send().await?;
        for amount in [500, 600] {
            assert_refused(create(stripe.url(), "transfers", amount), "RequestStep").await;
        }
        Ok(())
    };
    in_handler(&db.store().await, body).await.unwrap();
    assert_eq!(stripe.requests().len(), 1);
}

/// Sent under one key, two equal transfers would be answered as two and made as one.
async fn two_requests_at_once_on_one_step_make_no_silent_replay(db: &TestDb<Sqlite>) {
    let stripe = FakeStripe::start().await;
    let transfer = || create(stripe.url(), "transfers", 500).send();
    let body = async {
        let (first, second) = tokio::join!(transfer(), transfer());
        assert_ne!(first.is_ok(), second.is_ok());
        Ok(())
    };
    in_handler(&db.store().await, body).await.unwrap();
    assert_eq!(stripe.requests().len(), 1);
}

async fn a_retry_keeps_its_key_and_its_body(db: &TestDb<Sqlite>) {
    let stripe = FakeStripe::start().await;
    let network = Proxy::start(stripe.url());
    let charge = |amount| create(network.url(), "charges", amount);
    let body = async {
        network.cut(Cut::Reply(Point::Word("POST")));
        charge(100).send().await.unwrap_err();
        assert_refused(charge(200), "RequestStep").await;
        let retry = charge(100).send().await?;
        assert_eq!(retry.headers()["idempotent-replayed"], "true");
        Ok(())
    };
    in_handler(&db.store().await, body).await.unwrap();
    assert_eq!(
        (stripe.requests().len(), stripe.created("charges").len()),
        (2, 1)
    );
}

/// The headers with which a request from a handler arrives.
async fn headers_received(
    store: &Store<Sqlite>,
    keys: IdempotencyKeys,
    method: Method,
) -> HeaderMap {
    let received = Arc::new(Mutex::new(None));
    let inbox = received.clone();
    let routes = axum::Router::new().fallback(move |headers: HeaderMap| {
        *inbox.lock().unwrap() = Some(headers);
        std::future::ready(())
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());

    let body = async { Ok(client(keys).request(method, &url).send().await.map(drop)?) };
    handle(store, &Uuid::new_v4().to_string(), body)
        .await
        .unwrap();
    received.lock().unwrap().take().unwrap()
}

async fn only_post_and_patch_are_keyed(db: &TestDb<Sqlite>) {
    let store = db.store().await;
    for method in [
        Method::POST,
        Method::PATCH,
        Method::GET,
        Method::PUT,
        Method::DELETE,
    ] {
        let headers = headers_received(&store, IdempotencyKeys::new(), method.clone()).await;
        let keyed = [Method::POST, Method::PATCH].contains(&method);
        assert_eq!(headers.contains_key("idempotency-key"), keyed, "{method}");
    }
}

async fn the_header_and_its_quoting_can_be_set(db: &TestDb<Sqlite>) {
    let store = db.store().await;
    let paypal = IdempotencyKeys::new().header(HeaderName::from_static("paypal-request-id"));
    let headers = headers_received(&store, paypal, Method::POST).await;
    Uuid::try_parse_ascii(headers["paypal-request-id"].as_bytes()).unwrap();
    assert!(!headers.contains_key("idempotency-key"));

    let headers = headers_received(&store, IdempotencyKeys::new().quoted(), Method::POST).await;
    let [b'"', key @ .., b'"'] = headers["idempotency-key"].as_bytes() else {
        panic!("not quoted: {headers:?}");
    };
    Uuid::try_parse_ascii(key).unwrap();
}
