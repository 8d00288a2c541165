//! Batches among other batches, cancellation, and calls that cannot share a transaction.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use idem_runtime::{Ambient, Outcome, Tx, idempotent};
use idem_support::database::{TestDb, pool_options};
use idem_support::database_tests;
use idem_support::proxy::{Cut, Point, Proxy};
use idem_support::sql::{TestBackend, record, run};

use crate::script::{Conduct, Message, dedup};

database_tests!(
    overlapping_batches_apply_each_message_once,
    a_cancelled_batch_loses_and_doubles_nothing,
    a_copy_applies_when_the_first_fails,
    a_closure_never_sees_a_failure_of_its_group,
    a_hidden_outbound_call_is_made_alone_and_once,
    closures_may_use_the_pool_or_spawn,
);
database_tests!(servers: groups_that_lock_rows_in_any_order_all_apply, a_lost_reply_to_the_commit_is_an_error);

fn labels(ids: impl Iterator<Item = u32>) -> Vec<String> {
    let mut labels: Vec<_> = ids.map(|id| format!("Dedup {id}")).collect();
    labels.sort();
    labels
}

async fn overlapping_batches_apply_each_message_once<DB: TestBackend>(db: &TestDb<DB>) {
    let mut batches = Vec::new();
    for seed in 0..4 {
        let store = db.store().await;
        let mut messages: Vec<_> = (0..200).map(Message::plain).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut messages);
        batches.push(async move {
            store
                .batch(&messages, |slot, message| dedup(slot, message))
                .await
        });
    }
    let mut applied = 0;
    for batch in batches.into_iter().map(tokio::spawn).collect::<Vec<_>>() {
        applied += batch
            .await
            .unwrap()
            .into_iter()
            .filter_map(|result| result.unwrap().applied())
            .count();
    }
    assert_eq!(applied, 200);
    assert_eq!(db.effects().await, labels(0..200));
}

async fn a_cancelled_batch_loses_and_doubles_nothing<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store_on(db.pool(1).await).await;
    for polls in 0.. {
        let messages: Vec<_> = (polls * 3..polls * 3 + 3).map(Message::plain).collect();
        let finished = {
            let mut batch = pin!(store.batch(&messages, dedup));
            let mut left = 0..polls;
            poll_fn(|cx| {
                left.next().map_or(Poll::Ready(false), |_| {
                    batch.as_mut().poll(cx).map(|_| true)
                })
            })
            .await
        };
        for result in store.batch(&messages, dedup).await {
            result.unwrap();
        }
        assert_eq!(
            db.effects().await,
            labels(0..polls * 3 + 3),
            "dropped after {polls} polls"
        );
        if finished {
            break;
        }
    }
}

async fn a_copy_applies_when_the_first_fails<DB: TestBackend>(db: &TestDb<DB>) {
    let messages = [
        Message {
            conduct: Conduct::Fails,
            ..Message::plain(1)
        },
        Message::plain(1),
        Message::plain(1),
    ];
    let results = db.store().await.batch(&messages, dedup).await;
    assert!(
        matches!(
            results[..],
            [Err(_), Ok(Outcome::Applied(_)), Ok(Outcome::Duplicate)]
        ),
        "{results:?}"
    );
    assert_eq!(db.effects().await, ["Dedup 1"]);
}

async fn a_closure_never_sees_a_failure_of_its_group<DB: TestBackend>(db: &TestDb<DB>) {
    let messages = [
        Message::plain(0),
        Message {
            conduct: Conduct::Fails,
            ..Message::plain(1)
        },
        Message::plain(2),
    ];
    let seen = &Mutex::new(Vec::new());
    let watch = |slot, message| async move {
        let handled = dedup::<DB>(slot, message).await.is_ok();
        seen.lock().unwrap().push(handled);
    };
    db.store().await.batch(&messages, watch).await;
    assert_eq!(*seen.lock().unwrap(), [true, false, true]);
    assert_eq!(
        messages[2].runs.load(SeqCst),
        1,
        "a body after the failure had no reason to run twice"
    );
}

