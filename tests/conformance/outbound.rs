//! An outbound call does not roll back, so its key must be the same every time.

use std::collections::HashSet;
use std::future::ready;

use anyhow::{Result, anyhow, ensure};
use idem_runtime::{Ambient, ErrorKind, OutboundKey, Outcome, RunOn, Store, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, record};
use idem_support::stripe::{FakeStripe, http_client};
use uuid::Uuid;

use crate::child::{Child, Job};
use crate::harness::{APPLIED, DUPLICATE, Handled, Pause, assert_fails};

database_tests!(
    failures_and_a_restart_make_one_charge,
    a_dropped_call_is_redelivered_with_the_same_key,
    each_step_has_its_own_key,
    changed_parameters_reach_the_user_and_keep_the_key,
    a_key_depends_on_scope_handler_message_and_version,
    a_step_is_taken_once_a_run,
    a_given_id_is_sent_as_it_is,
    the_ambient_identity_is_the_innermost_handlers,
);

async fn post(stripe: &str, resource: &str, amount: u32, key: &OutboundKey) -> Result<()> {
    let request = http_client().post(format!("{stripe}/v1/{resource}"));
    let request = request.header("Idempotency-Key", key.as_ref());
    let response = request.form(&[("amount", amount)]).send().await?;
    ensure!(response.status().is_success(), "{}", response.text().await?);
    Ok(())
}

pub fn keys_sent(stripe: &FakeStripe) -> Vec<String> {
    let requests = stripe.requests().into_iter();
    requests
        .map(|request| request.key.expect("a key"))
        .collect()
}

pub fn distinct(keys: &[String]) -> usize {
    keys.iter().collect::<HashSet<_>>().len()
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn charge<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: &str,
    amount: u32,
    stripe: &str,
    afterwards: impl Future<Output = Result<()>>,
) -> Result<()> {
    post(stripe, "charges", amount, &tx.outbound_key("charge")?).await?;
    record(&mut *tx, id).await?;
    afterwards.await
}

pub async fn charge_and_fail<DB: TestBackend>(
    store: &Store<DB>,
    id: &str,
    stripe: &str,
) -> Handled {
    charge(
        store,
        id,
        100,
        stripe,
        ready(Err(anyhow!("failed after the charge"))),
    )
    .await
}

async fn failures_and_a_restart_make_one_charge<DB: TestBackend>(db: &TestDb<DB>) {
    let stripe = FakeStripe::start().await;
    let job = Job::ChargeAndFail {
        id: "a".to_owned(),
        stripe: stripe.url().to_owned(),
    };
    assert_eq!(
        Child::spawn(db, &job).report().await,
        "failed after the charge"
    );

    let store = db.store().await;
    charge_and_fail(&store, "a", stripe.url())
        .await
        .unwrap_err();
    for outcome in [APPLIED, DUPLICATE] {
        assert_eq!(
            charge(&store, "a", 100, stripe.url(), ready(Ok(())))
                .await
                .unwrap(),
            outcome
        );
    }

    let keys = keys_sent(&stripe);
    assert_eq!(
        (keys.len(), distinct(&keys), stripe.created("charges").len()),
        (3, 1, 1)
    );
    assert_eq!(db.effects().await, ["a"]);
}

async fn a_dropped_call_is_redelivered_with_the_same_key<DB: TestBackend>(db: &TestDb<DB>) {
    let (stripe, pause) = (FakeStripe::start().await, Pause::default());
    // With the default guard wait, a key that stayed held would be an error.
    let store = Store::open(db.pool(2).await).await.unwrap();
    let hang = async {
        pause.here().await;
        Ok(())
    };
    pause
        .reach(charge(&store, "a", 100, stripe.url(), hang))
        .await;

    assert_eq!(
        charge(&store, "a", 100, stripe.url(), ready(Ok(())))
            .await
            .unwrap(),
        APPLIED
    );
    let keys = keys_sent(&stripe);
    assert_eq!(
        (keys.len(), distinct(&keys), stripe.created("charges").len()),
        (2, 1, 1)
    );
    assert_eq!(db.effects().await, ["a"]);
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn onboard<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: &str,
    stripe: &str,
    fails: bool,
) -> Result<()> {
    post(stripe, "customers", 1, &tx.outbound_key("customer")?).await?;
    for line in [1, 2] {
        post(
            stripe,
            "transfers",
            500,
            &tx.outbound_key(("transfer", line))?,
        )
        .await?;
    }
    ensure!(!fails, "failed");
    Ok(())
}

