//! Calls that run alone, nested, or in a consumer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use futures_util::future::join_all;
use idem_consumer::memory::MemoryQueue;
use idem_consumer::{Consumer, Message};
use idem_runtime::{ErrorKind, Reply, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, record, run};
use idem_support::wait;

use crate::harness::{Payment, applied, kind, pay, payment, stored_replies, within};

database_tests!(
    a_repeat_gets_the_first_value,
    concurrent_copies_in_several_processes_get_one_value,
    a_failed_body_stores_nothing,
    a_reply_that_cannot_be_written_takes_the_effects_with_it,
    a_value_that_json_cannot_hold_rolls_back,
    a_reply_is_stored_up_to_its_limit,
    floats_come_back_to_the_bit,
    a_second_nested_copy_replays_the_first,
    a_nested_reply_goes_with_its_savepoint,
    a_consumer_acks_a_replay,
);
database_tests!(servers: a_nested_call_replays_what_committed_after_its_snapshot);

async fn a_repeat_gets_the_first_value<DB: TestBackend>(db: &TestDb<DB>) {
    let message = Payment {
        note: "'); DROP TABLE effects; -- ? $1 $schema idem_x \\ \0 🦀".to_owned(),
        ..payment("a")
    };
    let first = applied(pay(&db.store().await, &message).await);
    assert_eq!(first.note, message.note);

    let restarted = db.store().await;
    let again = pay(&restarted, &message).await.unwrap();
    assert_eq!(again, Reply::Replayed(first.clone()));
    assert_eq!(db.effects().await, [&*first.run]);

    let other_tenant = applied(pay(&restarted.scoped("other"), &message).await);
    assert_ne!(other_tenant, first);
}

async fn concurrent_copies_in_several_processes_get_one_value<DB: TestBackend>(db: &TestDb<DB>) {
    let stores = [db.store().await, db.store().await, db.store().await];
    for round in 0..10 {
        let message = payment(&format!("round {round}"));
        let copies = stores.iter().cycle().take(6);
        let replies = join_all(copies.map(|store| pay(store, &message))).await;
        let replies: Vec<_> = replies.into_iter().map(Result::unwrap).collect();
        let ran = replies.iter().filter(|it| matches!(it, Reply::Applied(_)));
        assert_eq!(ran.count(), 1, "{replies:?}");
        let committed = db.effects().await.pop();
        for reply in replies {
            assert_eq!(reply.value().map(|receipt| receipt.run), committed);
        }
    }
}

async fn a_failed_body_stores_nothing<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let failing = Payment {
        fails: true,
        ..payment("a")
    };
    assert!(pay(&store, &failing).await.is_err());
    assert_eq!(stored_replies(db).await, 0);
    applied(pay(&store, &payment("a")).await);
}

async fn a_reply_that_cannot_be_written_takes_the_effects_with_it<DB: TestBackend>(
    db: &TestDb<DB>,
) {
    let store = db.store().await;
    db.run("ALTER TABLE idem_replies RENAME TO away").await;
    assert!(pay(&store, &payment("a")).await.is_err());
    let outer = within(&store, "outer", async |tx| {
        assert!(pay(&mut *tx, &payment("a")).await.is_err());
        Ok(record(&mut *tx, "outer").await?)
    });
    outer.await.unwrap();
    assert_eq!(db.effects().await, ["outer"]);

    db.run("ALTER TABLE away RENAME TO idem_replies").await;
    applied(pay(&store, &payment("a")).await);
}

async fn a_value_that_json_cannot_hold_rolls_back<DB: TestBackend>(db: &TestDb<DB>) {
    #[idempotent(key = "id", strategy = "dedup_table", replay = "1h")]
    async fn grid<DB: TestBackend>(tx: &mut Tx<DB>, id: &str) -> Result<HashMap<(u8, u8), u8>> {
        record(&mut *tx, id).await?;
        Ok([((1, 2), 3)].into())
    }

    let store = db.store().await;
    assert_eq!(kind(grid(&store, "a").await), Some(ErrorKind::Misuse));
    for result in store.batch(["b", "c"], grid).await {
        assert_eq!(kind(result), Some(ErrorKind::Misuse));
    }
    assert!(db.effects().await.is_empty());
    assert_eq!(db.int("SELECT count(*) FROM idem_claims").await, 0);
}

