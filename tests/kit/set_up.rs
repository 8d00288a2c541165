//! A test that could prove nothing fails, and says why.

use idem_runtime::Slot;
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use uuid::Uuid;

use crate::harness::{DEPOSITS, Deposit, assert_says, check, credit, emptied, kit};

database_tests!(a_store_that_is_not_fresh_is_refused);
database_tests!(sqlite: messages_must_decode_and_reach_a_handler, the_observation_must_repeat_and_must_change);

async fn a_store_that_is_not_fresh_is_refused<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let verdict = kit(DEPOSITS)
        .check(async || store.clone(), credit, async |_| db.effects().await)
        .await;
    assert_says(verdict, &["already holds claims"]);
}

async fn messages_must_decode_and_reach_a_handler<DB: TestBackend>(db: &TestDb<DB>) {
    let verdict = check(db, kit([DEPOSITS[0], r#"{"event_id": "b"}"#]), credit).await;
    assert_says(
        verdict,
        &["messages[1] cannot be decoded: missing field `account`"],
    );

    assert_says(
        check(db, kit([""; 0]), credit).await,
        &["no message reached a handler"],
    );

    let elsewhere = db.store().await;
    let verdict = check(db, kit(DEPOSITS), async |_: Slot<DB>, deposit: &Deposit| {
        credit(&elsewhere, deposit).await
    });
    assert_says(verdict.await, &["pass the slot"]);
}

async fn the_observation_must_repeat_and_must_change<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let fresh = async || emptied(db, &store, "effects").await;

    let verdict = kit(DEPOSITS)
        .check(&fresh, credit, async |_| Uuid::new_v4())
        .await;
    assert_says(verdict, &["two clean runs left different states"]);

    let verdict = kit(DEPOSITS).check(&fresh, credit, async |_| ()).await;
    assert_says(verdict, &["no fault could show"]);
}
