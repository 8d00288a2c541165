//! From paths and types to keys.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::net::Ipv4Addr;
use std::num::NonZeroU64;
use std::sync::Arc;

use idem_runtime::Outcome::{Applied, Duplicate, Stale};
use idem_runtime::{Error, ErrorKind, StableKey, Tx, idempotent};
use sqlx::Sqlite;
use uuid::Uuid;

use crate::{Event, event, open};

#[test]
fn equal_ids_have_one_text_whatever_their_type() {
    #[derive(StableKey)]
    struct Number(u64);
    #[derive(StableKey)]
    struct Named<'a> {
        text: &'a str,
    }
    #[derive(StableKey)]
    struct Typed<Of, Id>(PhantomData<Of>, Id);

    let ids: [&dyn StableKey; 12] = [
        &42u8,
        &42i128,
        &"42",
        &"42".to_owned(),
        &Cow::Borrowed("42"),
        &Box::<str>::from("42"),
        &Arc::new(42),
        &Some(Some(42)),
        &NonZeroU64::new(42),
        &Number(42),
        &Named { text: "42" },
        &Typed(PhantomData::<f64>, Number(42)),
    ];
    for id in ids {
        assert_eq!(id.key_text().unwrap(), "42");
    }
    let uuid = Uuid::parse_str("67E5504410B1426F9247BB680E5FE0C8").unwrap();
    assert_eq!(
        uuid.key_text().unwrap(),
        "67e55044-10b1-426f-9247-bb680e5fe0c8"
    );
    assert_eq!((-7i8).key_text().unwrap(), "-7");
    assert_eq!(None::<u8>.key_text(), None);
}

/// Stored claims depend on this text as they do on that of a `StableKey`.
#[test]
fn the_text_of_assumed_ids_is_frozen() {
    use idem_runtime::__private::fields::any;

    #[derive(StableKey)]
    struct Decorated(u8);
    impl std::fmt::Display for Decorated {
        fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            write!(out, "#{}", self.0)
        }
    }

    assert_eq!(any(Some(&Decorated(1))).text().unwrap(), "1");
    assert_eq!(any(Some("ab")).text().unwrap(), "ab");
    assert_eq!(any(Some(&Ipv4Addr::LOCALHOST)).text().unwrap(), "127.0.0.1");
    assert_eq!(any(Some(&[0x0a_u8, 0xff])).text().unwrap(), "0aff");
}

