//! What one item does must not change the fate of the items beside it.

use std::time::Duration;

use idem_runtime::{Outcome, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, record, record_sql, run};
use idem_support::wait::within;
use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;

database_tests!(
    a_raw_commit_loses_no_neighbour,
    a_raw_rollback_doubles_no_neighbour,
    a_hung_body_times_out_no_neighbour,
    a_lock_taken_by_the_closure_does_not_hang_a_rerun,
    a_closure_reads_what_earlier_items_wrote,
);
database_tests!(postgres: an_ignored_error_doubles_no_neighbour);
database_tests!(postgres: no_write_commits_after_a_failed_begin);
database_tests!(servers: a_read_after_a_lock_sees_what_its_last_holder_wrote);

#[derive(Clone, Copy)]
enum Then {
    Returns,
    Fails,
    Hangs,
    RunsOnTheConnection(&'static str),
    IgnoresAnError,
}

#[idempotent(key = "id", strategy = "dedup_table", assume_stable = "ids start at 0")]
async fn write<DB: TestBackend>(tx: &mut Tx<DB>, id: usize, then: Then) -> sqlx::Result<()> {
    if matches!(then, Then::Fails) {
        return Err(sqlx::Error::RowNotFound);
    }
    record(&mut *tx, &id.to_string()).await?;
    match then {
        Then::Returns | Then::Fails => {}
        Then::Hangs => std::future::pending().await,
        Then::RunsOnTheConnection(sql) => drop(DB::on_connection(tx, sql).await?),
        Then::IgnoresAnError => {
            let _ = run(&mut *tx, "SELECT * FROM no_such_table").await;
        }
    }
    Ok(())
}

async fn a_raw_commit_loses_no_neighbour<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let items = [
        Then::RunsOnTheConnection("COMMIT"),
        Then::Fails,
        Then::Returns,
    ];
    let results = store
        .batch(0..3, |slot, id| write(slot, id, items[id]))
        .await;
    let effects = db.effects().await;
    assert!(
        matches!(results[..], [Err(_), Err(_), Ok(Outcome::Applied(()))]),
        "{results:?} {effects:?}"
    );
    assert!(effects.contains(&"2".to_owned()));
}

async fn a_raw_rollback_doubles_no_neighbour<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let items = [
        Then::RunsOnTheConnection("ROLLBACK"),
        Then::Returns,
        Then::Returns,
    ];
    let results = store
        .batch(0..3, |slot, id| write(slot, id, items[id]))
        .await;
    assert_eq!(db.effects().await, ["1", "2"], "{results:?}");
}

/// Writes under a savepoint if it can, and goes on if it cannot.
#[idempotent(key = "id", strategy = "dedup_table", assume_stable = "ids start at 0")]
async fn best_effort<DB: TestBackend>(tx: &mut Tx<DB>, id: usize) -> sqlx::Result<()> {
    for line in 0..3 {
        let attempt = async {
            let mut savepoint = tx.begin().await?;
            DB::on_connection(&mut savepoint, &record_sql(&format!("{id}.{line}"))).await?;
            savepoint.commit().await
        };
        let _ = attempt.await;
    }
    record(&mut *tx, &id.to_string()).await
}

/// On PostgreSQL, sqlx answers a failed nested `begin()` by rolling back the outer transaction.
async fn an_ignored_error_doubles_no_neighbour<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let results = store.batch(0..2, |slot, id| async move {
        match id {
            0 => write(slot, id, Then::IgnoresAnError).await,
            _ => best_effort(slot, id).await,
        }
    });
    let results = results.await;
    assert_eq!(
        db.effects().await,
        ["1", "1.0", "1.1", "1.2"],
        "{results:?}"
    );
}

#[idempotent(key = "id", strategy = "dedup_table", assume_stable = "ids start at 0")]
async fn careless<DB: TestBackend>(tx: &mut Tx<DB>, id: usize) -> sqlx::Result<()> {
    let _ = run(&mut *tx, "SELECT * FROM no_such_table").await;
    let _ = tx.begin().await;
    let _ = record(&mut *tx, "first").await;
    record(&mut *tx, "second").await
}

async fn no_write_commits_after_a_failed_begin<DB: TestBackend>(db: &TestDb<DB>) {
    let result = careless(&db.store().await, 0).await;
    assert!(result.is_err());
    assert_eq!(db.effects().await, [""; 0], "{result:?}");
}

async fn a_hung_body_times_out_no_neighbour<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let items = [Then::Returns, Then::Hangs, Then::Returns, Then::Returns];
    // As on a busy machine, where the closures start a little apart.
    let limit =
        |id: usize| Duration::from_secs(3) + Duration::from_millis(2) * id.try_into().unwrap();
    let limited = |slot, id: usize| timeout(limit(id), write(slot, id, items[id]));
    let results = store.batch(0..4, limited).await;
    assert_eq!(db.effects().await, ["0", "2", "3"], "{results:?}");
}

async fn a_lock_taken_by_the_closure_does_not_hang_a_rerun<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let accounts = &[Mutex::new(()), Mutex::new(())];
    let items = [Then::Returns, Then::Fails, Then::Returns];
    let batch = store.batch(0..3, |slot, id: usize| async move {
        let _account = accounts[id % 2].lock().await;
        write(slot, id, items[id]).await
    });
    within("the batch", batch).await;
    assert_eq!(db.effects().await, ["0", "2"]);
}

async fn a_closure_reads_what_earlier_items_wrote<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let seen = store.batch(0..3, |slot, id| async move {
        let seen = if id == 2 {
            // SQLite can answer within one poll, and then nothing shows that the closure waited.
            tokio::task::yield_now().await;
            db.effects().await
        } else {
            Vec::new()
        };
        write(slot, id, Then::Returns).await.unwrap();
        seen
    });
    assert_eq!(seen.await[2], ["0", "1"]);
}

/// Spends the one credit, unless it is spent. The account's lock makes that safe among single calls.
#[idempotent(key = "id", strategy = "dedup_table")]
async fn spend<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: usize,
    pause: Option<&[Notify; 2]>,
) -> sqlx::Result<()> {
    if let Some([reached, resumed]) = pause {
        reached.notify_one();
        resumed.notified().await;
    }
    run(&mut *tx, "SELECT id FROM accounts WHERE id = 1 FOR UPDATE").await?;
    if run(&mut *tx, "SELECT label FROM effects").await?.is_empty() {
        record(&mut *tx, &id.to_string()).await?;
    }
    Ok(())
}

async fn a_read_after_a_lock_sees_what_its_last_holder_wrote<DB: TestBackend>(db: &TestDb<DB>) {
    db.run("CREATE TABLE accounts (id INT PRIMARY KEY); INSERT INTO accounts VALUES (1)")
        .await;
    let store = db.store().await;
    // A single call first, then a group.
    for ids in [10..11, 20..22] {
        db.run("DELETE FROM effects").await;
        let (first, pause) = (ids.start, [Notify::new(), Notify::new()]);
        let batch = store.batch(ids, |slot, id| {
            spend(slot, id, (id == first).then_some(&pause))
        });
        let rival = async {
            pause[0].notified().await;
            spend(&store, first + 5, None).await.unwrap();
            pause[1].notify_one();
            // In case the body runs again.
            loop {
                pause[0].notified().await;
                pause[1].notify_one();
            }
        };
        tokio::select! { _ = batch => {}, () = rival => {} }
        assert_eq!(db.effects().await, [(first + 5).to_string()]);
    }
}
