//! The runner's decisions, on a queue in memory.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use idem_consumer::memory::{MemoryReceipt, MemorySource};
use idem_consumer::{BoxError, Delivery, Error, Message, Source, SourceError, Verdict, json};
use idem_runtime::{Outcome, Store, Tx, idempotent};
use idem_support::database::{TestDb, pool_options};
use idem_support::database_tests;
use idem_support::proxy::Proxy;
use idem_support::sql::{TestBackend, record};
use idem_support::wait::{until, within};
use tokio::sync::{Barrier, Semaphore};

use crate::fixture::{
    Event, Script, apply, consumer, dead_letters, drain, event, ids, parked, queue,
};

database_tests!(
    errors_and_panics_are_retried_then_parked,
    bad_messages_are_parked_at_once_and_their_key_goes_on,
    a_marked_dead_letter_runs_again,
    a_bad_message_in_a_batch_spoils_no_other,
    a_message_chooses_its_scope,
);
database_tests!(sqlite:
    a_decoder_sees_the_whole_message_and_may_skip_it,
    a_classifier_can_park_or_halt,
    stale_messages_are_acked,
    a_hung_handler_is_rolled_back_at_its_deadline,
    slow_messages_in_a_batch_do_not_use_up_each_others_deadline,
    shutdown_lets_a_running_handler_finish,
    dropping_the_consumer_loses_nothing,
    nothing_is_acked_if_the_dead_letter_is_refused,
    a_closed_pool_is_an_error,
    prefetch_bounds_what_is_held,
    large_messages_after_small_ones_stay_near_the_bound,
    a_revoked_delivery_is_neither_run_nor_acked,
    random_failures_keep_each_key_in_order,
);
database_tests!(servers:
    messages_run_side_by_side,
    an_outage_uses_no_attempts_even_if_the_error_hides_it,
    a_copy_that_waits_behind_a_slow_one_is_no_dead_letter,
    a_hung_handler_in_a_batch_is_the_only_one_blamed,
);

async fn errors_and_panics_are_retried_then_parked<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let queue = queue(["fails", "panics", "recovers"].map(event));
    let script = Script::new(|id, run| async move {
        match (id.as_str(), run) {
            ("panics", _) | ("recovers", 1) => panic!("run {run}"),
            ("fails", _) | ("recovers", 2) => Err(anyhow::anyhow!("no\0funds").context("charging")),
            _ => Ok(()),
        }
    });
    drain(
        &queue,
        script.start(consumer(&store, queue.source()).max_attempts(3)),
    )
    .await;

    assert_eq!(db.effects().await, ["recovers"]);
    assert_eq!(
        ["fails", "panics", "recovers"].map(|id| script.runs(id)),
        [3, 3, 3]
    );
    let expected = [
        ("charging: no\u{fffd}funds", 3),
        ("the handler panicked: run 3", 3),
    ];
    assert_eq!(
        parked(&store).await,
        expected.map(|(error, attempts)| (error.to_owned(), attempts))
    );
}

async fn bad_messages_are_parked_at_once_and_their_key_goes_on<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let large = "x".repeat(200_000);
    let messages = [
        Message::new(&b"\xff\xfe\0"[..]),
        Message::tombstone(),
        event(" "),
        event(&large),
        Message::new("\u{feff} {\"extra\": 1, \"id\": \"ordinary\"}\r\n"),
    ];
    let queue = queue(messages.clone().map(|message| message.with_key("k")));
    let consumer = consumer(&store, queue.source()).max_message_size(1000);
    drain(&queue, Script::succeeding().start(consumer)).await;

    assert_eq!(db.effects().await, ["ordinary"]);
    let letters = dead_letters(&store).await;
    assert_eq!(letters.len(), 4);
    let reasons = [
        "cannot decode",
        "tombstones",
        "`id`",
        "`max_message_size` is 1000",
    ];
    for ((dead, message), reason) in letters.iter().zip(&messages).zip(reasons) {
        assert!(
            dead.summary.error.contains(reason),
            "{}",
            dead.summary.error
        );
        assert_eq!(dead.summary.attempts, 1);
        assert_eq!(dead.letter.body.as_deref(), message.body.as_deref());
    }
}

