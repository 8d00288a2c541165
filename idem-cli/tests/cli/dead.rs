//! `dead list`, `show`, `retry` and `drop`.

use std::time::Duration;

use idem_runtime::Store;
use idem_runtime::dead_letters::{Header, Letter};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use sqlx::types::Uuid;

use crate::harness::{DECLINED, FAILED, NOT_FOUND, idem};

const BODY: &[u8] = b"secret body \xff\x1b[2J";
const ERROR: &str = "bad\n\x1b]0;title\x07 \u{9b}2J \u{202e}";

database_tests!(
    payloads_show_only_when_asked,
    list_pages,
    retry_and_drop_ask_first
);

async fn park<DB: TestBackend>(store: &Store<DB>, consumer: &str) -> Uuid {
    let letter = Letter {
        origin: "partition 0, offset 9".to_owned(),
        topic: "orders".to_owned(),
        key: Some(b"secret key".to_vec()),
        headers: vec![Header::new("authorization", "secret header")],
        body: Some(BODY.to_vec()),
    };
    store
        .dead_letters()
        .park(consumer, letter, ERROR, 3)
        .await
        .unwrap()
}

async fn payloads_show_only_when_asked<DB: TestBackend>(db: &TestDb<DB>) {
    let id = park(&db.store().await, "billing\x1b[31m").await;
    let shown = async |line: &str| {
        let ran = idem(db, &line.replace("ID", &id.to_string()))
            .await
            .exits(0)
            .says("billing");
        ["\x1b", "\x07", "\u{9b}", "\u{202e}", "bad\n"]
            .into_iter()
            .fold(ran, crate::harness::Ran::omits)
    };
    for line in ["status", "dead list", "dead show ID"] {
        shown(line).await.omits("secret");
        shown(&format!("{line} --json"))
            .await
            .omits("secret")
            .json();
    }
    shown("dead show ID --payload")
        .await
        .says("secret key")
        .says("secret header")
        .says("secret body \\xff");

    let json = shown("dead show ID --payload --json").await.json();
    assert_eq!(json["error"], ERROR);
    assert_eq!(json["key"]["text"], "secret key");
    assert_eq!(json["body"]["hex"], hex::encode(BODY));
    assert_eq!(idem(db, &format!("dead show {id} --raw")).await.bytes, BODY);
}

async fn list_pages<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    idem(db, "dead list").await.exits(0).says("No dead letters");
    let [first, other, last] = [
        park(&store, "billing").await,
        park(&store, "mail").await,
        park(&store, "billing").await,
    ];

    let page = idem(db, "dead list --consumer billing --limit 1").await;
    page.says(&format!("--after {first}"))
        .omits(&last.to_string());
    let page = idem(db, &format!("dead list --consumer billing --after {first}")).await;
    page.says(&last.to_string())
        .omits(&other.to_string())
        .omits("--after");
    idem(db, "dead list --consumer biling")
        .await
        .exits(FAILED)
        .says("billing, mail");
    assert_eq!(
        idem(db, "status --json").await.json()["dead_letters"][0]["parked"],
        2
    );
}

async fn retry_and_drop_ask_first<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let [first, second] = [park(&store, "billing").await, park(&store, "billing").await];
    let table = store.dead_letters();
    let counts = async || {
        table
            .counts()
            .await
            .unwrap()
            .pop()
            .map(|count| (count.parked, count.marked))
    };

    for line in [
        format!("dead retry {first}"),
        format!("dead drop {first}"),
        "dead retry --consumer billing".into(),
    ] {
        idem(db, &line).await.exits(DECLINED);
    }
    idem(db, &format!("dead drop {first} {} --yes", Uuid::max()))
        .await
        .exits(NOT_FOUND);
    assert_eq!(counts().await, Some((2, 0)));

    idem(db, &format!("dead retry {second} --yes"))
        .await
        .exits(0);
    let taken = table
        .take_marked("billing", 9, Duration::from_mins(9))
        .await
        .unwrap();
    assert_eq!(
        taken.iter().map(|dead| dead.summary.id).collect::<Vec<_>>(),
        [second]
    );
    idem(db, "dead retry --consumer billing --yes")
        .await
        .exits(0)
        .says("2 dead letters");
    idem(db, &format!("dead drop {first} --yes")).await.exits(0);
    assert_eq!(counts().await, Some((1, 1)));
}
