//! `outbox`, and the destinations in `status`.

use std::time::Duration;

use idem_runtime::testing::published;
use idem_runtime::{Outgoing, Store};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use serde_json::json;

use crate::harness::{DECLINED, FAILED, NEEDS_PERSON, NOT_FOUND, USAGE, idem};

database_tests!(
    status_shows_a_destination_that_nobody_serves,
    what_was_set_aside_is_shown_retried_and_dropped,
);

async fn publish<DB: TestBackend>(store: &Store<DB>, destination: &str, keys: &[&str]) {
    let mut transaction = store.pool().begin().await.unwrap();
    for key in keys {
        let message = Outgoing::new(destination, "secret body").with_key(key);
        let message = message.with_header("token", "secret header");
        store.publish(&mut *transaction, message).await.unwrap();
    }
    transaction.commit().await.unwrap();
}

async fn status_shows_a_destination_that_nobody_serves<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    idem(db, "status").await.exits(0).omits("DESTINATION");
    publish(&store, "ordres", &["a", "b"]).await;
    let mut lease = store.outbox().unwrap().lease("orders").unwrap();
    assert!(lease.take().await.unwrap());
    db.run("UPDATE idem_outbox_leases SET expires_at = expires_at + 600000")
        .await;

    let status = idem(db, "status --json").await.exits(0).json();
    let (served, unserved) = (&status["destinations"][0], &status["destinations"][1]);
    let relay = served["relay"]["name"].as_str().unwrap();
    assert!(
        relay.ends_with(&format!("pid {}", std::process::id())),
        "{relay}"
    );
    let figures = ["name", "backlog", "relay"].map(|of| &unserved[of]);
    assert_eq!(json!(figures), json!(["ordres", 2, null]));
    idem(db, "status --check").await.exits(0);

    db.run("UPDATE idem_outbox SET published_at = 60000").await;
    idem(db, "status").await.says("1970-01-01T00:01:00Z  none");
    let checked = idem(db, "status --check").await.exits(NEEDS_PERSON);
    checked
        .says("ordres has had messages waiting")
        .says("no relay");
}

async fn what_was_set_aside_is_shown_retried_and_dropped<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    publish(
        &store,
        "orders",
        &["secret a", "secret a", "secret b", "secret c"],
    )
    .await;
    let mut lease = store.outbox().unwrap().lease("orders").unwrap();
    assert!(lease.take().await.unwrap());
    let read = lease.read(10, 1 << 20).await.unwrap().messages;
    let [a, behind, b, c] = [0, 1, 2, 3].map(|index| read[index].number);
    lease.hold(a, vec![behind], "too \x1b[31mlarge".to_owned(), None);
    lease.hold(b, vec![], "refused".to_owned(), None);
    lease.hold(c, vec![], "busy".to_owned(), Some(Duration::from_hours(1)));
    lease.release().await.unwrap();

    let checked = idem(db, "status --check").await.exits(NEEDS_PERSON);
    checked.says("orders has 2 messages set aside");
    let listed = idem(db, "outbox list").await.exits(0);
    listed
        .says("set aside")
        .says("retry at")
        .omits("\x1b")
        .omits("secret");
    idem(db, "outbox list --limit 1")
        .await
        .says(&format!("--after {a}"));
    let rest = idem(db, &format!("outbox list --after {a} --json"))
        .await
        .json();
    assert_eq!(json!([rest[0]["number"], rest[1]["number"]]), json!([b, c]));
    idem(db, "outbox list --destination ordres")
        .await
        .exits(FAILED)
        .says("no destination");

    let show = async |flags| idem(db, &format!("outbox show {a} {flags}")).await.exits(0);
    show("")
        .await
        .says("1 message")
        .says(&read[0].id.to_string())
        .omits("secret");
    show("--json").await.omits("secret");
    show("--payload")
        .await
        .says("token: secret header")
        .says("secret a");
    assert_eq!(show("--raw").await.bytes, b"secret body");
    idem(db, &format!("outbox show {behind}"))
        .await
        .exits(NOT_FOUND);

    idem(db, "outbox drop").await.exits(USAGE);
    idem(db, &format!("outbox drop {a}")).await.exits(DECLINED);
    idem(db, &format!("outbox drop -y {a} {behind}"))
        .await
        .exits(NOT_FOUND);
    idem(db, "outbox drop --all --dry-run")
        .await
        .says("2 messages");
    assert_eq!(published(&store).await.len(), 4);
    idem(db, &format!("outbox drop -y {a}"))
        .await
        .exits(0)
        .says("Dropped 1 message.");
    let retried = idem(db, "outbox retry --destination orders --json").await;
    assert_eq!(retried.json(), json!({ "marked": 1 }));

    assert!(lease.take().await.unwrap());
    let back = lease.read(10, 1 << 20).await.unwrap().messages;
    assert_eq!(
        back.iter().map(|it| it.number).collect::<Vec<_>>(),
        [behind, b]
    );
}