async fn a_reply_is_stored_up_to_its_limit<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let empty = applied(pay(&store, &payment("a")).await);
    let room = 256 * 1024 - serde_json::to_vec(&empty).unwrap().len();
    let with_note = |id, bytes| Payment {
        note: "x".repeat(bytes),
        ..payment(id)
    };

    let largest = applied(pay(&store, &with_note("b", room)).await);
    assert!(pay(&store, &payment("b")).await.unwrap() == Reply::Replayed(largest));

    let too_large = applied(pay(&store, &with_note("c", room + 1)).await);
    assert_eq!(too_large.note.len(), room + 1);
    assert!(pay(&store, &payment("c")).await.unwrap() == Reply::Forgotten);
    assert_eq!(db.effects().await.len(), 3);
}

async fn floats_come_back_to_the_bit<DB: TestBackend>(db: &TestDb<DB>) {
    #[idempotent(key = "id", strategy = "dedup_table", replay = "1h")]
    async fn rates<DB: TestBackend>(_tx: &mut Tx<DB>, id: &str) -> Result<Vec<f64>> {
        let mut random = fastrand::Rng::with_seed(1);
        Ok((0..1000).map(|_| random.f64() * 1000.0).collect())
    }

    let store = db.store().await;
    let first = applied(rates(&store, "a").await);
    assert!(rates(&store, "a").await.unwrap() == Reply::Replayed(first));
}

async fn a_second_nested_copy_replays_the_first<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, message) = (db.store().await, payment("a"));
    let both = within(&store, "outer", async |tx| {
        Ok([pay(&mut *tx, &message).await, pay(&mut *tx, &message).await])
    });
    let [first, second] = both.await.unwrap().applied().unwrap();
    let first = applied(first);
    assert_eq!(second.unwrap(), Reply::Replayed(first.clone()));
    assert_eq!(pay(&store, &message).await.unwrap(), Reply::Replayed(first));
}

async fn a_nested_reply_goes_with_its_savepoint<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, message) = (db.store().await, payment("a"));
    let outer = within(&store, "outer", async |tx| {
        let middle = within::<DB, ()>(&mut *tx, "middle", async |tx| {
            applied(pay(&mut *tx, &payment("b")).await);
            bail!("after the nested call")
        });
        assert!(middle.await.is_err());

        run(&mut *tx, "SAVEPOINT own").await?;
        applied(pay(&mut *tx, &payment("c")).await);
        applied(pay(&mut *tx, &message).await);
        run(&mut *tx, "ROLLBACK TO SAVEPOINT own").await?;
        pay(&mut *tx, &message).await
    });
    let kept = applied(Ok(outer.await.unwrap().applied().unwrap()));
    assert_eq!(db.effects().await, [&*kept.run]);
    assert_eq!(stored_replies(db).await, 1);
    assert_eq!(pay(&store, &message).await.unwrap(), Reply::Replayed(kept));
}

async fn a_nested_call_replays_what_committed_after_its_snapshot<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, elsewhere, message) = (db.store().await, db.store().await, payment("a"));
    let outer = within(&store, "outer", async |tx| {
        run(&mut *tx, "SELECT count(*) FROM effects").await?;
        let first = applied(Box::pin(pay(&elsewhere, &message)).await);
        Ok((first, pay(&mut *tx, &message).await?))
    });
    let (first, nested) = outer.await.unwrap().applied().unwrap();
    assert_eq!(nested, Reply::Replayed(first));
}

async fn a_consumer_acks_a_replay<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, queue) = (db.store().await, MemoryQueue::new());
    for id in ["a", "b", "a", "a", "b"] {
        queue.publish(Message::new(format!(r#"{{"id": "{id}"}}"#)));
    }
    let seen = Arc::new(Mutex::new(Vec::new()));
    let runs = Arc::clone(&seen);
    let consumer = Consumer::new("payments", &store, queue.source())
        .until(queue.drained())
        .run(move |slot, message: Payment| {
            let runs = Arc::clone(&runs);
            async move {
                let reply = pay(slot, &message).await?;
                runs.lock()
                    .unwrap()
                    .push(reply.clone().value().unwrap().run);
                anyhow::Ok(reply)
            }
        });
    wait::within("the consumer", consumer).await.unwrap();

    let mut seen = seen.lock().unwrap().clone();
    assert_eq!(seen.len(), 5);
    seen.sort();
    seen.dedup();
    assert_eq!(seen, db.effects().await);
}
