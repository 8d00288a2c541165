//! A message that cannot be sent holds back its own key, and no other.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use idem_consumer::SinkError;
use idem_runtime::Store;
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use idem_support::wait::until;

use super::fixture::{ORDERS, Scripted, assert_in_order, held, labels, publish_labels, until_rows};

database_tests!(
    a_refused_message_is_set_aside_until_it_is_retried,
    a_dropped_message_lets_those_behind_it_go,
);
database_tests!(servers: a_key_that_keeps_failing_leaves_room_for_the_others);
database_tests!(mysql: many_messages_that_keep_failing_leave_room_for_the_others);

const REASON: &str = "too 'large' \0 idem_outbox ? é";

/// A sink that fails the labels that begin with `prefix`, until it is mended.
fn broken_for(prefix: &'static str, error: fn(&'static str) -> SinkError) -> (Scripted, impl Fn()) {
    let is_broken = Arc::new(AtomicBool::new(true));
    let broken = Arc::clone(&is_broken);
    let fault = move |label: &str| {
        (label.starts_with(prefix) && broken.load(SeqCst)).then(|| error(REASON))
    };
    (Scripted::failing(fault), move || {
        is_broken.store(false, SeqCst);
    })
}

async fn until_behind<DB: TestBackend>(store: &Store<DB>, behind: u64) {
    let has_them = async || {
        held(store)
            .await
            .first()
            .is_some_and(|it| it.behind == behind)
    };
    until(&format!("{behind} behind a held message"), has_them).await;
}

async fn a_refused_message_is_set_aside_until_it_is_retried<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, expected) = (db.store().await, labels(10_000, 2));
    let (sink, mend) = broken_for("k0:000002", SinkError::refused);
    publish_labels(&store, &expected[..9000]).await;
    let relay = sink.start(&store);
    until_behind(&store, 4498).await;
    // What a relay knows of held keys is in the database.
    relay.stop().await;
    let relay = sink.start(&store);
    publish_labels(&store, &expected[9000..]).await;
    until_behind(&store, 4998).await;
    until_rows(db, 4999).await;
    assert_eq!((sink.labels().len(), sink.tries("k0:000002")), (5001, 1));

    let outbox = store.outbox().unwrap();
    let status = outbox.destinations().await.unwrap().remove(0);
    let counts = (status.backlog, status.held, status.set_aside);
    assert_eq!((&*status.name, counts), (ORDERS, (0, 4999, 1)));
    assert!(status.relay.is_some() && status.oldest.is_none());
    let set_aside = held(&store).await;
    let (it, message) = outbox.get(set_aside[0].number).await.unwrap().unwrap();
    assert!(
        it.error.ends_with(REASON) && it.retry_at.is_none(),
        "{it:?}"
    );
    assert_eq!((message.id, &*message.body), (it.id, &b"k0:000002"[..]));
    assert_eq!(outbox.held(Some("other"), 0, 10).await.unwrap(), []);

    mend();
    assert_eq!(outbox.retry(&set_aside).await.unwrap(), 1);
    until_rows(db, 0).await;
    relay.stop().await;
    assert_in_order(&sink.labels(), &expected);
    assert_eq!(db.int("SELECT count(*) FROM idem_outbox_holds").await, 0);
}

async fn a_dropped_message_lets_those_behind_it_go<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let sink =
        Scripted::failing(|label| label.ends_with("bad").then(|| SinkError::refused(REASON)));
    publish_labels(&store, &["a:bad", "a:1", "bad", "keyless"]).await;
    let relay = sink.start(&store);
    until("two to be set aside", async || {
        held(&store).await.len() == 2
    })
    .await;
    relay.stop().await;

    let (outbox, set_aside) = (store.outbox().unwrap(), held(&store).await);
    assert_eq!(outbox.remove(&set_aside).await.unwrap(), 2);
    assert_eq!(outbox.remove(&set_aside).await.unwrap(), 0);
    assert_eq!(held(&store).await, []);
    publish_labels(&store, &["a:2"]).await;
    let relay = sink.start(&store);
    until_rows(db, 0).await;
    relay.stop().await;
    assert_eq!(sink.labels(), ["keyless", "a:1", "a:2"]);
}

/// Each has more failing messages than a relay holds in memory.
async fn a_key_that_keeps_failing_leaves_room_for_the_others<DB: TestBackend>(db: &TestDb<DB>) {
    let expected = [labels(5000, 1), vec!["other:1".to_owned()]].concat();
    fail_for_a_while(db, &expected, 1).await;
}

async fn many_messages_that_keep_failing_leave_room_for_the_others<DB: TestBackend>(
    db: &TestDb<DB>,
) {
    let label = |number| format!("{}{number}", if number % 2 == 0 { "k0" } else { "other" });
    fail_for_a_while(db, &(0..9000).map(label).collect::<Vec<_>>(), 4500).await;
}

async fn fail_for_a_while<DB: TestBackend>(db: &TestDb<DB>, expected: &[String], healthy: usize) {
    let (store, (sink, mend)) = (db.store().await, broken_for("k0", SinkError::unavailable));
    publish_labels(&store, expected).await;
    let relay = sink.start(&store);
    sink.until_confirmed(healthy).await;
    let is_postponed = async || {
        held(&store)
            .await
            .first()
            .is_some_and(|it| it.retry_at.is_some())
    };
    until("a postponement", is_postponed).await;
    // It comes back, fails again, and is still not in the way.
    sink.until_tries(&expected[0], sink.tries(&expected[0]) + 1)
        .await;
    publish_labels(&store, &["last"]).await;
    sink.until_confirmed(healthy + 1).await;
    mend();
    until_rows(db, 0).await;
    relay.stop().await;
    assert_in_order(&sink.labels(), &[expected, &["last".to_owned()]].concat());
}