async fn call_provider(calls: &Mutex<Vec<String>>) -> sqlx::Result<()> {
    let key = Ambient::current().unwrap().outbound_key("notify").await?;
    calls.lock().unwrap().push(key.to_string());
    Ok(())
}

#[idempotent(key = "id", strategy = "dedup_table", assume_stable = "ids start at 0")]
async fn notify<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: u32,
    calls: &Mutex<Vec<String>>,
) -> sqlx::Result<()> {
    // Even a body that ignores the refusal must not commit without its call.
    let _ = call_provider(calls).await;
    record(&mut *tx, &format!("Dedup {id}")).await
}

async fn a_hidden_outbound_call_is_made_alone_and_once<DB: TestBackend>(db: &TestDb<DB>) {
    let calls = Mutex::new(Vec::new());
    let results = db
        .store()
        .await
        .batch(0..5, |slot, id| notify(slot, id, &calls))
        .await;
    assert!(
        results
            .iter()
            .all(|result| matches!(result, Ok(Outcome::Applied(())))),
        "{results:?}"
    );
    assert_eq!(calls.lock().unwrap().len(), 5);
    assert_eq!(db.effects().await, labels(0..5));
}

async fn closures_may_use_the_pool_or_spawn<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store_on(db.pool(1).await).await;
    let pool = store.pool();
    let results = store.batch(0..12, |slot, id| async move {
        if id % 4 == 2 {
            DB::on_connection(&mut *pool.acquire().await?, "SELECT 1").await?;
        }
        let call = async move { dedup(slot, &Message::plain(id)).await };
        if id % 4 == 3 {
            tokio::spawn(call).await.unwrap()
        } else {
            call.await
        }
    });
    let effects_before: Vec<_> = results
        .await
        .into_iter()
        .map(|result| result.unwrap().applied().unwrap())
        .collect();
    assert_eq!(
        effects_before,
        (0..12).map(|id| id.to_string()).collect::<Vec<_>>()
    );
}

#[idempotent(key = "id", strategy = "dedup_table", assume_stable = "ids start at 0")]
async fn increment<DB: TestBackend>(tx: &mut Tx<DB>, id: u64) -> sqlx::Result<()> {
    let row = fastrand::Rng::with_seed(id).u8(..3);
    run(
        &mut *tx,
        &format!("UPDATE hot SET total = total + 1 WHERE id = {row}"),
    )
    .await
    .map(drop)
}

async fn groups_that_lock_rows_in_any_order_all_apply<DB: TestBackend>(db: &TestDb<DB>) {
    db.run("CREATE TABLE hot (id INT PRIMARY KEY, total INT); INSERT INTO hot VALUES (0, 0), (1, 0), (2, 0)").await;
    let store = db.store().await;
    let batches = (0..4).map(|batch| store.batch(batch * 100..batch * 100 + 100, increment));
    for result in futures_util::future::join_all(batches)
        .await
        .into_iter()
        .flatten()
    {
        assert_eq!(result.unwrap(), Outcome::Applied(()));
    }
    assert_eq!(db.int("SELECT sum(total) FROM hot").await, 400);
}

async fn a_lost_reply_to_the_commit_is_an_error<DB: TestBackend>(db: &TestDb<DB>) {
    let proxy = Proxy::start(db.url());
    let store = db
        .store_on(pool_options(1).connect(proxy.url()).await.unwrap())
        .await;
    let messages = [0, 1].map(Message::plain);
    proxy.cut(Cut::Reply(Point::Word("COMMIT")));
    let results = store.batch(&messages, dedup).await;
    assert!(results[0].is_err(), "{results:?}");
    for result in store.batch(&messages, dedup).await {
        assert_eq!(result.unwrap(), Outcome::Duplicate);
    }
    assert_eq!(db.effects().await, labels(0..2));
}
