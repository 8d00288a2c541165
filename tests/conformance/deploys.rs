//! A deploy must not lose a handler's claims. Each deploy is a program of its own, in `programs/`.

use std::time::Duration;

use futures_util::future::join_all;
use idem_runtime::{ErrorKind, Store, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, record};
use idem_support::wait::within;
use sqlx::Sqlite;
use tokio::process::Command;

use crate::harness::{DUPLICATE, assert_fails};

database_tests!(
    a_moved_handler_is_refused_until_it_takes_its_former_name,
    a_changed_strategy_is_refused,
    each_change_is_refused_until_it_is_acknowledged,
    each_change_is_refused_in_the_other_order_too,
    an_acknowledged_release_may_come_first,
    of_racing_releases_one_starts,
    services_keep_off_each_others_names_and_streams,
    what_format_1_did_not_store_is_adopted,
    only_an_operator_lowers_a_retention,
);
database_tests!(sqlite: two_handlers_with_one_name_are_refused, handlers_of_one_entity_need_a_stream);

const FIRST: &str = env!("CARGO_BIN_EXE_deploy_first");
const MOVED: &str = env!("CARGO_BIN_EXE_deploy_moved");
const CLASHING: &str = env!("CARGO_BIN_EXE_deploy_clashing");
const RIVAL: &str = env!("CARGO_BIN_EXE_deploy_rival");
const SHOP_1: &str = env!("CARGO_BIN_EXE_deploy_the_shop");
const SHOP_2: &str = env!("CARGO_BIN_EXE_deploy_the-shop");
const SHOP_2_ACKNOWLEDGED: &str = env!("CARGO_BIN_EXE_deploy-the_shop");
const SHOP_3: &str = env!("CARGO_BIN_EXE_deploy-the-shop");

/// Runs `program`, and returns what it printed if it failed.
async fn deploy<DB: TestBackend>(db: &TestDb<DB>, program: &str) -> Result<(), String> {
    let run = Command::new(program)
        .arg(db.url())
        .kill_on_drop(true)
        .output();
    let output = within(program, run).await.unwrap();
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8(output.stderr).unwrap())
    }
}

#[idempotent(key = "id", strategy = "dedup_table", name = "deploy_first::refund")]
async fn refund_with_the_fix<DB: TestBackend>(tx: &mut Tx<DB>, id: &str) -> sqlx::Result<()> {
    record(&mut *tx, id).await
}