async fn each_step_has_its_own_key<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, stripe) = (db.store().await, FakeStripe::start().await);
    onboard(&store, "a", stripe.url(), true).await.unwrap_err();
    assert_eq!(
        onboard(&store, "a", stripe.url(), false).await.unwrap(),
        APPLIED
    );

    let keys = keys_sent(&stripe);
    assert_eq!((&keys[..3], distinct(&keys)), (&keys[3..], 3));
    assert_eq!(
        (
            stripe.created("customers").len(),
            stripe.created("transfers").len()
        ),
        (1, 2)
    );
    for key in keys {
        assert_eq!(key.parse::<Uuid>().unwrap().hyphenated().to_string(), key);
    }
}

async fn changed_parameters_reach_the_user_and_keep_the_key<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, stripe) = (db.store().await, FakeStripe::start().await);
    charge_and_fail(&store, "a", stripe.url())
        .await
        .unwrap_err();
    for _ in 0..2 {
        let error = charge(&store, "a", 200, stripe.url(), ready(Ok(())))
            .await
            .unwrap_err();
        assert!(error.to_string().contains("idempotency_error"), "{error}");
    }
    assert_eq!(
        (
            distinct(&keys_sent(&stripe)),
            stripe.created("charges").len()
        ),
        (1, 1)
    );
    assert_eq!(db.effects().await, [""; 0]);
}

struct Shipment {
    id: &'static str,
    version: u32,
}

#[idempotent(
    key = "id",
    strategy = "versioned",
    assume_stable = "one change a version",
    entity = "id"
)]
async fn versioned_key<DB: TestBackend>(tx: &mut Tx<DB>, event: &Shipment) -> Result<String> {
    Ok(tx.outbound_key("step")?.to_string())
}

#[idempotent(key = "id", strategy = "natural")]
async fn with_tx<DB: TestBackend, T>(
    tx: &mut Tx<DB>,
    id: &str,
    body: impl AsyncFnOnce(&mut Tx<DB>) -> Result<T>,
) -> Result<T> {
    tx.outbound_key("first")?;
    body(tx).await
}

#[track_caller]
fn value<T: std::fmt::Debug>(result: Result<Outcome<T>>) -> T {
    match result.unwrap() {
        Outcome::Applied(value) => value,
        skipped => panic!("{skipped:?}"),
    }
}

async fn natural_key<DB: TestBackend>(on: impl RunOn<DB>, id: &str) -> String {
    value(with_tx(on, id, async |tx| Ok(tx.outbound_key("step")?.to_string())).await)
}

async fn a_key_depends_on_scope_handler_message_and_version<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let keys = [
        natural_key(&store, "a").await,
        natural_key(&store, "b").await,
        natural_key(&store.scoped("tenant"), "a").await,
        value(
            versioned_key(
                &store,
                &Shipment {
                    id: "a",
                    version: 1,
                },
            )
            .await,
        ),
        value(
            versioned_key(
                &store,
                &Shipment {
                    id: "a",
                    version: 2,
                },
            )
            .await,
        ),
    ];
    assert_eq!(distinct(&keys), keys.len());
    assert_eq!(natural_key(&store, "a").await, keys[0]);
}

async fn a_step_is_taken_once_a_run<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let call = with_tx(&store, "a", async |tx| {
        tx.outbound_key(("refund", 1))?;
        tx.outbound_key(("refund", 2))?;
        let again = tx.outbound_key(("refund", 1)).map_err(Into::into);
        assert!(assert_fails(again, ErrorKind::Misuse).contains("refund"));
        assert_fails(
            tx.outbound_key_as("first", &"evt_1").map_err(Into::into),
            ErrorKind::Misuse,
        );
        Ok(())
    });
    call.await.unwrap();
}

async fn a_given_id_is_sent_as_it_is<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let call = with_tx(&store, "a", async |tx| {
        assert_fails(
            tx.outbound_key_as("blank", &" ").map_err(Into::into),
            ErrorKind::InvalidKey,
        );
        Ok(tx.outbound_key_as("charge", &"evt_1")?.to_string())
    });
    assert_eq!(value(call.await), "evt_1");
}

async fn the_ambient_identity_is_the_innermost_handlers<DB: TestBackend>(db: &TestDb<DB>) {
    async fn ambient_key() -> Result<String> {
        let ambient = Ambient::current().expect("a handler");
        assert_eq!(ambient.handler(), "conformance::outbound::with_tx");
        Ok(ambient.outbound_key("step").await?.to_string())
    }

    let store = db.store().await;
    let call = with_tx(&store, "outer", async |tx| {
        let inner = value(with_tx(tx, "inner", async |_| ambient_key().await).await);
        assert!(tokio::spawn(async { Ambient::current().is_none() }).await?);
        Ok([ambient_key().await?, inner])
    });
    let keys = value(call.await);
    assert_eq!(
        keys,
        [
            natural_key(&store, "outer").await,
            natural_key(&store, "inner").await
        ]
    );
    assert!(Ambient::current().is_none());
}
