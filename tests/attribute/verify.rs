//! `verify` on structs, lists, maps and whole messages.

use std::collections::{HashMap, HashSet};
use std::fmt;

use idem_runtime::Outcome::{Applied, Duplicate};
use idem_runtime::{Error, ErrorKind, Tx, idempotent};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sqlx::Sqlite;

use crate::open;

#[derive(Deserialize, Serialize)]
struct Line {
    sku: String,
    price: f64,
}

#[derive(Deserialize, Serialize)]
struct Order {
    id: String,
    lines: Vec<Line>,
    gift: Option<Line>,
    notes: HashMap<String, u8>,
    tags: HashSet<String>,
    extra: Value,
}

#[idempotent(key = "id", strategy = "dedup_table", verify = "order")]
async fn whole(_: &mut Tx<Sqlite>, order: &Order) -> Result<(), Error> {
    Ok(())
}

#[idempotent(
    key = "id",
    strategy = "dedup_table",
    verify = "lines, gift, notes, tags, extra"
)]
async fn parts(_: &mut Tx<Sqlite>, order: &Order) -> Result<(), Error> {
    Ok(())
}

const ORDER: &str = r#"{"id": "a", "lines": [{"sku": "x", "price": 2.0}, {"sku": "y", "price": 0.1}],
    "notes": {"a": 1, "b": 2, "c": 3, "d": 4}, "tags": ["p", "q", "r", "s"], "extra": {"m": [{"u": 1, "v": 2}], "n": 1}}"#;

#[tokio::test]
async fn a_copy_is_a_duplicate_however_its_maps_are_ordered() {
    const REORDERED: &str = r#"{"extra": {"n": 1, "m": [{"v": 2, "u": 1}]}, "tags": ["s", "r", "q", "p"], "gift": null,
        "notes": {"d": 4, "c": 3, "b": 2, "a": 1}, "lines": [{"price": 2, "sku": "x"}, {"price": 0.10, "sku": "y"}],
        "id": "a", "unread": true}"#;
    let (_db, store) = open().await;
    let copies = std::iter::repeat_n((REORDERED, Duplicate), 10);
    for (json, expected) in [(ORDER, Applied(()))].into_iter().chain(copies) {
        let order = serde_json::from_str(json).unwrap();
        assert_eq!(whole(&store, &order).await.unwrap(), expected);
        assert_eq!(parts(&store, &order).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_difference_at_any_depth_is_a_conflict() {
    let (_db, store) = open().await;
    let first = serde_json::from_str(ORDER).unwrap();
    whole(&store, &first).await.unwrap();
    parts(&store, &first).await.unwrap();
    let changes: [fn(&mut Order); 7] = [
        |order| order.lines[1].price = 0.11,
        |order| order.lines.reverse(),
        |order| order.lines.truncate(1),
        |order| order.gift = order.lines.pop(),
        |order| *order.notes.get_mut("c").unwrap() = 9,
        |order| order.tags.retain(|tag| tag != "q"),
        |order| order.extra["m"][0]["v"] = json!("2"),
    ];
    for change in changes {
        let mut order = serde_json::from_str(ORDER).unwrap();
        change(&mut order);
        for result in [whole(&store, &order).await, parts(&store, &order).await] {
            assert_eq!(result.unwrap_err().kind(), ErrorKind::KeyConflict);
        }
    }
}

/// Format 1 took these types, so their fingerprints are those of the text that it gave them.
#[tokio::test]
async fn types_that_have_a_text_keep_it() {
    #[derive(Serialize)]
    struct Money(u8);
    impl fmt::Display for Money {
        fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
            write!(out, "€{}", self.0)
        }
    }
    struct Of<A, B, C> {
        id: u8,
        money: A,
        bytes: B,
        value: C,
    }
    #[idempotent(key = "id", strategy = "dedup_table", verify = "money, bytes, value")]
    async fn typed(_: &mut Tx<Sqlite>, message: Of<Money, Vec<u8>, Value>) -> Result<(), Error> {
        Ok(())
    }
    #[idempotent(key = "id", strategy = "dedup_table", verify = "money, bytes, value")]
    async fn spelt(_: &mut Tx<Sqlite>, texts: Of<&str, &str, &str>) -> Result<(), Error> {
        Ok(())
    }

    let (db, store) = open().await;
    let (money, bytes, value) = (Money(5), vec![0x0a, 0xff], json!({"a": null, "b": 1.0}));
    typed(
        &store,
        Of {
            id: 1,
            money,
            bytes,
            value,
        },
    )
    .await
    .unwrap();
    let (money, bytes, value) = ("€5", "0aff", r#"{"a":null,"b":1.0}"#);
    spelt(
        &store,
        Of {
            id: 1,
            money,
            bytes,
            value,
        },
    )
    .await
    .unwrap();

    let stored = db.column("SELECT fingerprint FROM idem_claims").await;
    let [one, other] = [0, 1].map(|row| stored[row].parse::<i64>().unwrap());
    // The first 16 bits say which fields these are, and so whether the rest is compared.
    if json!({"b": 0, "a": 0}).to_string().starts_with(r#"{"b""#) {
        assert_ne!(one >> 48, other >> 48);
    } else {
        assert_eq!(one, other);
    }
}

#[tokio::test]
async fn a_value_that_fails_to_serialise_is_refused_and_not_quoted() {
    struct Secret;
    impl Serialize for Secret {
        fn serialize<S: serde::Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(serde::ser::Error::custom("4242 4242"))
        }
    }
    #[idempotent(key = "0", strategy = "dedup_table", verify = "1")]
    async fn pay(_: &mut Tx<Sqlite>, pair: (u8, Vec<Secret>)) -> Result<(), Error> {
        Ok(())
    }

    let (_db, store) = open().await;
    let error = pay(&store, (1, vec![Secret])).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidKey);
    assert!(!error.to_string().contains("4242"), "{error}");
}
