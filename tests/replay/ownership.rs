//! A reply answers one claim and one request, whatever other releases have done to the claims.

use idem_runtime::{ErrorKind, Reply};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{Dialect, TestBackend};

use crate::harness::{NAME, Payment, age, applied, kind, pay, payment};

database_tests!(
    other_verified_values_are_a_conflict,
    a_reply_does_not_answer_where_the_claim_cannot_compare,
    a_claim_made_again_has_only_its_own_reply,
    a_claim_made_again_without_replay_has_none,
    an_imported_claim_has_none,
    a_reply_that_no_longer_decodes_is_forgotten,
    a_slot_verifies_its_request,
);

fn of_amount(amount: i64) -> Payment {
    Payment {
        amount,
        ..payment("a")
    }
}

async fn other_verified_values_are_a_conflict<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    applied(pay(&store, &of_amount(5)).await);
    let conflict = Some(ErrorKind::KeyConflict);
    assert_eq!(kind(pay(&store, &of_amount(6)).await), conflict);
    db.run("DELETE FROM idem_replies").await;
    assert_eq!(kind(pay(&store, &of_amount(6)).await), conflict);
}

/// The claim's fingerprint is short, and is compared only while `verify` lists the same fields.
async fn a_reply_does_not_answer_where_the_claim_cannot_compare<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    applied(pay(&store, &of_amount(6)).await);
    let of_six = db.int("SELECT fingerprint FROM idem_claims").await;
    db.run("DELETE FROM idem_claims").await;
    let first = applied(pay(&store, &of_amount(5)).await);

    let one_more_field = || store.slot().verifying("currency");
    for amount in [5, 6] {
        let reply = pay(one_more_field(), &of_amount(amount)).await;
        assert_eq!(reply.unwrap(), Reply::Forgotten);
    }
    let reply = pay(&store, &of_amount(5)).await;
    assert_eq!(reply.unwrap(), Reply::Replayed(first));

    // As if the two amounts' short fingerprints were equal.
    db.run(&format!("UPDATE idem_claims SET fingerprint = {of_six}"))
        .await;
    assert_eq!(pay(&store, &of_amount(6)).await.unwrap(), Reply::Forgotten);
}

async fn a_claim_made_again_has_only_its_own_reply<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, message) = (db.store().await, payment("a"));
    let first = applied(pay(&store, &message).await);
    db.run("DELETE FROM idem_claims").await;
    let second = applied(pay(&store, &message).await);
    assert_ne!(first, second);
    assert_eq!(
        pay(&store, &message).await.unwrap(),
        Reply::Replayed(second)
    );

    db.run("DELETE FROM idem_claims").await;
    let too_large = Payment {
        note: "x".repeat(300_000),
        ..payment("a")
    };
    applied(pay(&store, &too_large).await);
    assert_eq!(pay(&store, &message).await.unwrap(), Reply::Forgotten);
}

/// The statements leave what a release without `replay` would, after it pruned and ran again.
async fn a_claim_made_again_without_replay_has_none<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, message) = (db.store().await, payment("a"));
    applied(pay(&store, &message).await);
    age(db, 10).await;
    db.run("UPDATE idem_claims SET claimed_at = claimed_at + 10")
        .await;
    assert_eq!(pay(&store, &message).await.unwrap(), Reply::Forgotten);
    let handler = store.handler(NAME).await.unwrap();
    assert_eq!(handler.reply(&["a"]).await.unwrap(), None);

    // Within the same second, and with no `verify`.
    db.run("UPDATE idem_claims SET claimed_at = claimed_at - 10, fingerprint = NULL")
        .await;
    assert_eq!(pay(&store, &message).await.unwrap(), Reply::Forgotten);
}

async fn an_imported_claim_has_none<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    applied(pay(&store, &payment("a")).await);
    db.run("DELETE FROM idem_claims").await;
    let kept = applied(pay(&store, &payment("b")).await);

    let handler = store.handler(NAME).await.unwrap();
    let keys = ["a", "b"].map(|id| vec![id.to_owned()]);
    assert_eq!(handler.import(&keys).await.unwrap(), 1);
    assert_eq!(handler.reply(&["a"]).await.unwrap(), None);
    assert_eq!(pay(&store, &payment("a")).await.unwrap(), Reply::Forgotten);
    assert_eq!(
        pay(&store, &payment("b")).await.unwrap(),
        Reply::Replayed(kept)
    );
}

async fn a_reply_that_no_longer_decodes_is_forgotten<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, message) = (db.store().await, payment("a"));
    applied(pay(&store, &message).await);
    let of_an_older_type = match DB::DIALECT {
        Dialect::Sqlite => r#"CAST('{"run": 7}' AS BLOB)"#,
        Dialect::Postgres | Dialect::MySql => r#"'{"run": 7}'"#,
    };
    db.run(&format!(
        "UPDATE idem_replies SET reply = {of_an_older_type}"
    ))
    .await;
    assert_eq!(pay(&store, &message).await.unwrap(), Reply::Forgotten);
    assert_eq!(db.effects().await.len(), 1);
}

async fn a_slot_verifies_its_request<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, message) = (db.store().await, payment("a"));
    let slot = |request| store.slot().verifying(request);
    let first = applied(pay(slot("one"), &message).await);
    assert_eq!(
        pay(&slot("one"), &message).await.unwrap(),
        Reply::Replayed(first)
    );
    let other = pay(&slot("two"), &message).await;
    assert_eq!(kind(other), Some(ErrorKind::KeyConflict));
}
