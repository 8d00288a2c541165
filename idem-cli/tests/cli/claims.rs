//! `lookup`, `forget`, `reset` and `import`.

use std::time::{Duration, SystemTime};

use idem_runtime::Outcome;
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;

use crate::handlers::{APPLIED, Event, cloud, credit, event, upsert};
use crate::harness::{DECLINED, FAILED, NOT_FOUND, idem, run};

database_tests!(
    lookup_says_whether_and_when,
    lookup_gives_the_keys_that_were_sent,
    lookup_shows_an_entitys_version,
    forget_asks_and_then_lets_a_message_apply_again,
    reset_asks_and_then_lets_a_stream_apply_again,
    import_asks_and_then_makes_duplicates,
    import_is_safe_beside_the_handler,
);
database_tests!(sqlite: mistakes_name_their_fix);

async fn lookup_says_whether_and_when<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    credit(&store, "a").await.unwrap();
    credit(&store.scoped("acme").scoped("eu"), "-1")
        .await
        .unwrap();

    let found = idem(db, "lookup billing.credit a -1 --json")
        .await
        .exits(NOT_FOUND)
        .json();
    assert_eq!(
        [&found[0]["processed"], &found[1]["processed"]],
        [true, false]
    );
    let at = humantime::parse_rfc3339(found[0]["claimed_at"].as_str().unwrap()).unwrap();
    assert!(SystemTime::now().duration_since(at).unwrap() < Duration::from_mins(10));

    idem(db, "lookup billing.credit a")
        .await
        .exits(0)
        .says("\"a\": processed at 20");
    idem(db, "lookup billing.credit -1 --scope acme")
        .await
        .exits(NOT_FOUND);
    idem(db, "lookup billing.credit -1 --scope acme --scope eu")
        .await
        .exits(0);
}

async fn lookup_gives_the_keys_that_were_sent<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await.scoped("acme");
    let [charge, refund] = cloud(&store, &event("a")).await.unwrap().applied().unwrap();
    let notify = upsert(&store, &event("a"))
        .await
        .unwrap()
        .applied()
        .unwrap();
    for (arguments, sent) in [
        (
            "orders.upsert a --entity shop --version 0x07 --step notify",
            notify.clone(),
        ),
        ("cloud shop a --step charge", charge),
        ("cloud shop a --step refund a 3", refund),
        (
            "orders.upsert a --entity shop --version 7 --step notify",
            notify,
        ),
    ] {
        let ran = idem(db, &format!("lookup {arguments} --scope acme")).await;
        ran.exits(0).says(sent.as_str());
    }
}

async fn lookup_shows_an_entitys_version<DB: TestBackend>(db: &TestDb<DB>) {
    let change = Event {
        version: -300,
        ..event("a")
    };
    upsert(&db.store().await, &change).await.unwrap();
    let lookup = async |arguments| idem(db, &format!("lookup orders.upsert {arguments}")).await;
    lookup("a --entity shop")
        .await
        .exits(0)
        .says("to version -300");
    lookup("b --entity shop")
        .await
        .exits(NOT_FOUND)
        .says("another message");
    lookup("a --entity shop --version 1").await.exits(NOT_FOUND);
    lookup("a --entity shop --version=-0300").await.exits(0);
    lookup("a --entity shop --version 12C")
        .await
        .exits(FAILED)
        .says("hex after 0x");
    lookup("a").await.exits(NOT_FOUND).says("--entity");
}

async fn forget_asks_and_then_lets_a_message_apply_again<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let tenant = store.scoped("acme");
    let deliver = async || {
        let outcomes = [
            credit(&tenant, "a").await,
            credit(&tenant, "b").await,
            credit(&store, "a").await,
        ];
        outcomes.map(|outcome| outcome.unwrap() == APPLIED)
    };
    deliver().await;

    idem(db, "forget billing.credit a --scope acme")
        .await
        .exits(DECLINED)
        .says("a second time")
        .says("--yes");
    idem(db, "forget billing.credit a typo --scope acme --yes")
        .await
        .exits(NOT_FOUND);
    assert_eq!(deliver().await, [false; 3]);

    let forgot = idem(db, "forget billing.credit a --scope acme --yes --json")
        .await
        .exits(0);
    assert_eq!(forgot.json()["forgotten"], 1);
    assert_eq!(deliver().await, [true, false, false]);
}

