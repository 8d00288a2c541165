//! Retrying, dropping and releasing by filter, and `status --check`.

use std::time::Duration;

use idem_runtime::dead_letters::{Change, Letter};
use idem_runtime::{Store, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use sqlx::types::Uuid;

use crate::handlers::{Event, event};
use crate::harness::{DECLINED, FAILED, NEEDS_PERSON, USAGE, idem};

const TWO_DAYS_MS: u64 = 48 * 3_600_000;

database_tests!(
    filters_choose_what_is_retried_or_dropped,
    old_attempts_are_released_by_handler,
    the_check_fails_while_something_needs_a_person,
);

async fn park<DB: TestBackend>(store: &Store<DB>, consumer: &str, error: &str, count: usize) {
    for _ in 0..count {
        let table = store.dead_letters();
        table
            .park(consumer, Letter::default(), error, 1)
            .await
            .unwrap();
    }
}

async fn postpone<DB: TestBackend>(store: &Store<DB>, consumer: &str) {
    let (id, letter, error) = (Uuid::now_v7(), Letter::default(), "503".to_owned());
    let postpone = Change::Postpone {
        id,
        letter,
        error,
        attempts: 1,
        wait: Duration::ZERO,
    };
    let retries = store.dead_letters().retries(consumer).unwrap();
    retries.change(vec![postpone]).await.unwrap();
}

async fn filters_choose_what_is_retried_or_dropped<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    park(&store, "billing", "status 503", 3).await;
    db.run(&format!(
        "UPDATE idem_dead_letters SET parked_at = parked_at - {TWO_DAYS_MS}"
    ))
    .await;
    park(&store, "billing", "status 503", 12).await;
    park(&store, "billing", "100%_'?", 2).await;
    park(&store, "mail", "status 503", 1).await;
    park(&store.scoped("acme"), "mail", "status 503", 4).await;
    postpone(&store, "billing").await;

    for (filter, matched) in [
        ("--all", 22),
        ("--consumer billing --error 503", 15),
        ("--older-than 1d", 3),
        ("--error %_'?", 2),
        ("--error STATUS", 0),
        ("--scope acme --consumer mail", 4),
    ] {
        let counted = idem(db, &format!("dead drop {filter} --dry-run --json")).await;
        assert_eq!(counted.exits(0).json()["matched"], matched, "{filter}");
    }
    for line in [
        "dead drop",
        "dead drop --yes --rate 5",
        "dead retry --all --rate 0",
        "dead drop --error=",
    ] {
        idem(db, line).await.exits(USAGE);
    }
    idem(db, "dead drop --consumer biling --yes")
        .await
        .exits(FAILED);
    idem(db, "dead drop --all")
        .await
        .exits(DECLINED)
        .says("22 dead letters")
        .says("and 12 more");

    let retried = idem(
        db,
        "dead retry --consumer billing --error 503 --rate 40 --yes --json",
    )
    .await;
    assert_eq!(retried.json()["marked"], 15);
    idem(db, "dead drop --older-than 1d --yes")
        .await
        .says("Dropped 3 ");
    let counts = store.dead_letters().counts().await.unwrap();
    assert_eq!((counts[0].parked, counts[0].marked), (14, 12));

    // A postponed message is no dead letter, and nothing drops it.
    idem(db, "dead drop --all --yes").await.says("Dropped 19 ");
    idem(db, "status")
        .await
        .says("billing has 1 postponed message");
}

macro_rules! failing_after_a_call {
    ($function:ident $name:literal) => {
        #[idempotent(name = $name, key = "id", strategy = "dedup_table")]
        async fn $function<DB: TestBackend>(tx: &mut Tx<DB>, event: &Event) -> anyhow::Result<()> {
            let key = tx.outbound_key("call")?;
            anyhow::bail!("no answer to {key} for {}", event.id)
        }
    };
}
failing_after_a_call!(pay "bulk.pay");
failing_after_a_call!(ship "bulk.ship");

async fn age_attempts<DB: TestBackend>(db: &TestDb<DB>) {
    db.run(&format!(
        "UPDATE idem_attempts SET started_at = started_at - {TWO_DAYS_MS}"
    ))
    .await;
}

async fn old_attempts_are_released_by_handler<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    for id in ["a", "b", "c"] {
        pay(&store, &event(id)).await.unwrap_err();
    }
    ship(&store, &event("a")).await.unwrap_err();
    age_attempts(db).await;
    pay(&store, &event("young")).await.unwrap_err();

    idem(db, "release bulk.pay --yes").await.exits(USAGE);
    idem(db, "release bulk.pya --older-than 1d --yes")
        .await
        .exits(FAILED);
    idem(db, "release --older-than 1d --dry-run")
        .await
        .says("4 messages");
    idem(db, "attempts --handler bulk.pay --older-than 1d")
        .await
        .says("\"c\"")
        .omits("young")
        .omits("ship");
    idem(db, "release bulk.pay --older-than 1d")
        .await
        .exits(DECLINED)
        .says("3 messages");
    idem(db, "release bulk.pay --older-than 1d --rate 20 --yes")
        .await
        .exits(0);

    let left = store.unresolved_attempts(10).await.unwrap();
    let left: Vec<_> = left.iter().map(|attempt| &*attempt.handler).collect();
    assert_eq!(left, ["bulk.ship", "bulk.pay"]);
}

async fn the_check_fails_while_something_needs_a_person<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    pay(&store, &event("a")).await.unwrap_err();
    postpone(&store, "mail").await;
    idem(db, "status --check").await.exits(0);

    park(&store, "billing", "failed", 1).await;
    age_attempts(db).await;
    db.run(&format!(
        "UPDATE idem_dead_letters SET retry_at = retry_at - {TWO_DAYS_MS}"
    ))
    .await;
    idem(db, "status").await.exits(0);
    idem(db, "status --check")
        .await
        .exits(NEEDS_PERSON)
        .says("billing has 1 dead letter")
        .says("mail has 1 postponed message")
        .says("bulk.pay has had an unresolved attempt");
    let json = idem(db, "status --check --json")
        .await
        .exits(NEEDS_PERSON)
        .json();
    assert_eq!(json["problems"].as_array().unwrap().len(), 3);
}
