//! The store's dead-letter table, as consumers and operators use it.

use std::time::{Duration, SystemTime};

use idem_runtime::Store;
use idem_runtime::dead_letters::{Header, Letter};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use uuid::Uuid;

database_tests!(
    a_letter_comes_back_whole,
    pages_and_counts_cover_each_consumer,
    a_marked_letter_goes_to_one_taker_at_a_time,
    a_scope_takes_only_its_own_letters,
    a_scope_reaches_only_its_own_letters,
    a_crash_mark_shows_only_to_another_holder_in_its_scope,
);

const LEASE: Duration = Duration::from_hours(1);

async fn park<DB: TestBackend>(store: &Store<DB>, consumer: &str) -> Uuid {
    store
        .dead_letters()
        .park(consumer, Letter::default(), "failed", 1)
        .await
        .unwrap()
}

async fn take<DB: TestBackend>(store: &Store<DB>, consumer: &str, lease: Duration) -> Vec<Uuid> {
    let taken = store
        .dead_letters()
        .take_marked(consumer, 100, lease)
        .await
        .unwrap();
    taken.iter().map(|dead| dead.summary.id).collect()
}

async fn a_letter_comes_back_whole<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let table = store.dead_letters();
    let awkward = Letter {
        origin: "'); DROP TABLE effects; -- ?".into(),
        topic: "zahlungen.€.🦀".into(),
        key: Some(vec![0, 255]),
        headers: vec![Header::new("a\0", [0, 255]), Header::new("a\0", "")],
        body: Some((0..=255).cycle().take(2 << 20).collect()),
    };
    let empty = Letter {
        key: Some(Vec::new()),
        body: Some(Vec::new()),
        ..Letter::default()
    };
    for letter in [awkward, empty, Letter::default()] {
        let id = table
            .park("c", letter.clone(), &"€".repeat(100_000), 3)
            .await
            .unwrap();
        let dead = table.get(id).await.unwrap().unwrap();
        assert_eq!(dead.letter, letter);
        assert_eq!((dead.summary.attempts, dead.summary.marked), (3, false));
        assert_eq!(dead.summary.error, "€".repeat(65_536 / 3));
        assert!(dead.summary.parked_at > SystemTime::now() - Duration::from_hours(1));

        assert!(table.remove(id).await.unwrap());
        assert!(!table.remove(id).await.unwrap());
        assert!(!table.mark(id).await.unwrap());
        assert_eq!(table.get(id).await.unwrap(), None);
    }
}

async fn pages_and_counts_cover_each_consumer<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let table = store.dead_letters();
    let mut ids = Vec::new();
    for consumer in ["a", "A", "a", "a", "A"] {
        ids.push(park(&store, consumer).await);
    }
    let page = async |consumer, after| -> Vec<_> {
        table
            .list(consumer, after, 2)
            .await
            .unwrap()
            .iter()
            .map(|summary| summary.id)
            .collect()
    };
    assert_eq!(page(None, None).await, ids[..2]);
    assert_eq!(page(None, Some(ids[3])).await, ids[4..]);
    assert_eq!(page(Some("a"), Some(ids[0])).await, ids[2..4]);

    assert_eq!(table.mark_all("A").await.unwrap(), 2);
    let counts = table.counts().await.unwrap();
    let counts: Vec<_> = counts
        .iter()
        .map(|count| (&*count.consumer, count.parked, count.marked))
        .collect();
    assert_eq!(counts, [("A", 2, 2), ("a", 3, 0)]);
}

async fn a_marked_letter_goes_to_one_taker_at_a_time<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let table = store.dead_letters();
    let id = park(&store, "c").await;
    assert!(take(&store, "c", LEASE).await.is_empty());

    assert!(table.mark(id).await.unwrap() && table.mark(id).await.unwrap());
    assert!(take(&store, "other", LEASE).await.is_empty());
    // A taker that dies leaves it to the next once its lease is over.
    assert_eq!(take(&store, "c", Duration::ZERO).await, [id]);
    let takers = futures_util::future::join_all((0..4).map(|_| take(&store, "c", LEASE)));
    assert_eq!(takers.await.concat(), [id]);

    // A mark made during the run outlives the run's failure.
    table.mark(id).await.unwrap();
    table.record_failure(id, "again").await.unwrap();
    assert_eq!(take(&store, "c", Duration::ZERO).await, [id]);
    table.record_failure(id, "and again").await.unwrap();
    assert!(take(&store, "c", LEASE).await.is_empty());
    let summary = table.get(id).await.unwrap().unwrap().summary;
    assert_eq!((&*summary.error, summary.attempts), ("and again", 3));
}

async fn a_scope_takes_only_its_own_letters<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let id = park(&store.scoped("tenant-a"), "c").await;
    store.dead_letters().mark(id).await.unwrap();
    assert!(take(&store, "c", LEASE).await.is_empty());
    assert!(take(&store.scoped("tenant-b"), "c", LEASE).await.is_empty());
    assert_eq!(take(&store.scoped("tenant-a"), "c", LEASE).await, [id]);
}

async fn a_scope_reaches_only_its_own_letters<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let (own, other) = (store.scoped("a_"), store.scoped("ab"));
    let foreign = [park(&other, "c").await, park(&store, "c").await];
    let id = park(&own, "c").await;

    let table = own.dead_letters();
    let listed = table.list(None, None, 10).await.unwrap();
    assert_eq!(listed.iter().map(|dead| dead.id).collect::<Vec<_>>(), [id]);
    assert_eq!(table.list(Some("c"), None, 10).await.unwrap(), listed);
    assert_eq!(table.counts().await.unwrap().len(), 1);
    assert_eq!(table.mark_all("c").await.unwrap(), 1);
    for id in foreign {
        assert_eq!(table.get(id).await.unwrap(), None);
        assert!(!table.mark(id).await.unwrap());
        table.record_failure(id, "another's").await.unwrap();
        assert!(!table.remove(id).await.unwrap());
    }

    // A store with no scope is the operator's, and sees them all.
    let all = store.dead_letters().list(None, None, 10).await.unwrap();
    let states: Vec<_> = all.iter().map(|dead| (dead.marked, &*dead.error)).collect();
    assert_eq!(
        states,
        [(false, "failed"), (false, "failed"), (true, "failed")]
    );
}

async fn a_crash_mark_shows_only_to_another_holder_in_its_scope<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, digest) = (db.store().await, i64::MIN);
    let (marks, tenant) = (store.crash_marks(), store.scoped("acme"));
    for _ in 0..2 {
        assert_eq!(marks.place(1, &[digest, digest]).await.unwrap(), []);
    }
    assert_eq!(tenant.crash_marks().place(2, &[digest]).await.unwrap(), []);
    marks.count_lone_run(digest).await.unwrap();
    marks.expire().await.unwrap();
    assert_eq!(marks.place(2, &[7, digest]).await.unwrap(), [(digest, 1)]);
    marks.clear(&[digest]).await.unwrap();
    assert_eq!(marks.place(3, &[digest]).await.unwrap(), []);
}
