//! `status` and `prune`.

use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use serde_json::{Value, json};

use crate::handlers::{cloud, credit, event, upsert};
use crate::harness::idem;

database_tests!(status_shows_what_prune_removes, a_large_table_is_estimated);

fn handler<'a>(status: &'a Value, name: &str) -> &'a Value {
    let handlers = status["handlers"].as_array().unwrap();
    handlers
        .iter()
        .find(|handler| handler["name"] == name)
        .unwrap()
}

async fn status_shows_what_prune_removes<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    credit(&store, "old").await.unwrap();
    cloud(&store, &event("kept forever")).await.unwrap();
    upsert(&store, &event("a")).await.unwrap();
    db.run("UPDATE idem_claims SET claimed_at = 60").await;
    credit(&store.scoped("acme"), "new").await.unwrap();

    let status = idem(db, "status --json").await.exits(0).json();
    let figures = |name| {
        json!(
            ["claims", "overdue", "entities", "oldest_claim"].map(|of| &handler(&status, name)[of])
        )
    };
    assert_eq!(
        figures("billing.credit"),
        json!([2, 1, 0, "2025-01-01T00:01:00Z"])
    );
    assert_eq!(figures("cloud"), json!([1, 0, 0, "2025-01-01T00:01:00Z"]));
    assert_eq!(figures("orders.upsert"), json!([0, 0, 1, null]));
    idem(db, "status")
        .await
        .says("7d")
        .says("forever")
        .says("idem prune")
        .omits("sample");

    idem(db, "prune --dry-run")
        .await
        .exits(0)
        .says("Would remove 1 claim ");
    idem(db, "lookup billing.credit old").await.exits(0);
    assert_eq!(
        idem(db, "prune --json").await.json()["claims"],
        json!({ "billing.credit": 1 })
    );
    idem(db, "status").await.omits("idem prune");
}

async fn a_large_table_is_estimated<DB: TestBackend>(db: &TestDb<DB>) {
    const CLAIMS: u64 = 30_000;
    let store = db.store().await;
    let keys: Vec<_> = (0..CLAIMS).map(|number| vec![number.to_string()]).collect();
    let credit = store.handler("billing.credit").await.unwrap();
    assert_eq!(credit.import(&keys).await.unwrap(), CLAIMS);

    let quick = idem(db, "status --json").await.json();
    let estimate = handler(&quick, "billing.credit")["claims"]
        .as_u64()
        .unwrap();
    assert!(estimate.abs_diff(CLAIMS) < CLAIMS / 30, "{estimate}");
    idem(db, "status").await.says("Estimated from a sample");
    idem(db, "status --exact")
        .await
        .says(" 30,000 ")
        .omits("sample");
}
