//! Different messages never share a claim, and one message never gets two.

use anyhow::Result;
use idem_runtime::{ErrorKind, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, record};
use serde::Deserialize;
use uuid::Uuid;

use crate::harness::{APPLIED, DUPLICATE, Handler, assert_fails};

database_tests!(
    handlers_with_one_function_name_both_apply,
    keys_that_look_alike_are_distinct,
    parts_do_not_run_together,
    absent_and_blank_keys_are_refused,
    placeholders_are_refused_alone_grouped_and_nested,
    zero_is_an_id_among_other_parts_or_if_assumed,
    scopes_have_separate_claims,
    verify_tells_a_reused_key_from_a_duplicate,
    a_reshaped_or_redriven_message_is_a_duplicate,
);

macro_rules! module_with_a_handle {
    ($module:ident) => {
        mod $module {
            use super::{Result, TestBackend, Tx, idempotent, record};

            #[idempotent(key = "id", strategy = "dedup_table")]
            pub async fn handle<DB: TestBackend>(tx: &mut Tx<DB>, id: &str) -> Result<()> {
                Ok(record(&mut *tx, &format!("{} {id}", stringify!($module))).await?)
            }
        }
    };
}
module_with_a_handle!(billing);
module_with_a_handle!(shipping);

async fn handlers_with_one_function_name_both_apply<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    for outcome in [APPLIED, DUPLICATE] {
        assert_eq!(billing::handle(&store, "a").await.unwrap(), outcome);
        assert_eq!(shipping::handle(&store, "a").await.unwrap(), outcome);
    }
    assert_eq!(db.effects().await, ["billing a", "shipping a"]);
}

async fn keys_that_look_alike_are_distinct<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let long = "x".repeat(100_000);
    let (long_a, long_b) = (format!("{long}a"), format!("{long}b"));
    let keys = [
        "evt_aB",
        "evt_Ab",
        "k",
        "k ",
        " k",
        "k\0",
        "k\0a",
        "k\0b",
        "1",
        "01",
        "1.0",
        "e",
        "\u{e9}",
        "e\u{301}",
        "😀",
        "😁",
        "it's",
        "it''s",
        "\\",
        "%",
        "'); DROP TABLE effects; --",
        &long_a,
        &long_b,
    ];
    for handler in Handler::GUARDED {
        for outcome in [APPLIED, DUPLICATE] {
            for key in keys {
                let call = handler.run(&store, key, async |_| Ok(()));
                assert_eq!(call.await.unwrap(), outcome, "{handler:?} {key:.40}");
            }
        }
    }
}

struct CloudEvent {
    source: Option<&'static str>,
    id: &'static str,
}

#[idempotent(key = "source, id", strategy = "dedup_table")]
async fn receive<DB: TestBackend>(tx: &mut Tx<DB>, event: &CloudEvent) -> Result<()> {
    Ok(record(&mut *tx, "received").await?)
}

async fn parts_do_not_run_together<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let pairs = [
        ("a:b", "c"),
        ("a", "b:c"),
        ("ab", "c"),
        ("a", "bc"),
        ("c", "ab"),
        ("a\0b", "c"),
        ("a", "b\0c"),
    ];
    for outcome in [APPLIED, DUPLICATE] {
        for (source, id) in pairs {
            let event = CloudEvent {
                source: Some(source),
                id,
            };
            assert_eq!(
                receive(&store, &event).await.unwrap(),
                outcome,
                "{source:?} {id:?}"
            );
        }
    }
}

struct Typed {
    number: i64,
    uuid: Uuid,
}

#[idempotent(
    key = "number, uuid",
    strategy = "dedup_table",
    name = "conformance.typed"
)]
async fn typed<DB: TestBackend>(tx: &mut Tx<DB>, event: &Typed) -> Result<()> {
    Ok(record(&mut *tx, "typed").await?)
}

async fn absent_and_blank_keys_are_refused<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    for _second_message_with_the_same_fault in 0..2 {
        for handler in Handler::ALL {
            for blank in ["", " ", "\t\r\n", "00000000000000000000000000000000"] {
                assert_fails(handler.deliver(&store, blank).await, ErrorKind::InvalidKey);
            }
        }
        for source in [None, Some("")] {
            let refusal = receive(&store, &CloudEvent { source, id: "1" }).await;
            assert!(assert_fails(refusal, ErrorKind::InvalidKey).contains("source"));
        }
        let nil = Typed {
            number: 0,
            uuid: Uuid::nil(),
        };
        assert!(assert_fails(typed(&store, &nil).await, ErrorKind::InvalidKey).contains("uuid"));
    }
    assert_eq!(db.effects().await, [""; 0]);
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn plain<DB: TestBackend>(tx: &mut Tx<DB>, id: &str) -> Result<()> {
    Ok(record(&mut *tx, id).await?)
}

#[idempotent(
    key = "id",
    strategy = "versioned",
    entity = "sku",
    version = "version"
)]
async fn stock<DB: TestBackend>(_tx: &mut Tx<DB>, id: &str, sku: &str, version: u8) -> Result<()> {
    Ok(())
}

