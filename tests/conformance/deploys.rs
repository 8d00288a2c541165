//! A refactoring must not lose a handler's claims. Each deploy is a program of its own, in `programs/`.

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
);
database_tests!(sqlite: two_handlers_with_one_name_are_refused);

const FIRST: &str = env!("CARGO_BIN_EXE_deploy_first");
const MOVED: &str = env!("CARGO_BIN_EXE_deploy_moved");
const CLASHING: &str = env!("CARGO_BIN_EXE_deploy_clashing");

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
