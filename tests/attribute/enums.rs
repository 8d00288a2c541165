//! Paths through enums.

use std::sync::Arc;

use idem_runtime::Outcome::{Applied, Duplicate, Stale};
use idem_runtime::{Error, ErrorKind, SharedFields, Tx, idempotent};
use serde::{Deserialize, Serialize};
use sqlx::Sqlite;

use crate::{open, record};

#[derive(Deserialize, Serialize)]
struct Refund {
    id: String,
    amount: i64,
}

#[derive(Deserialize, Serialize, SharedFields)]
#[serde(tag = "stage")]
#[shared(id: str)]
enum Dispute {
    Opened { id: String },
    Closed { id: Box<str> },
}

#[derive(Deserialize, Serialize, SharedFields)]
#[serde(tag = "type")]
#[shared(id: str)]
enum Event {
    Paid {
        id: String,
        amount: i64,
    },
    Refunded(Box<Refund>),
    #[shared(nested)]
    Dispute(Dispute),
    #[serde(other)]
    Unknown,
}

#[idempotent(
    key = "*.id",
    strategy = "dedup_table",
    name = "enums.book",
    verify = "event"
)]
async fn book(tx: &mut Tx<Sqlite>, event: &Event) -> sqlx::Result<()> {
    record(tx, "booked").await
}

fn event(json: &str) -> Event {
    serde_json::from_str(json).unwrap()
}

#[tokio::test]
async fn each_kind_of_variant_gives_its_id() {
    let (db, store) = open().await;
    let events = [
        r#"{"type": "Paid", "id": "a", "amount": 5}"#,
        r#"{"type": "Refunded", "id": "b", "amount": 5}"#,
        r#"{"type": "Dispute", "stage": "Opened", "id": "c"}"#,
        r#"{"type": "Dispute", "stage": "Closed", "id": "d"}"#,
    ];
    for expected in [Applied(()), Duplicate] {
        for json in events {
            assert_eq!(book(&store, &event(json)).await.unwrap(), expected);
        }
    }
    assert_eq!(db.effects().await.len(), 4);

    // The key is the id alone, as a struct's would be.
    let handler = store.handler("enums.book").await.unwrap();
    assert_eq!(handler.key_fields(), ["id"]);
    for id in ["a", "b", "c", "d"] {
        assert!(handler.claimed_at(&[id]).await.unwrap().is_some(), "{id}");
    }
}

#[tokio::test]
async fn a_variant_without_the_id_or_with_anothers_is_refused() {
    let (_db, store) = open().await;
    let paid = event(r#"{"type": "Paid", "id": "a", "amount": 5}"#);
    book(&store, &paid).await.unwrap();
    for (json, kind) in [
        (r#"{"type": "Invented", "id": "b"}"#, ErrorKind::InvalidKey),
        (
            r#"{"type": "Refunded", "id": "a", "amount": 5}"#,
            ErrorKind::KeyConflict,
        ),
    ] {
        let error = book(&store, &event(json)).await.unwrap_err();
        assert_eq!(ErrorKind::of(&error), Some(kind), "{error}");
    }
}

#[tokio::test]
async fn an_enum_can_lie_anywhere_on_a_path() {
    struct Meta {
        revision: u32,
    }
    #[derive(SharedFields)]
    #[shared(r#ref: &'a str, meta: Option<Meta>)]
    enum Change<'a, T> {
        Set {
            r#ref: &'a str,
            meta: Option<Meta>,
            _to: T,
        },
        Unset {
            r#ref: &'a str,
            meta: Option<Meta>,
        },
    }
    struct Envelope<'a> {
        id: u32,
        change: Option<Arc<Change<'a, bool>>>,
    }
    #[idempotent(
        key = "id",
        strategy = "versioned",
        entity = "change.*.ref",
        version = "change.*.meta.revision"
    )]
    async fn project(_: &mut Tx<Sqlite>, message: &Envelope<'_>) -> Result<(), Error> {
        Ok(())
    }

    let (_db, store) = open().await;
    let at = |revision| Some(Meta { revision });
    let set = |r#ref, meta| Change::Set {
        r#ref,
        meta,
        _to: true,
    };
    let changes = [
        (
            Change::Unset {
                r#ref: "a",
                meta: at(2),
            },
            Applied(()),
        ),
        (set("a", at(1)), Stale),
        (set("b", at(1)), Applied(())),
    ];
    for (id, (change, expected)) in (1..).zip(changes) {
        let change = Some(Arc::new(change));
        let outcome = project(&store, &Envelope { id, change }).await;
        assert_eq!(outcome.unwrap(), expected);
    }
}