/// Returns how `id` fares as a nested call's key, in a step, and as an outbound key.
#[idempotent(key = "outer", strategy = "natural")]
async fn passing_on<DB: TestBackend>(
    tx: &mut Tx<DB>,
    outer: u8,
    id: &str,
) -> Result<[Result<()>; 3]> {
    Ok([
        plain(&mut *tx, id).await.map(drop),
        tx.outbound_key((id, 0)).map(drop).map_err(Into::into),
        tx.outbound_key_as("charge", id)
            .map(drop)
            .map_err(Into::into),
    ])
}

async fn placeholders_are_refused_alone_grouped_and_nested<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let unset = [
        "0",
        "000000000000000000000000",
        "undefined",
        "null",
        " NULL ",
        "none",
        "N/A",
        "[object Object]",
    ];
    for id in unset {
        assert!(
            assert_fails(plain(&store, id).await, ErrorKind::InvalidKey).contains("assume_stable")
        );
        assert_fails(stock(&store, "a", id, 0).await, ErrorKind::InvalidKey);
        assert_fails(plain(&store.scoped(id), "a").await, ErrorKind::InvalidKey);
        for refusal in passing_on(&store, 1, id).await.unwrap().applied().unwrap() {
            assert_fails(refusal, ErrorKind::InvalidKey);
        }
    }
    for (source, id) in [("0", "0"), ("shop", "undefined"), ("null", "1")] {
        let event = CloudEvent {
            source: Some(source),
            id,
        };
        assert_fails(receive(&store, &event).await, ErrorKind::InvalidKey);
    }
    let grouped = store.batch(["0", "a", "0"], plain).await;
    assert!(
        matches!(grouped[..], [Err(_), Ok(APPLIED), Err(_)]),
        "{grouped:?}"
    );
    assert_eq!(db.effects().await, ["a"]);
}

#[idempotent(
    key = "number",
    strategy = "dedup_table",
    assume_stable = "blocks are numbered from 0"
)]
async fn block<DB: TestBackend>(_tx: &mut Tx<DB>, number: u64) -> Result<()> {
    Ok(())
}

async fn zero_is_an_id_among_other_parts_or_if_assumed<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    for outcome in [APPLIED, DUPLICATE] {
        assert_eq!(block(&store, 0).await.unwrap(), outcome);
        assert_eq!(block(&store.scoped("0"), 0).await.unwrap(), outcome);
        assert_eq!(stock(&store, "a", "10", 0).await.unwrap(), outcome);
        for (source, id) in [("shop", "0"), ("unknown", "1")] {
            let event = CloudEvent {
                source: Some(source),
                id,
            };
            assert_eq!(receive(&store, &event).await.unwrap(), outcome);
        }
    }
}

async fn scopes_have_separate_claims<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    for handler in Handler::GUARDED {
        for outcome in [APPLIED, DUPLICATE] {
            assert_eq!(handler.deliver(&store, "bc").await.unwrap(), outcome);
            for (scope, id) in [
                ("a", "bc"),
                ("A", "bc"),
                ("a ", "bc"),
                ("ab", "c"),
                ("it's", "bc"),
            ] {
                let call = handler.deliver(&store.scoped(scope), id).await;
                assert_eq!(call.unwrap(), outcome, "{handler:?} {scope:?}");
            }
        }
    }
}

#[derive(Deserialize)]
struct Deposit {
    id: String,
    amount: i64,
    memo: Option<String>,
}

#[idempotent(key = "id", strategy = "dedup_table", verify = "amount, memo")]
async fn deposit<DB: TestBackend>(tx: &mut Tx<DB>, event: &Deposit) -> Result<()> {
    Ok(record(&mut *tx, &event.amount.to_string()).await?)
}

async fn verify_tells_a_reused_key_from_a_duplicate<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let send = async |amount, memo: Option<&str>| {
        let (id, memo) = ("account 7".to_owned(), memo.map(str::to_owned));
        deposit(&store, &Deposit { id, amount, memo }).await
    };
    assert_eq!(send(100, None).await.unwrap(), APPLIED);
    for (amount, memo) in [(987_654, None), (100, Some("rent")), (100, Some(""))] {
        let error = assert_fails(send(amount, memo).await, ErrorKind::KeyConflict);
        assert!(
            error.contains("verify") && !error.contains("987654"),
            "{error}"
        );
    }
    assert_eq!(send(100, None).await.unwrap(), DUPLICATE);
    assert_eq!(db.effects().await, ["100"]);
}

async fn a_reshaped_or_redriven_message_is_a_duplicate<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    for (json, outcome) in [
        (r#"{"MessageId": "m1", "id": "d1", "amount": 5}"#, APPLIED),
        (r#"{"amount":5,"id":"d1","MessageId":"m1"}"#, DUPLICATE),
        (
            r#"{"MessageId": "m1", "id": "d1", "amount": 5, "schema": 2}"#,
            DUPLICATE,
        ),
        (
            r#"{"MessageId": "m2", "id": "d\u0031", "amount": 5, "memo": null}"#,
            DUPLICATE,
        ),
    ] {
        let event = serde_json::from_str(json).unwrap();
        assert_eq!(deposit(&store, &event).await.unwrap(), outcome, "{json}");
    }
    assert_eq!(db.effects().await, ["5"]);
}
