//! `retention`: the one way to keep claims for less time.

use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;

use crate::handlers::credit;
use crate::harness::{DECLINED, FAILED, USAGE, idem};

database_tests!(lowering_asks_first_and_lasts_until_a_program_wants_more);

async fn lowering_asks_first_and_lasts_until_a_program_wants_more<DB: TestBackend>(
    db: &TestDb<DB>,
) {
    credit(&db.store().await, "e1").await.unwrap();
    db.run("UPDATE idem_claims SET claimed_at = claimed_at - 2 * 86400")
        .await;
    let retention =
        async |arguments| idem(db, &format!("retention billing.credit {arguments}")).await;

    retention("1d").await.exits(DECLINED).says("from 7d to 1d");
    retention("0s --yes").await.exits(FAILED).says("a second");
    retention("soon").await.exits(USAGE);
    retention("").await.exits(0).says("is 7d");
    retention("forever").await.exits(0).says("is forever");
    idem(db, "prune").await.says("Removed 0 claims");

    let lowered = retention("1d --yes --json").await.exits(0);
    assert_eq!(lowered.json()["retention_secs"], 86_400);
    idem(db, "prune").await.says("Removed 1 claim");
    db.store().await;
    retention("").await.says("is 7d");
}
