//! Pruning, forgetting and counting replies, and databases that have no table for them.

use std::time::Duration;

use idem_runtime::admin::Counting;
use idem_runtime::{ErrorKind, Reply, Store};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use idem_support::wait::until;

use crate::harness::{NAME, Receipt, age, applied, pay, payment, stored_replies, within};

database_tests!(
    a_reply_is_pruned_by_its_own_time_and_its_claim_stays,
    a_reply_is_pruned_with_its_claim,
    forget_removes_the_reply,
    status_counts_replies,
    a_program_with_replay_does_not_start_without_the_table,
);
database_tests!(postgres: pruning_spares_a_reply_that_is_replaced_meanwhile);

async fn a_reply_is_pruned_by_its_own_time_and_its_claim_stays<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    applied(pay(&store, &payment("old")).await);
    age(db, 120).await;
    let young = applied(pay(&store, &payment("young")).await);
    age(db, 3500).await;

    let expected = [(NAME.to_owned(), 1)].into();
    assert_eq!(store.prune().dry_run().await.unwrap().replies, expected);
    assert_eq!(stored_replies(db).await, 2);
    let report = store.prune().await.unwrap();
    assert_eq!((report.replies, report.claims.len()), (expected, 0));

    assert_eq!(
        pay(&store, &payment("old")).await.unwrap(),
        Reply::Forgotten
    );
    assert_eq!(
        pay(&store, &payment("young")).await.unwrap(),
        Reply::Replayed(young)
    );
    assert_eq!(db.effects().await.len(), 2);
}

async fn a_reply_is_pruned_with_its_claim<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    applied(pay(&store, &payment("pruned by an older release")).await);
    db.run("DELETE FROM idem_claims").await;
    applied(pay(&store, &payment("past a lowered retention")).await);
    age(db, 120).await;
    let young = applied(pay(&store, &payment("young")).await);
    let mut handler = store.handler(NAME).await.unwrap();
    let minute = Duration::from_mins(1);
    handler.set_retention(Some(minute)).await.unwrap();

    assert_eq!(store.prune().await.unwrap().replies[NAME], 2);
    assert_eq!(stored_replies(db).await, 1);
    assert_eq!(
        pay(&store, &payment("young")).await.unwrap(),
        Reply::Replayed(young)
    );
}

async fn pruning_spares_a_reply_that_is_replaced_meanwhile<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, message) = (db.store().await, payment("a"));
    applied(pay(&store, &message).await);
    db.run("DELETE FROM idem_claims").await;

    let pruner = db.store().await;
    let outer = within(&store, "outer", async |tx| {
        let second = applied(pay(&mut *tx, &message).await);
        let pruning = tokio::spawn(async move { pruner.prune().await });
        let waiting = "SELECT count(*) FROM pg_stat_activity \
                       WHERE datname = current_database() AND wait_event = 'transactionid'";
        until("the prune to reach the row", async || {
            db.int(waiting).await > 0
        })
        .await;
        Ok((second, pruning))
    });
    let (second, pruning) = outer.await.unwrap().applied().unwrap();
    pruning.await.unwrap().unwrap();
    assert_eq!(
        pay(&store, &message).await.unwrap(),
        Reply::Replayed(second)
    );
}

async fn forget_removes_the_reply<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let first = applied(pay(&store, &payment("a")).await);
    applied(pay(&store, &payment("b")).await);
    let handler = store.handler(NAME).await.unwrap();
    let stored = handler.reply(&["a"]).await.unwrap().unwrap();
    assert_eq!(
        serde_json::from_slice::<Receipt>(&stored.json).unwrap(),
        first
    );
    assert!(stored.expires_in.unwrap() > Duration::from_mins(50));
    assert!(!format!("{stored:?}").contains(&first.run));

    assert!(handler.forget(&["a"]).await.unwrap());
    assert_eq!(stored_replies(db).await, 1);
    assert_ne!(applied(pay(&store, &payment("a")).await), first);
}

async fn status_counts_replies<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let first = applied(pay(&store, &payment("a")).await);
    age(db, 4000).await;
    applied(pay(&store, &payment("b")).await);
    let bytes = 2 * serde_json::to_vec(&first).unwrap().len() as u64;

    for counting in [Counting::Exact, Counting::Quick] {
        let status = store.status(counting).await.unwrap();
        let found = status.handlers.iter().find(|it| it.name == NAME).unwrap();
        assert_eq!(
            (found.replies, found.reply_bytes, found.overdue_replies),
            (2, bytes, 1)
        );
    }
}

async fn a_program_with_replay_does_not_start_without_the_table<DB: TestBackend>(db: &TestDb<DB>) {
    let pool = db.store().await.pool().clone();
    db.run("DROP TABLE idem_replies; DELETE FROM idem_additions WHERE name = 'replies'")
        .await;
    let refusal = Store::open_existing(pool.clone()).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Schema);
    assert!(refusal.to_string().contains("idem migrate"), "{refusal}");

    applied(pay(&db.store_on(pool).await, &payment("a")).await);
}