#[tokio::test]
async fn paths_pass_through_options_and_absence_is_an_error() {
    struct Message {
        header: Option<Box<Header>>,
    }
    struct Header {
        origin: (u8, Option<Origin>),
    }
    struct Origin {
        r#ref: Option<Uuid>,
    }
    #[idempotent(key = "header.origin.1.ref", strategy = "dedup_table")]
    async fn deep(_: &mut Tx<Sqlite>, message: &Message) -> Result<(), Error> {
        Ok(())
    }

    let (_db, store) = open().await;
    let from = |origin| Message {
        header: Some(Box::new(Header {
            origin: (0, origin),
        })),
    };
    let with = |id| from(Some(Origin { r#ref: id }));
    for (id, expected) in [(1, Applied(())), (2, Applied(())), (1, Duplicate)] {
        assert_eq!(
            deep(&store, &with(Some(Uuid::from_u128(id))))
                .await
                .unwrap(),
            expected
        );
    }
    for absent in [
        Message { header: None },
        from(None),
        with(None),
        with(Some(Uuid::nil())),
    ] {
        let error = deep(&store, &absent).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidKey);
        assert!(error.to_string().contains("header.origin.1.ref"), "{error}");
    }
}

#[tokio::test]
async fn paths_start_at_any_parameter() {
    #[idempotent(key = "source, id", strategy = "dedup_table")]
    async fn bare_ids(_: &mut Tx<Sqlite>, source: &str, id: u64) -> Result<(), Error> {
        Ok(())
    }
    #[idempotent(key = "event.id, cause.id", strategy = "dedup_table")]
    async fn dotted(
        _: &mut Tx<Sqlite>,
        event: &Event,
        _cause: Option<&Event>,
    ) -> Result<(), Error> {
        Ok(())
    }
    #[idempotent(key = "id", strategy = "dedup_table")]
    async fn field_first(_: &mut Tx<Sqlite>, event: &Event, id: u8) -> Result<u8, Error> {
        Ok(id)
    }

    let (_db, store) = open().await;
    for (source, id, expected) in [
        ("a", 1, Applied(())),
        ("a", 2, Applied(())),
        ("b", 1, Applied(())),
        ("a", 1, Duplicate),
    ] {
        assert_eq!(bare_ids(&store, source, id).await.unwrap(), expected);
        assert_eq!(
            dotted(&store, &event(source), Some(&event(&id.to_string())))
                .await
                .unwrap(),
            expected
        );
    }
    assert_eq!(
        dotted(&store, &event("a"), None).await.unwrap_err().kind(),
        ErrorKind::InvalidKey
    );
    assert_eq!(
        field_first(&store, &event("a"), 1).await.unwrap(),
        Applied(1)
    );
    assert_eq!(
        field_first(&store, &event("a"), 2).await.unwrap(),
        Duplicate
    );
}

#[tokio::test]
async fn an_assumption_admits_names_accessors_and_foreign_types() {
    #[derive(Clone)]
    struct Transfer {
        tx_hash: [u8; 2],
        node: Option<Ipv4Addr>,
        log: Option<Log>,
    }
    #[derive(Clone)]
    struct Log(u8);
    impl Transfer {
        fn log(&self) -> Option<&Log> {
            self.log.as_ref()
        }
    }
    impl Log {
        fn id(&self) -> String {
            self.0.to_string()
        }
    }
    #[idempotent(
        key = "tx_hash, node, log().id()",
        strategy = "dedup_table",
        assume_stable = "the chain's own id"
    )]
    async fn transfer(_: &mut Tx<Sqlite>, message: &Transfer) -> Result<(), Error> {
        Ok(())
    }

    let (_db, store) = open().await;
    let first = Transfer {
        tx_hash: [1, 2],
        node: Some(Ipv4Addr::LOCALHOST),
        log: Some(Log(1)),
    };
    let messages = [
        first.clone(),
        Transfer {
            tx_hash: [1, 3],
            ..first.clone()
        },
        Transfer {
            node: Some(Ipv4Addr::BROADCAST),
            ..first.clone()
        },
        Transfer {
            log: Some(Log(2)),
            ..first.clone()
        },
    ];
    for expected in [Applied(()), Duplicate] {
        for message in &messages {
            assert_eq!(transfer(&store, message).await.unwrap(), expected);
        }
    }
    let absent = Transfer {
        node: None,
        ..first
    };
    assert_eq!(
        transfer(&store, &absent).await.unwrap_err().kind(),
        ErrorKind::InvalidKey
    );
}

#[tokio::test]
async fn verify_compares_floats_bools_and_options() {
    #[derive(Clone, Copy)]
    struct Deposit {
        id: u8,
        amount: f64,
        instant: bool,
        fee: Option<f32>,
    }
    #[idempotent(key = "id", strategy = "dedup_table", verify = "amount, instant, fee")]
    async fn deposit(_: &mut Tx<Sqlite>, message: Deposit) -> Result<(), Error> {
        Ok(())
    }

    let (_db, store) = open().await;
    let first = Deposit {
        id: 1,
        amount: 0.1,
        instant: true,
        fee: None,
    };
    assert_eq!(deposit(&store, first).await.unwrap(), Applied(()));
    assert_eq!(deposit(&store, first).await.unwrap(), Duplicate);
    for other in [
        Deposit {
            amount: 0.11,
            ..first
        },
        Deposit {
            instant: false,
            ..first
        },
        Deposit {
            fee: Some(0.0),
            ..first
        },
    ] {
        assert_eq!(
            deposit(&store, other).await.unwrap_err().kind(),
            ErrorKind::KeyConflict
        );
    }
}

#[tokio::test]
async fn versions_are_integers_of_any_kind() {
    struct Row(i16);
    struct Change {
        entity_id: u8,
        file: Option<NonZeroU64>,
        row: Row,
    }
    #[idempotent(
        key = "entity_id",
        strategy = "versioned",
        assume_stable = "one change a version",
        version = "file, row.0"
    )]
    async fn change(_: &mut Tx<Sqlite>, message: Change) -> Result<(), Error> {
        Ok(())
    }

    let (_db, store) = open().await;
    let at = |file, row| Change {
        entity_id: 1,
        file: NonZeroU64::new(file),
        row: Row(row),
    };
    for (file, row, expected) in [
        (9, 5, Applied(())),
        (10, -1, Applied(())),
        (10, -1, Duplicate),
        (9, 6, Stale),
    ] {
        assert_eq!(change(&store, at(file, row)).await.unwrap(), expected);
    }
    assert_eq!(
        change(&store, at(0, 1)).await.unwrap_err().kind(),
        ErrorKind::InvalidKey
    );
}
