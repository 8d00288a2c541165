//! A message that ends the process each time that it runs.
//!
//! Each test runs its own executable again as a consumer, and restarts it as a supervisor would.

use std::env;
use std::process::Stdio;

use idem_consumer::Source;
use idem_runtime::Store;
use idem_support::database::TestDb;
use idem_support::wait::until;
use sqlx::{PgPool, Postgres};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::brokers::Remote;
use crate::fixture::{Script, consumer, dead_letters, event, events, ids, queue};

macro_rules! crash_loop_tests {
    ($($feature:literal $module:ident::$broker:ident),*) => {$(
        #[cfg(feature = $feature)]
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs the broker and PostgreSQL"]
        async fn $module() {
            Box::pin(on_broker::<crate::brokers::$module::$broker>(stringify!($module))).await;
        }
    )*};
}
crash_loop_tests!("kafka" kafka::Kafka, "nats" nats::Nats, "amqp" amqp::Amqp, "sqs" sqs::Sqs);

/// The variable that makes a test's process a consumer. It holds the database, server and queue.
const CHILD: &str = "IDEM_CRASH_LOOP_CHILD";

fn backlog() -> Vec<idem_consumer::Message> {
    let mut messages = events(&ids(40));
    messages.insert(20, event("fatal"));
    messages
}

fn as_child() -> Option<[String; 3]> {
    serde_json::from_str(&env::var(CHILD).ok()?).ok()
}

/// A source that does not say which messages it has delivered before.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn memory() {
    match as_child() {
        Some([database, ..]) => consume(&database, queue(backlog()).source()).await,
        None => supervise("memory", Default::default()).await,
    }
}

async fn on_broker<B: Remote>(test: &str) {
    if let Some([database, server, queue]) = as_child() {
        return consume(&database, B::attach(&server, &queue).await).await;
    }
    let broker = B::create().await;
    broker.publish(backlog()).await;
    supervise(test, broker.address()).await;
    broker.remove().await;
}

/// Consumes until its standard input closes.
async fn consume(database: &str, source: impl Source) {
    let store = Store::open(PgPool::connect(database).await.unwrap())
        .await
        .unwrap();
    let script = Script::new(|id, _| async move {
        if id == "fatal" {
            // As abrupt as an abort, and leaves no core file.
            std::process::exit(1);
        }
        // Keeps its neighbours running when it strikes.
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        Ok(())
    });
    let running = script.start(consumer(&store, source));
    let _ = tokio::io::stdin().read_u8().await;
    running.stop().await;
}

async fn supervise(test: &str, [server, queue]: [String; 2]) {
    let db = TestDb::<Postgres>::create().await;
    let (store, setup) = (db.store().await, [db.url(), &server, &queue]);
    let is_done = async || db.effects().await.len() >= 40 && !dead_letters(&store).await.is_empty();
    let mut crashes = 0;
    while !is_done().await {
        let mut child = Command::new(env::current_exe().unwrap())
            .args([&format!("crash_loops::{test}"), "--exact", "--ignored"])
            .env(CHILD, serde_json::to_string(&setup).unwrap())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        until("a crash or the end", async || {
            child.try_wait().unwrap().is_some() || is_done().await
        })
        .await;
        crashes += usize::from(!child.wait().await.unwrap().success());
        assert!(crashes <= 6, "it was not parked");
    }
    let letters = dead_letters(&store).await;
    assert_eq!(letters.len(), 1);
    assert_eq!(
        letters[0].letter.body.as_deref(),
        event("fatal").body.as_deref()
    );
    assert!(letters[0].summary.error.contains("process ended"));
    assert_eq!(db.effects().await, ids(40));
    db.remove().await;
}
