//! The kit on handlers that publish.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use idem_runtime::testing::published;
use idem_runtime::{Outgoing, Slot, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use serde_json::{Value, json};

use crate::harness::{DEPOSITS, Deposit, assert_says, check, kit};

database_tests!(sqlite:
    a_natural_handler_must_publish_the_same_on_each_delivery,
    a_test_can_assert_what_was_published,
);

fn announce<DB: TestBackend>(tx: &mut Tx<DB>, deposit: &Deposit, stamps: bool) -> sqlx::Result<()> {
    static CLOCK: AtomicU64 = AtomicU64::new(0);
    let stamp = stamps.then(|| CLOCK.fetch_add(1, Relaxed));
    let body = json!({ "amount": deposit.amount, "at": stamp });
    Ok(tx.publish(Outgoing::json("deposits", &body)?.with_key(&deposit.account))?)
}

#[idempotent(key = "event_id", strategy = "natural")]
async fn announce_each_time<DB: TestBackend>(
    tx: &mut Tx<DB>,
    deposit: &Deposit,
    stamps: bool,
) -> sqlx::Result<()> {
    announce(tx, deposit, stamps)
}

#[idempotent(key = "event_id", strategy = "dedup_table")]
async fn announce_once<DB: TestBackend>(tx: &mut Tx<DB>, deposit: &Deposit) -> sqlx::Result<()> {
    announce(tx, deposit, true)
}

#[idempotent(key = "event_id", strategy = "dedup_table")]
async fn announce_also<DB: TestBackend>(tx: &mut Tx<DB>, deposit: &Deposit) -> sqlx::Result<()> {
    announce(tx, deposit, true)
}

async fn a_natural_handler_must_publish_the_same_on_each_delivery<DB: TestBackend>(
    db: &TestDb<DB>,
) {
    let natural = async |stamps| {
        let handler =
            async |slot, deposit: &Deposit| announce_each_time(slot, deposit, stamps).await;
        check(db, kit(DEPOSITS), handler).await
    };
    natural(false).await.unwrap();
    let words = [
        "announce_each_time` published to \"deposits\"",
        "shortest schedule",
    ];
    assert_says(natural(true).await, &words);
    // Only one run commits, so its clock does no harm.
    check(db, kit(DEPOSITS), announce_once).await.unwrap();
    // Of two copies, each gets to one of these first.
    let turn = AtomicU64::new(0);
    let both = async |slot: Slot<DB>, deposit: &Deposit| {
        if turn.fetch_add(1, Relaxed).is_multiple_of(2) {
            announce_once(&slot, deposit).await?;
        }
        announce_also(&slot, deposit).await?;
        announce_once(&slot, deposit).await
    };
    check(db, kit(DEPOSITS), both).await.unwrap();
}

async fn a_test_can_assert_what_was_published<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, deposit) = (db.store().await, serde_json::from_str(DEPOSITS[0]).unwrap());
    for _ in 0..2 {
        announce_each_time(&store, &deposit, false).await.unwrap();
    }
    let [message] = &published(&store).await[..] else {
        panic!("one message");
    };
    assert_eq!(
        (&*message.destination, message.key.as_deref()),
        ("deposits", Some("ann"))
    );
    assert_eq!(
        message.json::<Value>().unwrap(),
        json!({ "amount": 5, "at": null })
    );
}