async fn reset_asks_and_then_lets_a_stream_apply_again<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let (tenant, change) = (store.scoped("acme"), event("a"));
    let deliver = async || {
        let outcomes = [
            upsert(&store, &change).await,
            upsert(&tenant, &change).await,
        ];
        outcomes.map(|outcome| outcome.unwrap() != Outcome::Duplicate)
    };
    deliver().await;

    idem(db, "reset orders")
        .await
        .exits(DECLINED)
        .says("1 entity version")
        .says("outbound calls");
    idem(db, "reset orders --scope other --yes")
        .await
        .exits(0)
        .says("no versions");
    assert_eq!(deliver().await, [false, false]);
    idem(db, "reset orders --scope acme --yes").await.exits(0);
    assert_eq!(deliver().await, [false, true]);
    assert_eq!(
        idem(db, "reset orders --all-scopes --yes --json")
            .await
            .json()["removed"],
        2
    );
    assert_eq!(deliver().await, [true, true]);
}

async fn import_asks_and_then_makes_duplicates<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await.scoped("acme");
    credit(&store, "a").await.unwrap();
    let import = async |options| {
        let line = format!("import billing.credit - --scope acme {options}");
        run(Some(db.url()), &line, b"a\nb\nc\nb\n").await
    };

    import("").await.exits(DECLINED).says("4 ids");
    import("--dry-run --yes").await.exits(0).says("4 ids");
    idem(db, "lookup billing.credit b --scope acme")
        .await
        .exits(NOT_FOUND);

    import("--yes")
        .await
        .exits(0)
        .says("Imported 2 ids; 2 already had a claim");
    assert_eq!(import("--yes --json").await.json()["imported"], 0);
    assert_eq!(credit(&store, "c").await.unwrap(), Outcome::Duplicate);
    assert_eq!(credit(&store, "d").await.unwrap(), APPLIED);
    idem(db, "lookup billing.credit b").await.exits(NOT_FOUND);
}

async fn import_is_safe_beside_the_handler<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let ids: Vec<_> = (0..1200).map(|number| format!("e{number}")).collect();
    let file = ids.join("\n");
    let import = run(
        Some(db.url()),
        "import billing.credit - --yes --json",
        file.as_bytes(),
    );
    let handle = async {
        for id in ids.iter().step_by(10) {
            credit(&store, id).await.unwrap();
        }
    };
    let (import, ()) = tokio::join!(import, handle);
    assert_eq!(
        import.exits(0).json()["imported"],
        ids.len() - db.effects().await.len()
    );
}

async fn mistakes_name_their_fix<DB: TestBackend>(db: &TestDb<DB>) {
    db.store().await;
    for (line, fix) in [
        ("lookup biling.credit a", "Nearest: \"billing.credit\""),
        ("forget credit a", "Nearest: \"billing.credit\""),
        ("release Cloud a", "Nearest: \"cloud\""),
        ("import brand.new -", "runs `Store::open`"),
        ("import orders.upsert -", "only \"dedup_table\" does"),
        ("import billing.credit no-such-file.csv", "no-such-file.csv"),
        ("forget orders.upsert a", "keeps no claims"),
        ("lookup cloud a", "`source, id`"),
        ("release cloud a", "takes 2 value(s), not 1"),
        (
            "lookup orders.upsert a --step notify",
            "give the message's version",
        ),
        ("lookup orders.upsert a --version v7", "not a version"),
        ("reset ordres", "Nearest: \"orders\""),
        ("reset orders.upsert", "writes the stream \"orders\""),
        ("reset billing.credit", "new `name`"),
    ] {
        idem(db, line).await.exits(FAILED).says(fix);
    }
}