async fn a_marked_dead_letter_runs_again<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let queue = queue([event("e")]);
    let script = Script::new(|_, run| async move {
        anyhow::ensure!(run == 3, "run {run} fails");
        Ok(())
    });
    let running = script.start(consumer(&store, queue.source()).max_attempts(1));
    within("the ack", queue.drained()).await;
    let id = dead_letters(&store).await[0].summary.id;

    assert!(store.dead_letters().mark(id).await.unwrap());
    until("the second failure", async || {
        parked(&store).await == [("run 2 fails".to_owned(), 2)]
    })
    .await;
    assert!(!dead_letters(&store).await[0].summary.marked);

    assert!(store.dead_letters().mark(id).await.unwrap());
    until("the removal", async || parked(&store).await.is_empty()).await;
    running.stop().await;
    assert_eq!(db.effects().await, ["e"]);
}

async fn a_bad_message_in_a_batch_spoils_no_other<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, ids) = (db.store().await, ids(100));
    let mut messages: Vec<_> = ids.iter().map(|id| event(id)).collect();
    messages.splice(
        30..30,
        [
            event("fails"),
            Message::new("?"),
            event(""),
            event("panics"),
        ],
    );
    let queue = queue(messages);
    let script = Script::new(|id, _| async move {
        assert_ne!(id, "panics");
        anyhow::ensure!(id != "fails");
        Ok(())
    });
    let consumer = consumer(&store, queue.source())
        .batches(true)
        .concurrency(1);
    drain(&queue, script.start(consumer.max_attempts(1))).await;
    assert_eq!(db.effects().await, ids);
    assert_eq!(parked(&store).await.len(), 4);
}

async fn a_decoder_sees_the_whole_message_and_may_skip_it<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let cloud_event = Message::new("").with_key("k").with_header("ce_id", "1");
    let queue = queue([cloud_event, Message::tombstone(), Message::new("no header")]);
    let decode = |message: &Message| {
        if message.body.is_none() {
            return Ok(None);
        }
        let id = [
            message.header("ce_id").expect("an id"),
            message.key.as_ref().unwrap(),
        ]
        .concat();
        Ok(Some(Event {
            id: String::from_utf8(id)?,
        }))
    };
    let consumer = consumer(&store, queue.source()).until(queue.drained());
    let run = consumer.run_with(decode, |slot, event| async move {
        Ok::<_, BoxError>(apply(slot, &event, &Script::succeeding()).await?)
    });
    within("the run", run).await.unwrap();
    assert_eq!(db.effects().await, ["1k"]);
    assert_eq!(
        parked(&store).await,
        [("the decoder panicked: an id".to_owned(), 1)]
    );
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?}")]
struct Deserves(Verdict);

async fn a_classifier_can_park_or_halt<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let queue = queue(["park", "halt", "behind"].map(|id| event(id).with_key("k")));
    let script = Script::new(|id, _| async move {
        Err(Deserves(if id == "park" {
            Verdict::DeadLetter
        } else {
            Verdict::Halt
        })
        .into())
    });
    let consumer = consumer(&store, queue.source())
        .classify(|error| Some(error.downcast_ref::<Deserves>()?.0));
    let error = script.start(consumer).error().await;

    assert_eq!(error.to_string(), "halted at memory message 2: Halt");
    assert_eq!(parked(&store).await, [("DeadLetter".to_owned(), 1)]);
    assert_eq!(script.runs("behind"), 0);
    assert_eq!(queue.unacked(), 2);
}

#[derive(serde::Deserialize)]
struct Change {
    entity_id: u32,
    version: u32,
}

#[idempotent(
    key = "entity_id",
    strategy = "versioned",
    assume_stable = "one change a version"
)]
async fn project<DB: TestBackend>(tx: &mut Tx<DB>, change: &Change) -> sqlx::Result<()> {
    record(&mut *tx, &format!("v{}", change.version)).await
}

