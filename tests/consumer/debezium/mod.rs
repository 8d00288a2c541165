//! The decoder for Debezium, on what Debezium 3.6.3's embedded engine sent from PostgreSQL 15 and MySQL 9.6.
//!
//! `postgres.jsonl` and `mysql.jsonl` hold one history of a table `customers (id, email)`, with `null` for a
//! tombstone:
//!
//! 1. A snapshot. On PostgreSQL, a transaction writes before it and commits after it.
//! 2. Updates, inserts, a delete, a changed key, a key deleted and used again, and overlapping transactions.
//!    MySQL then starts a new binlog.
//! 3. An incremental snapshot and a blocking one. Each brings a change that was kept out of the log.
//! 4. Two restarts of the connector, between which it sends schemas.

use idem_consumer::Message;
use idem_consumer::debezium::{Change, Op, decode};
use idem_runtime::{Outcome, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, quote, run};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::fixture::{consumer, parked, queue};

database_tests!(a_projection_ends_as_its_source_in_any_order);
database_tests!(sqlite: in_the_logs_order_every_change_applies);

const HISTORIES: [&str; 2] = [include_str!("postgres.jsonl"), include_str!("mysql.jsonl")];

/// What both sources held at the end.
const AT_THE_END: [[&str; 2]; 5] = [
    ["1", "a4"],
    ["2", "b4"],
    ["3", "d0"],
    ["5", "e3"],
    ["6", "f2"],
];

const CREATE: &str = "CREATE TABLE customers (id INTEGER PRIMARY KEY, email VARCHAR(80))";
const SELECT: &str = "SELECT id, email FROM customers ORDER BY id";

#[derive(Debug, Deserialize)]
struct Key {
    id: i32,
}

#[derive(Debug, Deserialize, Serialize)]
struct Customer {
    email: String,
}

#[idempotent(
    key = "key.id",
    strategy = "versioned",
    entity = "key.id",
    version = "position",
    verify = "after"
)]
async fn project<DB: TestBackend>(
    tx: &mut Tx<DB>,
    change: &Change<Key, Customer>,
) -> sqlx::Result<()> {
    let id = change.key.id;
    run(&mut *tx, &format!("DELETE FROM customers WHERE id = {id}")).await?;
    if let Some(Customer { email }) = &change.after {
        run(
            &mut *tx,
            &format!("INSERT INTO customers VALUES ({id}, {})", quote(email)),
        )
        .await?;
    }
    Ok(())
}

fn messages(history: &'static str) -> impl Iterator<Item = Message> + Clone {
    history.lines().map(|line| match line {
        "null" => Message::tombstone(),
        event => Message::new(event),
    })
}

async fn in_the_logs_order_every_change_applies<DB: TestBackend>(db: &TestDb<DB>) {
    db.run(CREATE).await;
    let store = db.store().await;
    for (history, source) in HISTORIES
        .into_iter()
        .zip(["public.customers", "shop.customers"])
    {
        let store = store.scoped(source);
        for (line, message) in (1..).zip(messages(history)) {
            let Some(change) = decode(&message).unwrap() else {
                assert!(message.body.is_none(), "{source}:{line}");
                continue;
            };
            for expected in [Outcome::Applied(()), Outcome::Duplicate] {
                assert_eq!(
                    project(&store, &change).await.unwrap(),
                    expected,
                    "{source}:{line}"
                );
            }
            assert_eq!(change.table, source);
            assert_eq!(change.after.is_none(), change.op == Op::Delete);
        }
        assert_eq!(db.run(SELECT).await, AT_THE_END);
    }
}

async fn a_projection_ends_as_its_source_in_any_order<DB: TestBackend>(db: &TestDb<DB>) {
    db.run(CREATE).await;
    let store = db.store().await;
    for (seed, history) in (1..=4).zip(HISTORIES.into_iter().cycle()) {
        db.run("DELETE FROM customers").await;
        let mut twice: Vec<_> = messages(history).chain(messages(history)).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut twice);
        let queue = queue(twice);
        consumer(&store.scoped(seed.to_string()), queue.source())
            .batches(seed > 2)
            .until(queue.drained())
            .run_with(decode, |slot, change| async move {
                project(slot, &change).await
            })
            .await
            .unwrap();
        assert_eq!(db.run(SELECT).await, AT_THE_END, "seed {seed}");
    }
    assert_eq!(parked(&store).await, []);
}

#[test]
fn a_column_that_postgres_did_not_log_is_refused_only_if_it_is_read() {
    #[derive(Debug, Deserialize)]
    struct Narrow {
        n: u8,
    }
    let update = include_str!("postgres-refused.jsonl")
        .lines()
        .next()
        .unwrap();
    let change = decode::<Key, Narrow>(&Message::new(update)).unwrap();
    assert_eq!(change.unwrap().after.unwrap().n, 1);

    // text, bytea, text[], int[], jsonb, uuid[] and bytea[]
    for column in ["t", "b", "ts", "ns", "j", "us", "bs"] {
        let mut event: Value = serde_json::from_str(update).unwrap();
        event["after"] = json!({"id": 1, column: event["after"][column]});
        let error = decode::<Key, Value>(&Message::new(event.to_string())).unwrap_err();
        let error = error.to_string();
        assert!(
            error.contains(&format!("`{column}`")) && error.contains("IDENTITY FULL"),
            "{error}"
        );
    }
}

#[test]
fn only_a_tombstone_is_skipped() {
    let decode = |body: &str| decode::<Key, Customer>(&Message::new(body.to_owned()));
    for tombstone in ["", "null", r#"{"schema": null, "payload": null}"#] {
        assert!(decode(tombstone).unwrap().is_none());
    }
    let truncate = include_str!("postgres-refused.jsonl")
        .lines()
        .nth(1)
        .unwrap();
    let read = HISTORIES[0].lines().next().unwrap();
    for (body, why) in [
        (truncate, "TRUNCATE"),
        (r#"{"id": 1, "email": "a0"}"#, "ExtractNewRecordState"),
        (&read.replace("postgresql", "oracle"), "PostgreSQL or MySQL"),
        (&read.replace(r#""op":"r""#, r#""op":"d""#), "no `before`"),
        (&read.replace(r#"{"id":1"#, r#"{"id":"1""#), "column `id`"),
        (&read.replace("[null,", "["), "`source.sequence`"),
    ] {
        let error = decode(body).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}
