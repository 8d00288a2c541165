//! The property itself, over seeded scripts.

use std::sync::atomic::Ordering::SeqCst;

use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;

use crate::script::{Handler, Message, Route, dispatch};

database_tests!(a_batch_equals_its_calls_one_by_one);

async fn a_batch_equals_its_calls_one_by_one<DB: TestBackend>(db: &TestDb<DB>) {
    let pool = db.pool(2).await;
    let mut bodies_repeated = 0;
    for seed in 0..40 {
        // A new store each time, since one that met failures stops forming groups for a while.
        let store = db.store_on(pool.clone()).await;
        let mut expected = Vec::new();
        for message in &Message::script(seed) {
            expected.push(dispatch(store.slot(), message).await);
        }
        let expected_state = take_state(db).await;

        let messages = Message::script(seed);
        assert_eq!(
            store.batch(&messages, dispatch).await,
            expected,
            "seed {seed}: {messages:#?}"
        );
        assert_eq!(take_state(db).await, expected_state, "seed {seed}");
        for message in &messages {
            if matches!(message.route, Route::One(handler) if handler != Handler::Nesting) {
                assert!(message.runs.load(SeqCst) <= 3, "seed {seed}: {message:?}");
                bodies_repeated += usize::from(message.runs.load(SeqCst) > 1);
            }
        }
    }
    assert!(
        bodies_repeated > 0,
        "no group ever failed, so the scripts prove little"
    );
}

async fn take_state<DB: TestBackend>(db: &TestDb<DB>) -> (Vec<String>, [i64; 2]) {
    let counts = [
        db.int("SELECT count(*) FROM idem_claims").await,
        db.int("SELECT count(*) FROM idem_versions").await,
    ];
    let state = (db.effects().await, counts);
    db.run("DELETE FROM effects; DELETE FROM idem_claims; DELETE FROM idem_versions")
        .await;
    state
}
