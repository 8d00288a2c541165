//! A closure with state of its own gets from a batch what it would from single calls.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use idem_runtime::{Outcome, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, record};
use idem_support::wait::within;
use tokio::sync::RwLock;

database_tests!(
    a_closure_that_skips_what_it_has_seen_loses_nothing,
    a_copy_that_the_closure_skipped_applies_if_the_first_fails,
    a_read_lock_and_then_the_write_lock_do_not_hang,
    arguments_of_any_kind_survive_a_failed_group,
);
database_tests!(sqlite: a_lock_that_a_later_closure_holds_does_not_hang_a_body);

#[idempotent(key = "id", strategy = "dedup_table")]
async fn write<DB: TestBackend>(tx: &mut Tx<DB>, id: u32, fails: bool) -> sqlx::Result<()> {
    record(&mut *tx, &format!("{id:04}")).await?;
    if fails {
        Err(sqlx::Error::RowNotFound)
    } else {
        Ok(())
    }
}

async fn a_closure_that_skips_what_it_has_seen_loses_nothing<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, seen, made) = (
        db.store().await,
        &Mutex::new(HashSet::new()),
        &AtomicU32::new(0),
    );
    let fails = |id| id % 150 == 0;
    let results = store.batch(1..=400, |slot, id| async move {
        made.fetch_add(1, SeqCst);
        if !seen.lock().unwrap().insert(id) {
            return Ok(Outcome::Duplicate);
        }
        // Now and then a call that cannot join, which ends the group before it.
        let handled = if id % 70 == 0 {
            write(&slot, id, false).await
        } else {
            write(slot, id, fails(id)).await
        };
        handled.inspect_err(|_| assert!(seen.lock().unwrap().remove(&id)))
    });
    let acked = (1..)
        .zip(results.await)
        .filter(|(_, result)| result.is_ok());
    let acked: Vec<_> = acked.map(|(id, _)| format!("{id:04}")).collect();
    assert_eq!(acked, db.effects().await);
    assert_eq!((acked.len(), made.load(SeqCst)), (398, 400));
}

async fn a_read_lock_and_then_the_write_lock_do_not_hang<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, handled) = (db.store().await, &RwLock::new(0));
    let batch = store.batch(1..=100, |slot, id| async move {
        let reading = handled.read().await;
        let result = write(slot, id, id == 50).await;
        drop(reading);
        *handled.write().await += 1;
        result
    });
    let failed = within("the batch", batch)
        .await
        .into_iter()
        .filter(Result::is_err);
    assert_eq!(
        (
            failed.count(),
            *handled.read().await,
            db.effects().await.len()
        ),
        (1, 100, 99)
    );
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn lock_next<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: usize,
    locks: &[RwLock<()>],
) -> sqlx::Result<()> {
    let _next = locks[id + 1].write().await;
    record(&mut *tx, &id.to_string()).await
}

async fn a_lock_that_a_later_closure_holds_does_not_hang_a_body<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, locks) = (db.store().await, &[(); 5].map(RwLock::new));
    let batch = store.batch(1..=3, |slot, id: usize| async move {
        let _own = locks[id].write().await;
        lock_next(slot, id, locks).await.is_ok()
    });
    assert_eq!(within("the batch", batch).await, [true; 3]);
    assert_eq!(db.effects().await, ["1", "2", "3"]);
}

struct Unique(u32);

#[idempotent(key = "id", strategy = "dedup_table")]
async fn cloned<DB: TestBackend>(tx: &mut Tx<DB>, id: u32, mut label: String) -> sqlx::Result<()> {
    label.push('!');
    record(&mut *tx, &label).await
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn moved<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: u32,
    label: Unique,
    runs: &mut u32,
) -> sqlx::Result<()> {
    *runs += 1;
    record(&mut *tx, &label.0.to_string()).await
}

async fn arguments_of_any_kind_survive_a_failed_group<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let runs = store.batch(1..=6, |slot, id| async move {
        let mut runs = 0;
        match id {
            1 | 2 => drop(cloned(slot, id, id.to_string()).await.unwrap()),
            3 | 6 => drop(write(slot, id, true).await.unwrap_err()),
            _ => drop(moved(slot, id, Unique(id), &mut runs).await.unwrap()),
        }
        runs
    });
    assert_eq!(runs.await, [0, 0, 0, 1, 1, 0]);
    assert_eq!(db.effects().await, ["1!", "2!", "4", "5"]);
}

async fn a_copy_that_the_closure_skipped_applies_if_the_first_fails<DB: TestBackend>(
    db: &TestDb<DB>,
) {
    let (store, seen) = (db.store().await, &Mutex::new(HashSet::new()));
    let items = [(1, true), (1, false), (2, false), (1, false), (2, false)];
    let results = store.batch(items, |slot, (id, fails)| async move {
        if !seen.lock().unwrap().insert(id) {
            return Some(Outcome::Duplicate);
        }
        let handled = write(slot, id, fails).await.ok();
        tokio::task::yield_now().await;
        seen.lock()
            .unwrap()
            .retain(|&other| other != id || handled.is_some());
        handled
    });
    let (applied, duplicate) = (Some(Outcome::Applied(())), Some(Outcome::Duplicate));
    assert_eq!(
        results.await,
        [None, applied, applied, duplicate, duplicate]
    );
    assert_eq!(db.effects().await, ["0001", "0002"]);
}
