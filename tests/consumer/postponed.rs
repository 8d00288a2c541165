//! Messages that wait in the store for their retry, and dead letters that expire.

use std::time::Duration;

use idem_consumer::memory::{MemoryReceipt, MemorySource};
use idem_consumer::{Delivery, Source, SourceError};
use idem_runtime::Store;
use idem_runtime::dead_letters::{Change, Letter};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use idem_support::wait::until;

use crate::fixture::{
    NAME, Script, consumer, dead_letters, drain, event, events, ids, parked, queue,
};

database_tests!(
    they_are_retried_and_then_parked,
    they_outlast_their_consumer,
    dead_letters_expire_only_when_asked,
    one_that_format_1_let_rest_is_a_dead_letter,
);
database_tests!(postgres: looking_for_due_messages_reads_no_resting_letter);

/// A broker that limits unacked messages.
struct Limited(MemorySource);

impl Source for Limited {
    type Receipt = MemoryReceipt;

    fn unacked_limit(&self) -> Option<usize> {
        Some(2)
    }

    async fn receive(&self, limit: usize) -> Result<Vec<Delivery<MemoryReceipt>>, SourceError> {
        self.0.receive(limit).await
    }

    async fn ack(&self, receipts: Vec<MemoryReceipt>) -> Result<(), SourceError> {
        self.0.ack(receipts).await
    }

    async fn close(self, unfinished: Vec<MemoryReceipt>) -> Result<(), SourceError> {
        self.0.close(unfinished).await
    }
}

async fn postponed<DB: TestBackend>(store: &Store<DB>) -> u64 {
    let counts = store.dead_letters().postponed().await.unwrap();
    counts.iter().map(|count| count.messages).sum()
}

async fn they_are_retried_and_then_parked<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, queue) = (db.store().await, queue(events(&ids(40))));
    let script = Script::new(|id, run| async move {
        anyhow::ensure!(
            !(id.ends_with('3') && run < 3 || id.ends_with('7')),
            "run {run}"
        );
        Ok(())
    });
    let running = script.start(consumer(&store, Limited(queue.source())).max_attempts(3));
    until("the dead letters", async || parked(&store).await.len() == 4).await;
    until("an empty store", async || postponed(&store).await == 0).await;
    drain(&queue, running).await;
    assert_eq!(db.effects().await.len(), 36);
    assert_eq!(parked(&store).await, vec![("run 3".to_owned(), 3); 4]);
    assert!(
        dead_letters(&store)
            .await
            .iter()
            .all(|dead| !dead.summary.marked)
    );
}

async fn they_outlast_their_consumer<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, ids, hour) = (db.store().await, ids(40), Duration::from_hours(1));
    let queue = queue(events(&ids));
    let failing = Script::failing_if(|id| id.ends_with('7'));
    drain(
        &queue,
        failing.start(consumer(&store, Limited(queue.source())).backoff(hour, hour)),
    )
    .await;
    assert_eq!((postponed(&store).await, parked(&store).await), (4, vec![]));

    db.run("UPDATE idem_dead_letters SET retry_at = retry_at - 3600000")
        .await;
    let running = Script::succeeding().start(consumer(&store, queue.source()));
    until("an empty store", async || postponed(&store).await == 0).await;
    running.stop().await;
    assert_eq!(db.effects().await, ids);
    assert_eq!(db.int("SELECT count(*) FROM idem_dead_letters").await, 0);
    assert_eq!(db.int("SELECT count(*) FROM idem_crash_marks").await, 0);
}

async fn dead_letters_expire_only_when_asked<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, queue) = (db.store().await, queue([]));
    let park = async |store: &Store<DB>, consumer, error| {
        store
            .dead_letters()
            .park(consumer, Letter::default(), error, 1)
            .await
            .unwrap();
    };
    park(&store, NAME, "expired").await;
    park(&store, "other", "another consumer's").await;
    park(&store.scoped("acme"), NAME, "another scope's").await;
    db.run("UPDATE idem_dead_letters SET parked_at = parked_at - 7200000")
        .await;
    park(&store, NAME, "young").await;

    queue.publish(event("e"));
    drain(
        &queue,
        Script::succeeding().start(consumer(&store, queue.source())),
    )
    .await;
    assert_eq!(parked(&store).await.len(), 4);

    let consumer = consumer(&store, queue.source()).dead_letter_retention(Duration::from_hours(1));
    let running = Script::succeeding().start(consumer);
    until("the expiry", async || parked(&store).await.len() < 4).await;
    running.stop().await;
    let left: Vec<_> = parked(&store)
        .await
        .into_iter()
        .map(|(error, _)| error)
        .collect();
    assert_eq!(left, ["another consumer's", "another scope's", "young"]);
}

/// A session reports its statistics when it ends.
async fn looking_for_due_messages_reads_no_resting_letter<DB: TestBackend>(db: &TestDb<DB>) {
    const STATISTICS: &str = "FROM pg_stat_user_tables WHERE relid = 'idem_dead_letters'::regclass";
    let store = db.store().await;
    db.run(
        "INSERT INTO idem_dead_letters SELECT gen_random_uuid(), 'tests', '', '', NULL, '', '', '', 1, 1, NULL \
         FROM generate_series(1, 20000); ANALYZE idem_dead_letters",
    )
    .await;
    let retries = store.dead_letters().retries(NAME).unwrap();
    for _ in 0..10 {
        assert!(retries.take(64, Duration::ZERO).await.unwrap().is_empty());
    }
    store.pool().close().await;
    let scans = format!("SELECT seq_scan + idx_scan {STATISTICS}");
    until("the statistics", async || db.int(&scans).await >= 10).await;
    assert!(
        db.int(&format!("SELECT seq_tup_read + idx_tup_fetch {STATISTICS}"))
            .await
            < 100
    );
}

async fn one_that_format_1_let_rest_is_a_dead_letter<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, id) = (db.store().await, uuid::Uuid::new_v4());
    let (table, letter, error) = (store.dead_letters(), Letter::default(), "failed".to_owned());
    let postpone = Change::Postpone {
        id,
        letter,
        error,
        attempts: 3,
        wait: Duration::ZERO,
    };
    table
        .retries(NAME)
        .unwrap()
        .change(vec![postpone])
        .await
        .unwrap();
    assert!(!table.remove(id).await.unwrap());

    // What a consumer of format 1 does when the message fails again.
    db.run("UPDATE idem_dead_letters SET attempts = attempts + 1, retry_at = NULL")
        .await;
    assert_eq!(
        (postponed(&store).await, parked(&store).await.len()),
        (0, 1)
    );
    assert!(table.mark(id).await.unwrap());
    assert_eq!(
        table
            .take_marked(NAME, 1, Duration::ZERO)
            .await
            .unwrap()
            .len(),
        1
    );
}