async fn stale_messages_are_acked<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let change = |version| Message::new(format!(r#"{{"entity_id": 7, "version": {version}}}"#));
    let queue = queue([2, 1, 2].map(|version| change(version).with_key("7")));
    let consumer = consumer(&store, queue.source()).until(queue.drained());
    let run = consumer.run(|slot, change: Change| async move { project(slot, &change).await });
    within("the run", run).await.unwrap();
    assert_eq!(db.effects().await, ["v2"]);
    assert_eq!(parked(&store).await, []);
}

async fn a_hung_handler_is_rolled_back_at_its_deadline<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let queue = queue([event("hangs")]);
    let consumer = consumer(&store, queue.source()).deadline(Duration::from_millis(200));
    drain(
        &queue,
        Script::hanging_on("hangs").start(consumer.max_attempts(2)),
    )
    .await;
    assert_eq!(db.effects().await, [""; 0]);
    assert_eq!(
        parked(&store).await,
        [("the handler missed its deadline of 200ms".to_owned(), 2)]
    );
}

async fn slow_messages_in_a_batch_do_not_use_up_each_others_deadline<DB: TestBackend>(
    db: &TestDb<DB>,
) {
    let ids = ids(16);
    let queue = queue(ids.iter().map(|id| event(id)));
    let consumer = consumer(&db.store().await, queue.source())
        .batches(true)
        .concurrency(1);
    let consumer = consumer
        .deadline(Duration::from_secs(4))
        .until(queue.drained());
    let run = consumer
        .classify(|_| Some(Verdict::Halt))
        .run(|slot, event: Event| async move {
            // Awaiting first makes the call run alone in its turn, as one that calls out does.
            tokio::time::sleep(Duration::from_millis(300)).await;
            let outcome = apply(slot, &event, &Script::succeeding()).await?;
            anyhow::ensure!(outcome != Outcome::Duplicate, "a batch was cut off");
            Ok(outcome)
        });
    within("the run", run).await.unwrap();
    assert_eq!(db.effects().await, ids);
}

async fn shutdown_lets_a_running_handler_finish<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let queue = queue(["running", "waiting"].map(event));
    let (started, stopping) = (Arc::new(Barrier::new(2)), Arc::new(Barrier::new(2)));
    let script = Script::new({
        let barriers = [Arc::clone(&started), Arc::clone(&stopping)];
        move |_, _| {
            let barriers = barriers.clone();
            async move {
                for barrier in barriers {
                    barrier.wait().await;
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
                Ok(())
            }
        }
    });
    let running = script.start(consumer(&store, queue.source()).concurrency(1));
    started.wait().await;
    tokio::join!(biased; running.stop(), stopping.wait());
    assert_eq!(db.effects().await, ["running"]);
    assert_eq!(queue.unacked(), 1);
}

async fn dropping_the_consumer_loses_nothing<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let queue = queue([event("e")]);
    let script = Script::hanging_on("e");
    let running = script.start(consumer(&store, queue.source()));
    script.until_runs("e", 1).await;
    running.task.abort();

    drain(
        &queue,
        Script::succeeding().start(consumer(&store, queue.source())),
    )
    .await;
    assert_eq!(db.effects().await, ["e"]);
}

async fn nothing_is_acked_if_the_dead_letter_is_refused<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    db.run("CREATE TRIGGER refuse BEFORE INSERT ON idem_dead_letters BEGIN SELECT RAISE(ABORT, 'no'); END").await;
    let queue = queue([Message::new("poison")]);
    let error = Script::succeeding()
        .start(consumer(&store, queue.source()))
        .error()
        .await;
    assert!(matches!(error, Error::DeadLetter { .. }), "{error}");
    assert_eq!(queue.unacked(), 1);
}

async fn a_closed_pool_is_an_error<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    store.pool().close().await;
    let queue = queue([event("e")]);
    let error = Script::succeeding()
        .start(consumer(&store, queue.source()))
        .error()
        .await;
    assert!(matches!(error, Error::PoolClosed), "{error}");
    assert_eq!(queue.unacked(), 1);
}

/// Records the most deliveries that were ever out at once.
struct Metered {
    source: MemorySource,
    held: AtomicUsize,
    most: Arc<AtomicUsize>,
}

impl Source for Metered {
    type Receipt = MemoryReceipt;

    async fn receive(&self, limit: usize) -> Result<Vec<Delivery<MemoryReceipt>>, SourceError> {
        let deliveries = self.source.receive(limit).await?;
        self.most.fetch_max(
            self.held.fetch_add(deliveries.len(), SeqCst) + deliveries.len(),
            SeqCst,
        );
        Ok(deliveries)
    }

