//! The examples' own handlers pass.

use std::cell::RefCell;

use idem_runtime::testing::Kit;
use idem_runtime::{Slot, Store};
use idem_support::database::TestDb;
use idem_support::sql::{TestBackend, run};
use idem_support::stripe::{FakeStripe, http_client};
use serde::Deserialize;
use serde_json::json;
use sqlx::{Sqlite, SqlitePool};

use crate::events::ChargeRequested;
use crate::harness::{emptied, kit};
use crate::stripe::Stripe;

#[allow(dead_code)]
#[path = "../../examples/natural.rs"]
mod natural;
#[allow(dead_code)]
#[path = "../../examples/versioned.rs"]
mod versioned;

async fn in_memory(schema: &str) -> Store<Sqlite> {
    let pool = SqlitePool::connect("sqlite::memory:").await.unwrap();
    run(&pool, schema).await.unwrap();
    Store::open(pool).await.unwrap()
}

#[tokio::test]
async fn natural_passes() {
    let bounces = [
        ("evt_1", "a@example.com"),
        ("evt_2", "b@example.com"),
        ("evt_3", "a@example.com"),
    ];
    let decode = move |payload: &[u8]| {
        let (event_id, address) = bounces[usize::from(payload[0])];
        anyhow::Ok(natural::EmailBounced { event_id, address })
    };
    Kit::with_decoder([[0], [1], [2]], decode)
        .reordering()
        .check(
            async || in_memory("CREATE TABLE suppressed (address TEXT PRIMARY KEY)").await,
            natural::suppress,
            async |pool| {
                run(pool, "SELECT address FROM suppressed ORDER BY 1")
                    .await
                    .unwrap()
            },
        )
        .await
        .unwrap();
}

#[derive(Deserialize)]
struct Change {
    event_id: String,
    order_id: i64,
    version: u32,
    status: Option<String>,
}

async fn project(slot: Slot<Sqlite>, change: &Change) -> sqlx::Result<()> {
    let Change {
        order_id, version, ..
    } = *change;
    // The example's events are made of literals.
    let event_id = change.event_id.clone().leak();
    match change.status.clone() {
        Some(status) => {
            let event = versioned::OrderUpdated {
                event_id,
                order_id,
                version,
                status: status.leak(),
            };
            versioned::upsert(slot, &event).await.map(drop)
        }
        None => versioned::delete(
            slot,
            &versioned::OrderDeleted {
                event_id,
                order_id,
                version,
            },
        )
        .await
        .map(drop),
    }
}

#[tokio::test]
async fn versioned_passes() {
    let changes = [
        json!({"event_id": "evt_1", "order_id": 7, "version": 1, "status": "placed"}),
        json!({"event_id": "evt_2", "order_id": 8, "version": 1, "status": "placed"}),
        json!({"event_id": "evt_3", "order_id": 7, "version": 2, "status": "shipped"}),
        json!({"event_id": "evt_4", "order_id": 8, "version": 2}),
    ];
    Kit::json(changes)
        .reordering()
        .check(
            async || {
                in_memory("CREATE TABLE orders (id INTEGER PRIMARY KEY, status TEXT NOT NULL)")
                    .await
            },
            project,
            async |pool| {
                run(pool, "SELECT id, status FROM orders ORDER BY id")
                    .await
                    .unwrap()
            },
        )
        .await
        .unwrap();
}

/// The state includes what was charged, at a new fake of Stripe for each schedule.
async fn check_payments<DB: TestBackend>(
    db: &TestDb<DB>,
    charge: impl AsyncFn(
        Slot<DB>,
        &ChargeRequested,
        &Stripe,
    ) -> anyhow::Result<idem_runtime::Outcome<()>>,
) {
    db.run("CREATE TABLE example_payments (event_id TEXT NOT NULL, amount BIGINT NOT NULL, charge_id TEXT)").await;
    let (store, http) = (db.store().await, http_client());
    let fake = RefCell::new(FakeStripe::start().await);
    let fresh = async || {
        fake.replace(FakeStripe::start().await);
        emptied(db, &store, "example_payments").await
    };
    let handler = async |slot, event: &ChargeRequested| {
        let url = fake.borrow().url().parse()?;
        charge(
            slot,
            event,
            &Stripe {
                http: http.clone(),
                url,
            },
        )
        .await
    };
    let observe = async |_: &sqlx::Pool<DB>| {
        let objects = fake.borrow().created("charges");
        let mut charged: Vec<_> = objects.iter().map(|charge| charge.amount).collect();
        charged.sort_unstable();
        (
            charged,
            db.run("SELECT event_id, amount FROM example_payments ORDER BY 1")
                .await,
        )
    };
    let events = include_str!("../../examples/payments/events.jsonl").lines();
    kit(events)
        .reordering()
        .check(fresh, handler, observe)
        .await
        .unwrap();
}

/// Builds the payments handler for one database, as the example does.
macro_rules! payments {
    ($module:ident: $database:ident, $sql:expr) => {
        #[path = "../../examples/payments"]
        mod $module {
            #[allow(clippy::duplicate_mod)]
            mod handler;

            type Db = sqlx::$database;

            fn sql(text: &'static str) -> sqlx::AssertSqlSafe<String> {
                sqlx::AssertSqlSafe($sql(text))
            }

            idem_support::database_tests!($module: payments_passes);

            async fn payments_passes(db: &super::TestDb<Db>) {
                super::check_payments(db, handler::charge).await;
            }
        }
    };
}

payments!(sqlite: Sqlite, str::to_owned);
payments!(postgres: Postgres, str::to_owned);
payments!(mysql: MySql, |text: &str| text.replace("$1, $2, $3", "?, ?, ?"));
