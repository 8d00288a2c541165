//! A process is killed after a charge, and its message returns two days later.

use std::env;
use std::future;
use std::time::Duration;

use idem_runtime::{ErrorKind, Outcome, Store, Tx, idempotent};
use idem_support::database::{TestDb, pool_options};
use idem_support::sql::{TestBackend, record};
use idem_support::stripe::{FakeStripe, http_client};
use idem_support::wait::until;
use idem_support::{database_tests, on_database_at};
use tokio::process::Command;

use crate::handlers::{APPLIED, Event, event};
use crate::harness::{DECLINED, NOT_FOUND, idem};

const ORDERS: &str = "IDEM_CLI_TEST_CHILD";

database_tests!(the_errors_own_command_releases_a_killed_charge);

macro_rules! charging {
    ($function:ident, $($option:tt)*) => {
        #[idempotent(key = "id", $($option)*)]
        async fn $function<DB: TestBackend>(tx: &mut Tx<DB>, event: &Event, stripe: &str) -> anyhow::Result<()> {
            let request = http_client().post(format!("{stripe}/v1/charges")).form(&[("amount", "500")]);
            request.header("Idempotency-Key", tx.outbound_key("charge")?).send().await?.error_for_status()?;
            if env::var_os(ORDERS).is_some() {
                future::pending::<()>().await;
            }
            Ok(record(&mut *tx, &event.source).await?)
        }
    };
}

charging!(dedup, name = "dedup", strategy = "dedup_table");
charging!(
    versioned,
    name = "versioned",
    strategy = "versioned",
    assume_stable = "one change a version",
    entity = "id"
);
charging!(natural, name = "natural", strategy = "natural");

/// What a process needs in order to deliver one message: a URL, the fake's URL, a handler and an id.
type Delivery<'a> = [&'a str; 4];

async fn deliver<DB: TestBackend>(
    [url, stripe, handler, id]: Delivery<'_>,
) -> anyhow::Result<Outcome<()>> {
    let store = Store::open(pool_options::<DB>(2).connect(url).await?)
        .await?
        .scoped("acme");
    match handler {
        "dedup" => dedup(&store, &event(id), stripe).await,
        "versioned" => versioned(&store, &event(id), stripe).await,
        _ => natural(&store, &event(id), stripe).await,
    }
}

/// Kills a process after its charge, and returns the error for the message two days later.
async fn kill_and_redeliver<DB: TestBackend>(
    db: &TestDb<DB>,
    stripe: &FakeStripe,
    delivery: Delivery<'_>,
) -> String {
    let mut child = Command::new(env::current_exe().unwrap())
        .args([
            "--exact",
            "late::a_key_that_needs_quoting_is_released_by_its_id",
            "--quiet",
        ])
        .env(ORDERS, serde_json::to_string(&delivery).unwrap())
        .stdout(std::process::Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    until("the charge", async || stripe.created("charges").len() == 1).await;
    child.kill().await.unwrap();
    stripe.advance(Duration::from_hours(48));
    db.run("UPDATE idem_attempts SET started_at = started_at - 48 * 3600 * 1000")
        .await;

    let error = deliver::<DB>(delivery).await.unwrap_err();
    assert_eq!(
        ErrorKind::of(error.as_ref()),
        Some(ErrorKind::LateRedelivery),
        "{error}"
    );
    assert_eq!(stripe.requests().len(), 1);
    // The refused run removes its own record in the background.
    let unsettled = "SELECT count(*) FROM idem_attempts WHERE settled = 0";
    until("one record", async || db.int(unsettled).await == 1).await;
    error.to_string()
}

fn command_in(error: &str) -> &str {
    error
        .split_once("run `idem ")
        .unwrap()
        .1
        .trim_end_matches('`')
}

async fn the_errors_own_command_releases_a_killed_charge<DB: TestBackend>(db: &TestDb<DB>) {
    for (applied, handler) in ["dedup", "versioned", "natural"].into_iter().enumerate() {
        let stripe = FakeStripe::start().await;
        let delivery = [db.url(), stripe.url(), handler, "evt_1"];
        let error = kill_and_redeliver(db, &stripe, delivery).await;
        let release = command_in(&error);

        let sent = stripe.requests()[0].key.clone().unwrap();
        let lookup = format!("{} --step charge", release.replace("release", "lookup"));
        idem(db, &lookup)
            .await
            .exits(NOT_FOUND)
            .says(&sent)
            .says("unresolved");
        idem(db, "attempts")
            .await
            .says(handler)
            .says("key \"evt_1\"");
        idem(db, "status").await.says("idem attempts");
        idem(db, &format!("release {handler} evt_1 --yes"))
            .await
            .exits(NOT_FOUND);
        idem(db, release)
            .await
            .exits(DECLINED)
            .says("outbound calls again");
        deliver::<DB>(delivery).await.unwrap_err();
        assert_eq!(
            (db.effects().await.len(), stripe.requests().len()),
            (applied, 1)
        );

        idem(db, &format!("{release} --yes")).await.exits(0);
        assert_eq!(deliver::<DB>(delivery).await.unwrap(), APPLIED);
        assert_eq!(
            (db.effects().await.len(), stripe.requests().len()),
            (applied + 1, 2)
        );
        let listed = async || idem(db, "attempts").await.said.contains("No unresolved");
        until("no unresolved attempts", listed).await;
    }
}

/// Also the entry point of every child, which takes its orders here and is killed before the test.
#[tokio::test]
async fn a_key_that_needs_quoting_is_released_by_its_id() {
    if let Ok(orders) = env::var(ORDERS) {
        let orders: [String; 4] = serde_json::from_str(&orders).unwrap();
        let delivery = orders.each_ref().map(String::as_str);
        on_database_at!(delivery[0], deliver(delivery)).unwrap();
    }

    let (db, stripe) = (
        TestDb::<sqlx::Sqlite>::create().await,
        FakeStripe::start().await,
    );
    let delivery = [
        db.url(),
        stripe.url(),
        "versioned",
        "two words; $HOME \x1b[31m",
    ];
    let error = kill_and_redeliver(&db, &stripe, delivery).await;
    let release = command_in(&error);
    assert!(
        release.starts_with("release --id ") && !release.contains('$'),
        "{release}"
    );

    idem(&db, &format!("{release} --yes"))
        .await
        .exits(0)
        .omits("\x1b");
    assert_eq!(deliver::<sqlx::Sqlite>(delivery).await.unwrap(), APPLIED);
}