    async fn ack(&self, receipts: Vec<MemoryReceipt>) -> Result<(), SourceError> {
        self.held.fetch_sub(receipts.len(), SeqCst);
        self.source.ack(receipts).await
    }

    async fn close(self, unfinished: Vec<MemoryReceipt>) -> Result<(), SourceError> {
        self.source.close(unfinished).await
    }
}

async fn prefetch_bounds_what_is_held<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    // 64 of these are the limit in bytes. A few more can be finished, freed and not yet acked.
    let mebibyte = Message::new(vec![0; 1 << 20]);
    for (message, expected) in [(Message::new("small"), 100..=100), (mebibyte, 64..=99)] {
        let queue = queue(vec![message; 1000]);
        let most = Arc::<AtomicUsize>::default();
        let source = Metered {
            source: queue.source(),
            held: AtomicUsize::new(0),
            most: Arc::clone(&most),
        };
        let consumer = consumer(&store, source)
            .prefetch(100)
            .until(queue.drained());
        let run = consumer.run_with(
            |_| Ok(None),
            |slot, change: Change| async move { project(slot, &change).await },
        );
        within("the run", run).await.unwrap();
        assert!(expected.contains(&most.load(SeqCst)), "{most:?}");
    }
}

async fn large_messages_after_small_ones_stay_near_the_bound<DB: TestBackend>(db: &TestDb<DB>) {
    let queue = queue([event("hangs").with_key("k")]);
    let consumer = consumer(&db.store().await, queue.source()).prefetch(1000);
    let (health, script) = (consumer.health(), Script::hanging_on("hangs"));
    let running = script.start(consumer.grace(Duration::ZERO));
    script.until_runs("hangs", 1).await;
    let large = Message::new(vec![0; 4 << 20]).with_key("k");
    (0..200).for_each(|_| queue.publish(large.clone()));
    until("a full consumer", async || health.report().held > 16).await;
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert!(health.report().held <= 19, "{:?}", health.report());
    running.task.abort();
}

/// Takes back the deliveries that have a `revoked` header.
struct Revoking(MemorySource);

impl Source for Revoking {
    type Receipt = (MemoryReceipt, bool);

    async fn receive(&self, limit: usize) -> Result<Vec<Delivery<Self::Receipt>>, SourceError> {
        let tag = |Delivery { message, receipt }: Delivery<_>| Delivery {
            receipt: (receipt, message.header("revoked").is_some()),
            message,
        };
        Ok(self.0.receive(limit).await?.into_iter().map(tag).collect())
    }

    async fn ack(&self, receipts: Vec<Self::Receipt>) -> Result<(), SourceError> {
        self.0
            .ack(receipts.into_iter().map(|(receipt, _)| receipt).collect())
            .await
    }

    fn is_revoked(&self, (_, revoked): &Self::Receipt) -> bool {
        *revoked
    }

    async fn close(self, _: Vec<Self::Receipt>) -> Result<(), SourceError> {
        Ok(())
    }
}

async fn a_revoked_delivery_is_neither_run_nor_acked<DB: TestBackend>(db: &TestDb<DB>) {
    let messages = [event("revoked").with_header("revoked", ""), event("behind")];
    let queue = queue(messages.map(|message| message.with_key("k")));
    let script = Script::succeeding();
    let running = script.start(consumer(&db.store().await, Revoking(queue.source())));
    script.until_outcomes(1).await;
    running.stop().await;
    assert_eq!(db.effects().await, ["behind"]);
    assert_eq!(queue.unacked(), 1);
}

async fn random_failures_keep_each_key_in_order<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let keyed = |id| format!("{seed} {} {id}", random.u8(..5));
        let mut ids: Vec<_> = ids(60).into_iter().map(keyed).collect();
        let queue = queue(ids.iter().map(|id| event(id).with_key(id[..3].to_owned())));
        let random = Mutex::new(random);
        let script = Script::new(move |_, _| {
            let fails = random.lock().unwrap().u8(..4) == 0;
            async move {
                anyhow::ensure!(!fails, "bad luck");
                Ok(())
            }
        });
        let consumer = consumer(&store, queue.source())
            .batches(seed % 2 == 0)
            .concurrency(2);
        drain(
            &queue,
            script.start(consumer.prefetch(16).max_attempts(100)),
        )
        .await;

        let mut applied = script.applied();
        applied.sort_by_key(|id| id[..3].to_owned());
        ids.sort();
        assert_eq!(applied, ids, "seed {seed}");
    }
}

