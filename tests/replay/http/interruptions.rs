//! Clients that hang up, and databases that go away.

use std::time::Duration;

use idem_support::database::{TestDb, pool_options};
use idem_support::database_tests;
use idem_support::proxy::{Cut, Point, Proxy};
use idem_support::sql::TestBackend;
use idem_support::wait::within;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::client::{ORDER, Order, TEA, send_raw};
use super::server::{Server, Then};

database_tests!(a_client_that_hangs_up_does_not_cancel_the_work);
database_tests!(servers:
    while_the_database_is_away_the_answer_is_503,
    a_connection_cut_at_any_point_leaves_one_order_and_its_response,
);

async fn a_client_that_hangs_up_does_not_cancel_the_work<DB: TestBackend>(db: &TestDb<DB>) {
    let server = Server::start(db.store().await).await;
    server.next_run(Then::Pause);
    let mut socket = send_raw(&server, &format!("content-length: {}", TEA.len()), TEA).await;
    server.paused().await;
    socket.shutdown().await.unwrap();
    // The server closes its side once it has dropped the request's future.
    let read = within("the server to hang up", socket.read(&mut [0])).await;
    assert_eq!(read.unwrap(), 0);
    server.resume();

    let retry = ORDER.to(&server).await;
    assert!(retry.is_replay(), "{retry:?}");
    assert_eq!((server.runs(), db.effects().await), (1, vec![retry.run()]));
}

async fn behind<DB: TestBackend>(db: &TestDb<DB>, proxy: &Proxy, patience: Duration) -> Server {
    drop(db.store().await);
    let pool = pool_options::<DB>(4).acquire_timeout(patience);
    Server::start(db.store_on(pool.connect(proxy.url()).await.unwrap()).await).await
}

async fn while_the_database_is_away_the_answer_is_503<DB: TestBackend>(db: &TestDb<DB>) {
    let proxy = Proxy::start(db.url());
    let server = behind(db, &proxy, Duration::from_secs(3)).await;
    proxy.refuse();
    proxy.cut_all();
    ORDER.to(&server).await.assert_problem(503, "unavailable");
    proxy.admit();
    let first = ORDER.to(&server).await.assert_first();
    assert_eq!(db.effects().await, [first.run()]);
}

async fn a_connection_cut_at_any_point_leaves_one_order_and_its_response<DB: TestBackend>(
    db: &TestDb<DB>,
) {
    let proxy = Proxy::start(db.url());
    let server = behind(db, &proxy, Duration::from_mins(1)).await;
    let (mut runs, mut after_503) = (Vec::new(), [0, 0]);
    for point in (0..12).map(Point::After).chain([Point::Word("COMMIT")]) {
        for cut in [Cut::Request(point), Cut::Reply(point)] {
            let key = format!("{cut:?}");
            let order = Order {
                key: Some(&key),
                ..ORDER
            };
            proxy.cut(cut);
            let mut answer = order.to(&server).await;
            proxy.cancel_cut();
            if answer.status != 201 {
                answer.assert_problem(503, "unavailable");
                answer = order.to(&server).await;
                after_503[usize::from(answer.is_replay())] += 1;
            }
            runs.push(answer.run());
        }
    }
    runs.sort();
    assert_eq!(db.effects().await, runs);
    assert!(
        !after_503.contains(&0),
        "runs and replays after a 503: {after_503:?}"
    );
}
