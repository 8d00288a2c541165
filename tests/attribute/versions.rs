//! Versions that are digits, hex or times, on every database.

use std::time::{Duration, SystemTime};

use idem_runtime::Outcome::{Applied, Duplicate, Stale};
use idem_runtime::{Error, ErrorKind, OutboundKey, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;

database_tests!(
    digits_and_hex_compare_by_value,
    times_compare_as_moments_and_a_tie_fails,
    an_operator_reads_and_names_each_kind,
);
database_tests!(sqlite:
    text_that_is_no_version_is_refused,
    a_reading_keeps_the_versions_of_an_integer,
    start_up_knows_which_readings_change_the_number,
);

struct Change<V> {
    id: String,
    entity_id: u8,
    mark: V,
}

fn change<V>(id: &str, mark: V) -> Change<V> {
    Change {
        id: id.to_owned(),
        entity_id: 1,
        mark,
    }
}

macro_rules! handlers {
    ($($name:ident($type:ty), $version:literal, $stream:literal;)*) => {$(
        #[idempotent(key = "id", strategy = "versioned", version = $version, stream = $stream)]
        async fn $name<DB: TestBackend>(tx: &mut Tx<DB>, change: Change<$type>) -> Result<OutboundKey, Error> {
            tx.outbound_key("notify")
        }
    )*};
}

handlers! {
    by_digits(&str), "mark as digits", "numbers";
    by_unix_time(u128), "mark as unix_time", "numbers";
    by_hex(Option<String>), "mark as hex", "hex";
    by_text_time(&str), "mark as time", "times";
    by_system_time(SystemTime), "mark as time", "times";
    by_time_and_counter((&str, u8)), "mark.0 as time, mark.1", "counted";
}

/// The first of the sequence numbers in AWS's sample Kinesis event, and the second.
const KINESIS: [&str; 2] = [
    "49590338271490256608559692538361571095921575989136588898",
    "49590338271490256608559692540925702759324208523137515618",
];

async fn digits_and_hex_compare_by_value<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let (nines, longest) = ("9".repeat(127), format!("1{}", "0".repeat(127)));
    for (id, mark, expected) in [
        ("a", "9", Applied(())),
        ("b", "10", Applied(())),
        ("b", " 0010", Duplicate),
        ("d", KINESIS[1], Applied(())),
        ("c", KINESIS[0], Stale),
        ("f", &longest, Applied(())),
        ("e", &nines, Stale),
        ("f", &longest, Duplicate),
    ] {
        let outcome = by_digits(&store, change(id, mark)).await.unwrap();
        assert_eq!(outcome.map(drop), expected, "{mark}");
    }
    for (id, mark, expected) in [
        ("b", "0055AED6DCD90281E5", Applied(())),
        ("b", "55aed6dcd90281e5", Duplicate),
        ("a", "FFAED6DCD90281", Stale),
        ("c", "0055AED6DCD9028600", Applied(())),
        ("d", &"F".repeat(128), Applied(())),
    ] {
        let outcome = by_hex(&store, change(id, Some(mark.to_owned()))).await;
        assert_eq!(outcome.unwrap().map(drop), expected, "{mark}");
    }
}

async fn times_compare_as_moments_and_a_tie_fails<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    for (id, mark, expected) in [
        ("b", "2027-01-31T09:30:00Z", Applied(())),
        ("a", "2027-01-31T10:29:59.999999999+01:00", Stale),
        ("b", "2027-01-31 04:30:00.000-05", Duplicate),
        ("c", "2027-01-31T09:30:00.000000001Z", Applied(())),
    ] {
        let outcome = by_text_time(&store, change(id, mark)).await.unwrap();
        assert_eq!(outcome.map(drop), expected, "{mark}");
    }
    let tie = by_text_time(&store, change("d", "2027-01-31T09:30:00.000000001Z")).await;
    let error = tie.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::KeyConflict);
    assert!(error.to_string().contains("09:30:00.000000001Z"), "{error}");

    for (id, nanos, expected) in [("b", 0, Stale), ("e", 2, Applied(()))] {
        let mark = SystemTime::UNIX_EPOCH + Duration::new(1_801_387_800, nanos);
        let outcome = by_system_time(&store, change(id, mark)).await.unwrap();
        assert_eq!(outcome.map(drop), expected);
    }
    for (id, counter, expected) in [
        ("a", 1, Applied(())),
        ("c", 3, Applied(())),
        ("b", 2, Stale),
    ] {
        let tied = change(id, ("2027-01-31T09:30:00Z", counter));
        let outcome = by_time_and_counter(&store, tied).await.unwrap();
        assert_eq!(outcome.map(drop), expected);
    }
}