async fn messages_run_side_by_side<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, ids) = (db.store().await, ids(4));
    let queue = queue(ids.iter().map(|id| event(id)));
    let together = Arc::new(Barrier::new(4));
    let script = Script::new(move |_, _| {
        let together = Arc::clone(&together);
        async move {
            together.wait().await;
            Ok(())
        }
    });
    drain(&queue, script.start(consumer(&store, queue.source()))).await;
    assert_eq!(db.effects().await, ids);
}

async fn an_outage_uses_no_attempts_even_if_the_error_hides_it<DB: TestBackend>(db: &TestDb<DB>) {
    let proxy = Proxy::start(db.url());
    let pool = pool_options::<DB>(4).acquire_timeout(Duration::from_secs(2));
    let store = Store::open(pool.connect(proxy.url()).await.unwrap())
        .await
        .unwrap();
    let queue = queue([event("e")]);
    let failed = Arc::new(Semaphore::new(0));
    proxy.refuse();

    let consumer = consumer(&store, queue.source()).classify(|_| Some(Verdict::Halt));
    let run = consumer
        .until(queue.drained())
        .run_with(|message| json(message).map(Some), {
            let failed = Arc::clone(&failed);
            move |slot, event: Event| {
                let failed = Arc::clone(&failed);
                async move {
                    let result = apply(slot, &event, &Script::succeeding()).await;
                    failed.add_permits(1);
                    result.map_err(|_| BoxError::from("something went wrong"))
                }
            }
        });
    let outage = async {
        drop(failed.acquire().await);
        tokio::time::sleep(Duration::from_secs(2)).await;
        proxy.admit();
    };
    within("the run", async { tokio::join!(run, outage) })
        .await
        .0
        .unwrap();
    assert_eq!(db.effects().await, ["e"]);
}

async fn a_copy_that_waits_behind_a_slow_one_is_no_dead_letter<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await.with_guard_wait(Duration::from_millis(200));
    let queue = queue([event("e"), event("e")]);
    let script = Script::new(|_, _| async {
        tokio::time::sleep(Duration::from_millis(1500)).await;
        Ok(())
    });
    drain(
        &queue,
        script.start(consumer(&store, queue.source()).max_attempts(1)),
    )
    .await;
    assert_eq!(db.effects().await, ["e"]);
    assert_eq!(parked(&store).await, []);
}

async fn a_hung_handler_in_a_batch_is_the_only_one_blamed<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let queue = queue(["a", "hangs", "b"].map(event));
    let consumer = consumer(&store, queue.source())
        .batches(true)
        .concurrency(1);
    let consumer = consumer.deadline(Duration::from_secs(2)).max_attempts(1);
    drain(&queue, Script::hanging_on("hangs").start(consumer)).await;
    assert_eq!(db.effects().await, ["a", "b"]);
    assert_eq!(parked(&store).await.len(), 1);
}

async fn a_message_chooses_its_scope<DB: TestBackend>(db: &TestDb<DB>) {
    #[derive(serde::Deserialize)]
    struct ForTenant {
        tenant: String,
        #[serde(flatten)]
        event: Event,
    }
    let store = db.store().await;
    for (batches, id) in [(false, "alone"), (true, "batched")] {
        let message =
            |tenant| Message::new(serde_json::json!({ "tenant": tenant, "id": id }).to_string());
        let queue = queue(["a", "b", "a", " ", "b"].map(message));
        let consumer = consumer(&store, queue.source())
            .concurrency(1)
            .batches(batches);
        let run =
            consumer
                .until(queue.drained())
                .run(|slot, ForTenant { tenant, event }| async move {
                    apply(slot.scoped(tenant), &event, &Script::succeeding()).await
                });
        within("the run", run).await.unwrap();

        let (event, script) = (Event { id: id.to_owned() }, Script::succeeding());
        assert_eq!(
            apply(&store.scoped("b"), &event, &script).await.unwrap(),
            Outcome::Duplicate
        );
    }
    assert_eq!(db.effects().await, ["alone", "alone", "batched", "batched"]);
    assert_eq!(parked(&store).await.len(), 2, "those with a blank tenant");
}
