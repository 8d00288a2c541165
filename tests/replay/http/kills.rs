//! A server that is killed at random points while its clients retry. The server is this test
//! binary, run again with a database's URL.

use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{env, future};

use futures_util::future::join_all;
use idem_runtime::Store;
use idem_support::database::{TestDb, pool_options};
use idem_support::sql::TestBackend;
use idem_support::wait::{until, within};
use idem_support::{database_tests, on_database_at};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::time::sleep;

use super::client::{Answer, ORDER, Order};
use super::server::{Server, router};

const SERVE: &str = "IDEM_HTTP_CHILD";
const MARK: &str = "listening on ";

database_tests!(each_order_is_placed_once_and_every_answer_is_its_own);

/// `IDEM_HTTP_KILLS` asks for a longer run.
async fn each_order_is_placed_once_and_every_answer_is_its_own<DB: TestBackend>(db: &TestDb<DB>) {
    let kills: usize = env::var("IDEM_HTTP_KILLS").map_or(5, |kills| kills.parse().unwrap());
    let (mut child, address) = spawn(db.url()).await;
    let (address, answered) = (watch::Sender::new(address), AtomicUsize::new(0));
    let (restarts, replayed) = (AtomicUsize::new(0), AtomicUsize::new(0));

    let killer = async {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..kills {
            let before = answered.load(SeqCst);
            until("an answer", async || answered.load(SeqCst) > before).await;
            sleep(Duration::from_micros(random.u64(..30_000))).await;
            child.kill().await.unwrap();
            let (next, at) = spawn(db.url()).await;
            child = next;
            address.send_replace(at);
            restarts.fetch_add(1, SeqCst);
        }
    };
    let client = async |name: usize| {
        let mut answers = Vec::new();
        while restarts.load(SeqCst) < kills {
            let key = format!("order {name}.{}", answers.len());
            let answer = insist(&key, address.subscribe()).await;
            answered.fetch_add(1, SeqCst);
            replayed.fetch_add(answer.is_replay().into(), SeqCst);
            answers.push((key, answer));
        }
        answers
    };
    let ((), answers) = tokio::join!(killer, join_all((0..6).map(client)));

    let mut runs = Vec::new();
    for (key, answer) in answers.into_iter().flatten() {
        insist(&key, address.subscribe())
            .await
            .assert_replays(&answer);
        runs.push(answer.run());
    }
    runs.sort();
    assert_eq!(db.effects().await, runs);
    println!(
        "{kills} kills, {} orders, {replayed:?} first answered by a replay",
        runs.len()
    );
}

/// Sends an order until it is answered.
async fn insist(key: &str, mut address: watch::Receiver<SocketAddr>) -> Answer {
    let order = Order {
        key: Some(key),
        ..ORDER
    };
    loop {
        let request = order.request(*address.borrow_and_update());
        match Answer::to(request).await {
            Ok(answer) if answer.status == 201 => return answer,
            Ok(answer) => answer.assert_problem(409, "request_outstanding"),
            Err(_) => within("a restart", address.changed()).await.unwrap(),
        }
    }
}

async fn spawn(url: &str) -> (Child, SocketAddr) {
    let mut child = Command::new(env::current_exe().unwrap())
        .args([
            "--exact",
            "http::kills::a_restarted_server_replays",
            "--nocapture",
        ])
        .env(SERVE, url)
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    loop {
        let line = within("the server", lines.next_line()).await.unwrap();
        if let Some((_, address)) = line.expect("an address").split_once(MARK) {
            return (child, address.parse().unwrap());
        }
    }
}

/// Also the entry point of every server, which never reaches the test.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_restarted_server_replays() {
    if let Ok(url) = env::var(SERVE) {
        on_database_at!(&url, serve(&url));
    }

    let db = TestDb::<sqlx::Sqlite>::create().await;
    let (mut child, address) = spawn(db.url()).await;
    let first = Answer::to(ORDER.request(address))
        .await
        .unwrap()
        .assert_first();
    child.kill().await.unwrap();
    let restarted = Server::start(db.store().await).await;
    ORDER.to(&restarted).await.assert_replays(&first);
}

async fn serve<DB: TestBackend>(url: &str) {
    let pool = pool_options::<DB>(6).connect(url).await.unwrap();
    let store = Store::open(pool).await.unwrap();
    let server = Server::of(router(store, Arc::default())).await;
    println!("{MARK}{}", server.address);
    future::pending::<()>().await;
}