async fn an_operator_reads_and_names_each_kind<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let (hex, time) = (Some("00a1".repeat(32)), "2027-01-31T10:30:00+01:00");
    let long_hex = format!("0xA1{}", "00A1".repeat(31));
    for (name, outcome, shown, typed) in [
        (
            "by_digits",
            by_digits(&store, change("a", KINESIS[0])).await,
            KINESIS[0],
            KINESIS[0],
        ),
        (
            "by_hex",
            by_hex(&store, change("a", hex)).await,
            &long_hex,
            &long_hex.to_lowercase(),
        ),
        (
            "by_text_time",
            by_text_time(&store, change("a", time)).await,
            "2027-01-31T09:30:00Z",
            time,
        ),
    ] {
        let name = format!("{}::{name}", module_path!());
        let handler = store.handler(&name).await.unwrap();
        let held = handler
            .entity_version(&["1"], &["a"])
            .await
            .unwrap()
            .unwrap();
        assert_eq!(held.version, shown);
        assert!(held.is(typed).unwrap() && !held.is("1").unwrap());
        let key = handler.outbound_key(&["a"], Some(typed), &["notify"]);
        assert_eq!(outcome.unwrap(), Applied(key.unwrap()));
    }
}

async fn text_that_is_no_version_is_refused<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let mut refusals = Vec::new();
    for mark in ["", "-1", "1.5", "4.9e55", "12AB", &"1".repeat(129)] {
        refusals.push((
            by_digits(&store, change("a", mark)).await,
            "128 decimal digits",
        ));
    }
    for mark in ["0x", "G", &"F".repeat(129)] {
        refusals.push((
            by_hex(&store, change("a", Some(mark.into()))).await,
            "128 hex digits",
        ));
    }
    refusals.push((by_hex(&store, change("a", None)).await, "absent"));
    for (mark, why) in [
        ("2027-01-31T09:30:00", "with its zone"),
        ("1970-01-01T00:00:00Z", "unset"),
        ("9999-12-31T23:59:59Z", "2200"),
    ] {
        refusals.push((by_text_time(&store, change("a", mark)).await, why));
    }
    for (result, why) in refusals {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidKey);
        let said = error.to_string();
        assert!(said.contains("`mark`") && said.contains(why), "{said}");
    }
    assert_eq!(db.int("SELECT count(*) FROM idem_versions").await, 0);
}

async fn a_reading_keeps_the_versions_of_an_integer<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    by_unix_time(&store, change("b", 300)).await.unwrap();
    assert_eq!(
        db.column("SELECT hex(version) FROM idem_versions").await,
        ["82012C"]
    );
    assert_eq!(by_digits(&store, change("a", "299")).await.unwrap(), Stale);
    assert!(
        by_digits(&store, change("c", "301"))
            .await
            .unwrap()
            .applied()
            .is_some()
    );
}

/// As if each handler's last release had read `mark` as a plain integer.
async fn start_up_knows_which_readings_change_the_number<DB: TestBackend>(db: &TestDb<DB>) {
    db.store().await;
    db.run(
        "UPDATE idem_identities SET value = 'mark' WHERE aspect = 'version' AND value LIKE 'mark as %'",
    )
    .await;
    let error = idem_runtime::Store::open(db.pool(1).await)
        .await
        .unwrap_err();
    let said = error.to_string();
    assert!(said.contains("version mark -> mark as hex"), "{said}");
    assert!(said.contains("version mark -> mark as time"), "{said}");
    assert!(
        !said.contains("by_digits") && !said.contains("by_unix_time"),
        "{said}"
    );
}
