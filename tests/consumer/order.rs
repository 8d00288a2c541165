//! Order by a key that the user takes from the message.

use std::sync::Mutex;
use std::time::Duration;

use idem_consumer::{Consumer, Message, Source};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use sqlx::Postgres;

use crate::brokers::{Broker, broker_tests};
use crate::fixture::{Script, consumer, drain, event, parked, queue};

broker_tests!([memory, nats, amqp] create: each_entitys_messages_apply_in_order, order_outlasts_a_restart);
database_tests!(sqlite: a_message_whose_key_cannot_be_read_is_parked);

fn update(entity: usize, step: usize) -> Message {
    event(&format!("{entity:02} {step}")).with_header("entity", entity.to_string())
}

/// Five updates of each of twenty entities, one entity after the other.
fn updates() -> Vec<Message> {
    (0..100)
        .map(|number| update(number / 5, number % 5))
        .collect()
}

fn by_entity<DB: TestBackend, S: Source>(consumer: Consumer<DB, S>) -> Consumer<DB, S> {
    consumer.order_by(|message| Some(message.header("entity").expect("an entity").to_vec()))
}

fn assert_in_order(mut applied: Vec<String>) {
    applied.sort_by_key(|id| id[..2].to_owned());
    assert!(applied.len() == 100 && applied.is_sorted(), "{applied:?}");
}

async fn each_entitys_messages_apply_in_order(broker: &impl Broker, db: &TestDb<Postgres>) {
    broker.publish(updates()).await;
    let random = Mutex::new(fastrand::Rng::with_seed(1));
    let script = Script::new(move |_, _| {
        let luck = random.lock().unwrap().u64(..10);
        async move {
            tokio::time::sleep(Duration::from_millis(luck)).await;
            anyhow::ensure!(luck > 1, "bad luck");
            Ok(())
        }
    });
    let consumer = by_entity(consumer(&db.store().await, broker.source().await));
    let running = script.start(consumer.prefetch(16).max_attempts(100));
    script.until_applied(100).await;
    running.stop().await;
    assert_in_order(script.applied());
}

/// The first process is stopped while it holds some of an entity's messages, and not the rest.
async fn order_outlasts_a_restart(broker: &impl Broker, db: &TestDb<Postgres>) {
    let store = db.store().await;
    broker.publish(updates()).await;
    let (first, second) = (Script::hanging_on("00 1"), Script::succeeding());
    let stuck = by_entity(consumer(&store, broker.source().await)).prefetch(2);
    let running = first.start(stuck.grace(Duration::ZERO));
    first.until_runs("00 1", 1).await;
    running.stop().await;

    let running = second.start(by_entity(consumer(&store, broker.source().await)));
    second.until_applied(99).await;
    running.stop().await;
    assert_in_order([first.applied(), second.applied()].concat());
}

async fn a_message_whose_key_cannot_be_read_is_parked<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, queue) = (db.store().await, queue([event("no entity"), update(1, 1)]));
    let consumer = by_entity(consumer(&store, queue.source()));
    drain(&queue, Script::succeeding().start(consumer)).await;
    assert_eq!(db.effects().await, ["01 1"]);
    assert_eq!(
        parked(&store).await,
        [("the decoder panicked: an entity".to_owned(), 1)]
    );
}
