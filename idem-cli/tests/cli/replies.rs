//! Stored replies in `lookup`, `status`, `prune`, `forget` and `size`.

use idem_runtime::{Tx, idempotent};
use idem_support::database::{Server, TestDb};
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use serde_json::json;

use crate::handlers::credit;
use crate::harness::{FAILED, USAGE, idem, run};

database_tests!(
    a_reply_is_counted_pruned_forgotten_and_printed_only_on_request,
    a_database_without_their_table_is_still_looked_after,
);
database_tests!(postgres: so_is_one_whose_role_was_never_granted_it);

const SECRET: &str = "card 4242\u{1b}[2J\u{9b}";

#[idempotent(key = "id", strategy = "dedup_table", name = "quote", replay = "1h")]
async fn quote<DB: TestBackend>(_tx: &mut Tx<DB>, id: &str) -> sqlx::Result<String> {
    Ok(SECRET.to_owned())
}

async fn a_reply_is_counted_pruned_forgotten_and_printed_only_on_request<DB: TestBackend>(
    db: &TestDb<DB>,
) {
    let store = db.store().await;
    idem(db, "status").await.omits("REPLIES");
    quote(&store, "old").await.unwrap();
    db.run("UPDATE idem_claims SET claimed_at = claimed_at - 4000; UPDATE idem_replies SET stored_at = stored_at - 4000")
        .await;
    quote(&store, "new").await.unwrap();

    idem(db, "lookup quote new")
        .await
        .says("kept for another")
        .omits("4242");
    idem(db, "lookup quote new --json")
        .await
        .says("expires_in_secs")
        .omits("4242");
    let shown = idem(db, "lookup quote new --reply").await.says("card 4242");
    shown.omits("\u{1b}").omits("\u{9b}");
    let shown = idem(db, "lookup quote new --reply --json").await.json();
    assert_eq!(shown[0]["reply"]["json"], json!(SECRET).to_string());

    let status = idem(db, "status --json").await.json();
    let mut handlers = status["handlers"].as_array().unwrap().iter();
    let handler = handlers.find(|handler| handler["name"] == "quote").unwrap();
    assert_eq!([&handler["replies"], &handler["overdue_replies"]], [2, 1]);
    idem(db, "status")
        .await
        .says("REPLIES")
        .says("Overdue replies")
        .omits("4242");

    idem(db, "prune --dry-run")
        .await
        .says("replies: 1 to be removed");
    assert_eq!(
        idem(db, "prune --json").await.json()["replies"],
        json!({ "quote": 1 })
    );
    idem(db, "lookup quote old --reply")
        .await
        .exits(0)
        .says("no reply is stored");

    idem(db, "forget quote new --yes")
        .await
        .exits(0)
        .says("and its reply")
        .omits("4242");
    assert_eq!(db.int("SELECT count(*) FROM idem_replies").await, 0);
}

async fn looks_after(url: &str) {
    for line in [
        "status",
        "prune",
        "lookup billing.credit a",
        "forget billing.credit a --yes",
    ] {
        run(Some(url), line, b"").await.exits(0);
    }
    run(Some(url), "import billing.credit - --yes", b"b\n")
        .await
        .exits(0);
}

async fn a_database_without_their_table_is_still_looked_after<DB: TestBackend>(db: &TestDb<DB>) {
    credit(&db.store().await, "a").await.unwrap();
    db.run("DROP TABLE idem_replies; DELETE FROM idem_additions WHERE name = 'replies'")
        .await;
    looks_after(db.url()).await;
}

async fn so_is_one_whose_role_was_never_granted_it<DB: TestBackend>(db: &TestDb<DB>) {
    credit(&db.store().await, "a").await.unwrap();
    let role = db.name();
    db.run(&format!(
        "CREATE USER {role}; GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}; REVOKE ALL ON idem_replies FROM {role}"
    ))
    .await;
    let (_, address) = db.url().split_once('@').unwrap();
    looks_after(&format!("postgres://{role}@{address}")).await;
    db.run(&format!("DROP OWNED BY {role}")).await;
    Server::<DB>::run(&format!("DROP USER {role}"))
        .await
        .unwrap();
}

#[tokio::test]
async fn size_adds_replies() {
    let size = async |more| run(None, &format!("size --rate 10 --retention 1h {more}"), b"").await;
    let json = size("--replay 1min --reply-bytes 1000 --json").await.json();
    assert_eq!(json["replies"], 600);
    let [claim, reply, all] = ["bytes_per_claim", "bytes_per_reply", "bytes"]
        .map(|figure| json["databases"][0][figure].as_u64().unwrap());
    assert!(reply > 1000);
    assert_eq!(all, 36_000 * claim + 600 * reply);

    size("--replay 2h")
        .await
        .exits(FAILED)
        .says("longer than --retention");
    size("--reply-bytes 10").await.exits(USAGE);
}