async fn a_moved_handler_is_refused_until_it_takes_its_former_name<DB: TestBackend>(
    db: &TestDb<DB>,
) {
    deploy(db, FIRST).await.unwrap();
    for _restart in 0..2 {
        let refusal = deploy(db, MOVED).await.unwrap_err();
        assert!(
            refusal.contains(r#"name = "deploy_first::refund""#),
            "{refusal}"
        );
        assert!(
            refusal.contains(r#"name = "deploy_moved::refund""#),
            "{refusal}"
        );
    }

    let fixed = db.store().await;
    assert_eq!(refund_with_the_fix(&fixed, "a").await.unwrap(), DUPLICATE);
    // Rolling the deploy back works too.
    deploy(db, FIRST).await.unwrap();
    assert_eq!(db.effects().await, ["a"]);
}

async fn a_changed_strategy_is_refused<DB: TestBackend>(db: &TestDb<DB>) {
    deploy(db, MOVED).await.unwrap();
    let opened = Store::open(db.pool(1).await).await.map(drop);
    let refusal = assert_fails(opened.map_err(Into::into), ErrorKind::Registration);
    for word in ["conformance.dedup", "natural", "dedup_table"] {
        assert!(refusal.contains(word), "{refusal}");
    }
    deploy(db, MOVED).await.unwrap();
}

async fn two_handlers_with_one_name_are_refused(db: &TestDb<Sqlite>) {
    let refusal = deploy(db, CLASHING).await.unwrap_err();
    for word in ["orders.placed", "bill", "ship"] {
        assert!(refusal.contains(word), "{refusal}");
    }
}

async fn handlers_of_one_entity_need_a_stream(db: &TestDb<Sqlite>) {
    let refusal = deploy(db, CLASHING).await.unwrap_err();
    for words in ["order_id", r#"give "upsert" `stream = "delete"`"#] {
        assert!(refusal.contains(words), "{refusal}");
    }
}

/// The values of `acknowledge` in a refusal or in a program's source, sorted.
fn acknowledgements(text: &str) -> Vec<&str> {
    let rests = text.split("acknowledge = \"").skip(1);
    let mut values: Vec<_> = rests.filter_map(|rest| rest.split('"').next()).collect();
    values.sort_unstable();
    values
}

async fn each_change_is_refused_until_it_is_acknowledged<DB: TestBackend>(db: &TestDb<DB>) {
    deploy(db, SHOP_1).await.unwrap();
    let written = acknowledgements(include_str!("programs/shop_2_acknowledged.rs"));
    assert_eq!(written.len(), 6);
    for _restart in 0..2 {
        let refusal = deploy(db, SHOP_2).await.unwrap_err();
        assert_eq!(acknowledgements(&refusal), written, "{refusal}");
        assert_eq!(refusal.matches("while both releases run").count(), 6);
    }

    // A rolling deploy, its rollback, and a release that has dropped the option again.
    for release in [
        SHOP_2_ACKNOWLEDGED,
        SHOP_1,
        SHOP_2_ACKNOWLEDGED,
        SHOP_2,
        SHOP_1,
    ] {
        deploy(db, release).await.unwrap();
    }
    let refusal = deploy(db, SHOP_3).await.unwrap_err();
    let further = [
        "name pay -> paid; name payment -> paid",
        "price: version epoch, seq -> epoch",
        "refund: key source, id -> id, source",
    ];
    assert_eq!(acknowledgements(&refusal), further, "{refusal}");

    // Format 1 refuses to start on another stream than its own, and an operator needs both.
    let stream = "SELECT stream FROM idem_handlers WHERE name = 'close'";
    assert_eq!(db.column(stream).await, ["close"]);
    let store = db.store().await;
    for stream in ["close", "sales"] {
        assert!(
            store
                .stream(stream)
                .await
                .unwrap()
                .handlers()
                .contains(&"close")
        );
    }
}

async fn each_change_is_refused_in_the_other_order_too<DB: TestBackend>(db: &TestDb<DB>) {
    deploy(db, SHOP_2).await.unwrap();
    let refusal = deploy(db, SHOP_1).await.unwrap_err();
    assert_eq!(acknowledgements(&refusal).len(), 6, "{refusal}");
    deploy(db, SHOP_2).await.unwrap();
}

async fn an_acknowledged_release_may_come_first<DB: TestBackend>(db: &TestDb<DB>) {
    for release in [SHOP_2_ACKNOWLEDGED, SHOP_1, SHOP_2_ACKNOWLEDGED] {
        deploy(db, release).await.unwrap();
    }
}

/// Forgets all that only a later format stores.
const BACK_TO_FORMAT_1: &str = "DELETE FROM idem_identities; DELETE FROM idem_retentions";

async fn of_racing_releases_one_starts<DB: TestBackend>(db: &TestDb<DB>) {
    for rival in [SHOP_2, RIVAL, SHOP_2_ACKNOWLEDGED].repeat(2) {
        let race = [SHOP_1, rival]
            .repeat(3)
            .into_iter()
            .map(|program| deploy(db, program));
        let results = join_all(race).await;
        let started: Vec<_> = results.iter().map(Result::is_ok).collect();
        let expected = match rival {
            SHOP_2_ACKNOWLEDGED => [true, true],
            _ => [started[0], !started[0]],
        };
        assert_eq!(started, expected.repeat(3), "{results:#?}");
        let mut refusals = results.iter().filter_map(|result| result.as_ref().err());
        assert!(
            refusals.all(|refusal| refusal.contains("acknowledge")),
            "{results:#?}"
        );
        db.run(&format!("{BACK_TO_FORMAT_1}; DELETE FROM idem_handlers"))
            .await;
    }
}

async fn services_keep_off_each_others_names_and_streams<DB: TestBackend>(db: &TestDb<DB>) {
    for service in [SHOP_1, MOVED, SHOP_1] {
        deploy(db, service).await.unwrap();
    }
    let refusal = deploy(db, RIVAL).await.unwrap_err();
    let shared = [
        "refund: crate deploy_the_shop -> deploy_rival",
        "stream price: index with price",
    ];
    assert_eq!(acknowledgements(&refusal), shared, "{refusal}");
    deploy(db, SHOP_1).await.unwrap();
}

async fn what_format_1_did_not_store_is_adopted<DB: TestBackend>(db: &TestDb<DB>) {
    deploy(db, SHOP_1).await.unwrap();
    db.run(BACK_TO_FORMAT_1).await;
    let refusal = deploy(db, SHOP_2).await.unwrap_err();
    let stored = [
        "close: stream close -> sales",
        "name deploy_the_shop::credit -> credit",
        "name pay -> payment",
        "refund: key id -> source, id",
    ];
    assert_eq!(acknowledgements(&refusal), stored, "{refusal}");

    deploy(db, SHOP_1).await.unwrap();
    // What a program on format 1 writes there does not stand for an acknowledgement.
    db.run("UPDATE idem_handlers SET key_paths = 'source, id' WHERE name = 'refund'")
        .await;
    let refusal = deploy(db, SHOP_2).await.unwrap_err();
    assert_eq!(acknowledgements(&refusal).len(), 6, "{refusal}");
}

async fn only_an_operator_lowers_a_retention<DB: TestBackend>(db: &TestDb<DB>) {
    const DAY: Duration = Duration::from_hours(24);
    for release in [SHOP_1, SHOP_2_ACKNOWLEDGED] {
        deploy(db, release).await.unwrap();
    }
    let store = db.store().await;
    let log = async || store.handler("log").await.unwrap();
    log().await.import(&[vec!["7".to_owned()]]).await.unwrap();
    db.run("UPDATE idem_claims SET claimed_at = claimed_at - 2 * 86400")
        .await;
    let is_claimed = async || log().await.claimed_at(&["7"]).await.unwrap().is_some();

    // The older release restarts and prunes, on this format and then as format 1 would start.
    deploy(db, SHOP_1).await.unwrap();
    assert!(is_claimed().await);
    db.run("UPDATE idem_handlers SET retention_secs = 86400 WHERE name = 'log'")
        .await;
    store.prune().await.unwrap();
    assert!(is_claimed().await);
    assert_eq!(log().await.retention(), Some(7 * DAY));
    deploy(db, SHOP_1).await.unwrap();
    let in_format_1 = "SELECT retention_secs FROM idem_handlers WHERE name = 'log'";
    assert_eq!(db.int(in_format_1).await, 7 * 86400);

    log().await.set_retention(Some(DAY)).await.unwrap();
    deploy(db, SHOP_1).await.unwrap();
    assert!(!is_claimed().await);
    deploy(db, SHOP_2_ACKNOWLEDGED).await.unwrap();
    assert_eq!(log().await.retention(), Some(7 * DAY));
}
