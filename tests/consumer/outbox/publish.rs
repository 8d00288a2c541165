//! What gets into the outbox, and with which id.

use idem_runtime::testing::published;
use idem_runtime::{ErrorKind, Outcome, Outgoing, Store, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, record};
use sqlx::Postgres;
use uuid::Uuid;

use super::fixture::{ORDERS, labelled, labels, publish, publish_labels};

database_tests!(
    each_strategy_publishes_with_its_commit_and_only_then,
    a_batch_publishes_what_single_calls_would,
    ids_are_frozen_and_tell_equal_messages_apart,
    a_plain_transaction_publishes_with_its_commit_and_only_then,
    any_content_comes_back_as_it_was,
    missing_tables_are_named_with_the_fix,
);
database_tests!(sqlite: what_cannot_be_sent_safely_is_refused);
database_tests!(postgres:
    a_group_publishes_in_one_statement_and_with_no_attempt,
    a_plain_transaction_that_publishes_waits_for_the_disk,
);

#[derive(Clone, Debug)]
struct Plan {
    id: String,
    version: i64,
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
enum Step {
    Publish(String),
    Write,
    Fail,
    /// Its failure is ignored.
    Nest(Plan),
}

fn plan(id: &str, steps: impl Into<Vec<Step>>) -> Plan {
    let (id, steps) = (id.to_owned(), steps.into());
    Plan {
        id,
        version: 1,
        steps,
    }
}

fn say(label: &str) -> Step {
    Step::Publish(label.to_owned())
}

async fn follow<DB: TestBackend>(tx: &mut Tx<DB>, plan: &Plan) -> anyhow::Result<()> {
    for step in &plan.steps {
        match step {
            Step::Publish(label) => tx.publish(labelled(label))?,
            Step::Write => record(&mut *tx, &plan.id).await?,
            Step::Fail => anyhow::bail!("the plan fails"),
            Step::Nest(inner) => drop(Box::pin(once(&mut *tx, inner)).await),
        }
    }
    Ok(())
}

#[idempotent(name = "outbox.once", key = "id", strategy = "dedup_table")]
async fn once<DB: TestBackend>(tx: &mut Tx<DB>, plan: &Plan) -> anyhow::Result<()> {
    follow(tx, plan).await
}

#[idempotent(
    name = "outbox.newest",
    key = "id, version",
    strategy = "versioned",
    entity = "id",
    version = "version"
)]
async fn newest<DB: TestBackend>(tx: &mut Tx<DB>, plan: &Plan) -> anyhow::Result<()> {
    follow(tx, plan).await
}

#[idempotent(name = "outbox.always", key = "id", strategy = "natural")]
async fn always<DB: TestBackend>(tx: &mut Tx<DB>, plan: &Plan) -> anyhow::Result<()> {
    follow(tx, plan).await
}

async fn bodies<DB: TestBackend>(store: &Store<DB>) -> Vec<String> {
    let all = published(store).await.into_iter();
    all.map(|it| String::from_utf8(it.body).unwrap()).collect()
}

async fn each_strategy_publishes_with_its_commit_and_only_then<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let failing = plan("a", [say("lost"), Step::Write, Step::Fail]);
    once(&store, &failing).await.unwrap_err();
    newest(&store, &failing).await.unwrap_err();
    always(&store, &failing).await.unwrap_err();
    assert!(bodies(&store).await.is_empty());

    let nested = plan(
        "a",
        [
            say("before"),
            Step::Nest(plan("b", [say("lost"), Step::Fail])),
            Step::Nest(plan("c", [say("inner")])),
            say("after"),
        ],
    );
    for _ in 0..2 {
        once(&store, &nested).await.unwrap();
        newest(&store, &plan("a", [say("v")])).await.unwrap();
        always(&store, &plan("a", [say("n")])).await.unwrap();
    }
    assert_eq!(bodies(&store).await, ["before", "inner", "after", "v", "n"]);
    // The `natural` handler ran twice, and its second row has the first one's id.
    assert_eq!(db.int("SELECT count(*) FROM idem_outbox").await, 6);
}

fn random_plan(random: &mut fastrand::Rng, depth: u8) -> Plan {
    let step = |_| match random.u8(..12) {
        0 => Step::Fail,
        1 => Step::Write,
        2 if depth < 2 => Step::Nest(random_plan(random, depth + 1)),
        _ => say(&format!("k{}:{}", random.u8(..2), random.u8(..2))),
    };
    let steps = (0..3).map(step).collect();
    Plan {
        id: format!("{depth}-{}", random.u8(..20)),
        version: random.i64(1..4),
        steps,
    }
}

async fn a_batch_publishes_what_single_calls_would<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let take_rows = async || {
        let rows = db.int("SELECT count(*) FROM idem_outbox").await;
        let all = published(&store).await.into_iter();
        let all: Vec<_> = all.map(|it| (it.id, it.key, it.body)).collect();
        db.run("DELETE FROM idem_outbox; DELETE FROM idem_claims; DELETE FROM idem_versions")
            .await;
        (rows, all)
    };
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let plans: Vec<_> = (0..25).map(|_| random_plan(&mut random, 0)).collect();
        let call = async |slot, plan| match seed % 3 {
            0 => once(slot, plan).await.ok(),
            1 => newest(slot, plan).await.ok(),
            _ => always(slot, plan).await.ok(),
        };
        let mut singly = Vec::new();
        for plan in &plans {
            singly.push(call(store.slot(), plan).await);
        }
        let expected = take_rows().await;
        assert!(expected.0 > 10, "seed {seed}");
        assert_eq!(store.batch(&plans, &call).await, singly, "seed {seed}");
        assert_eq!(take_rows().await, expected, "seed {seed}");
    }
}

/// The ids were computed in Python, from `docs/stored-format.md`.
async fn ids_are_frozen_and_tell_equal_messages_apart<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let equals = plan("a", [say("k:x"), say("k:x"), say("x")]);
    once(&store, &equals).await.unwrap();
    let later = Plan {
        version: 7,
        ..plan("a", [say("k:x")])
    };
    newest(&store.scoped("acme"), &later).await.unwrap();
    let ids: Vec<_> = published(&store).await.iter().map(|it| it.id).collect();
    assert_eq!(ids, GOLDEN.map(|id| id.parse::<Uuid>().unwrap()));
}

const GOLDEN: [&str; 4] = [
    "e35ca339-c2bb-8b17-ba6d-153c3f826900",
    "be781791-8673-8f41-a438-d4b61b8d7dc5",
    "0758c3f7-096c-8c17-8f5f-58c88f7f8df3",
    "0a2fa901-3fa0-814f-98df-bb5260310864",
];

async fn a_plain_transaction_publishes_with_its_commit_and_only_then<DB: TestBackend>(
    db: &TestDb<DB>,
) {
    let (store, mut ids) = (db.store().await, Vec::new());
    for commits in [true, false, true] {
        let mut transaction = store.pool().begin().await.unwrap();
        let id = store.publish(&mut *transaction, labelled("same")).await;
        if commits {
            transaction.commit().await.unwrap();
            ids.push(id.unwrap());
        } else {
            transaction.rollback().await.unwrap();
        }
    }
    let stored: Vec<_> = published(&store).await.iter().map(|it| it.id).collect();
    assert_eq!((stored.len(), stored), (2, ids));
}

async fn any_content_comes_back_as_it_was<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, awkward) = (db.store().await, "'; DROP idem_outbox ? $1 $schema \\ é🏦");
    let bytes: Vec<u8> = (0..=255).collect();
    let message = Outgoing::new(awkward, bytes.clone())
        .with_key(awkward)
        .with_header("a", bytes.clone())
        .with_header("a", "");
    let large = (0..5).map(|fill| Outgoing::new(ORDERS, vec![fill; 3_999_000]));
    publish(&store, vec![message.clone()]).await;
    publish(
        &store,
        [message, Outgoing::new(ORDERS, "")]
            .into_iter()
            .chain(large)
            .collect(),
    )
    .await;

    let stored = published(&store).await;
    for it in &stored[..2] {
        assert_eq!(
            (&*it.destination, it.key.as_deref()),
            (awkward, Some(awkward))
        );
        assert_eq!(
            (&it.body, it.headers[0].value.as_ref()),
            (&bytes, Some(&bytes))
        );
        assert_eq!(it.headers[1].value, Some(vec![]));
        assert!(it.published_at.elapsed().unwrap_or_default().as_secs() < 600);
    }
    assert_eq!((&stored[2].key, stored[2].body.len()), (&None, 0));
    assert!((0..5).all(|fill| stored[3 + usize::from(fill)].body == vec![fill; 3_999_000]));

    let many = labels(12_000, 7);
    db.run("DELETE FROM idem_outbox").await;
    publish_labels(&store, &many).await;
    assert!(bodies(&store).await == many);
}

async fn missing_tables_are_named_with_the_fix<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    db.run("DROP TABLE idem_outbox").await;
    let error = once(&store, &plan("a", [say("x")])).await.unwrap_err();
    assert_eq!(ErrorKind::of(&*error), Some(ErrorKind::Schema));
    assert!(error.to_string().contains("idem migrate"), "{error}");
    let silent = once(&store, &plan("a", [Step::Write])).await;
    assert_eq!(silent.unwrap(), Outcome::Applied(()));
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn refusal<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: Uuid,
    messages: Vec<Outgoing>,
) -> sqlx::Result<idem_runtime::Error> {
    let mut refusals = messages.into_iter().filter_map(|it| tx.publish(it).err());
    Ok(refusals.next().expect("a refusal"))
}

#[idempotent(key = "id", strategy = "dedup_table")]
async fn in_a_savepoint<DB: TestBackend>(
    tx: &mut Tx<DB>,
    id: Uuid,
    store: &Store<DB>,
) -> sqlx::Result<idem_runtime::Error> {
    let mut savepoint = tx.begin().await?;
    let refused = store.publish(&mut *savepoint, labelled("x")).await;
    Ok(refused.unwrap_err())
}

async fn what_cannot_be_sent_safely_is_refused<DB: TestBackend>(db: &TestDb<DB>) {
    let (store, plain) = (db.store().await, labelled("secret"));
    let assert_says = |error: idem_runtime::Error, words: &str| {
        let text = error.to_string();
        assert_eq!(error.kind(), ErrorKind::Misuse);
        assert!(text.contains(words) && !text.contains("secret"), "{text}");
    };
    for (message, words) in [
        (Outgoing::new("", "secret"), "cannot name a destination"),
        (Outgoing::new("a\nb", "secret"), "\"a\\nb\" cannot name"),
        (plain.clone().with_key(""), "its key"),
        (plain.clone().with_key("secret\r\nx: y"), "its key"),
        (plain.clone().with_key("k".repeat(256)), "its key"),
        (plain.clone().with_header("a b", ""), "cannot name a header"),
        (plain.clone().with_header("Idem-Id", ""), "the relay sets"),
        (Outgoing::new(ORDERS, vec![0; 4_000_001]), "the limit is"),
    ] {
        let error = refusal(&store, Uuid::new_v4(), vec![message]).await;
        assert_says(error.unwrap().applied().unwrap(), words);
    }
    let error = in_a_savepoint(&store, Uuid::new_v4(), &store).await;
    assert_says(error.unwrap().applied().unwrap(), "Call `tx.publish`");
    let mut connection = store.pool().acquire().await.unwrap();
    let error = store.publish(&mut *connection, plain).await.unwrap_err();
    assert_says(error, "no transaction");
    assert_says(store.scoped("acme").outbox().unwrap_err(), "every scope");
    assert!(bodies(&store).await.is_empty());

    let flood = vec![Outgoing::new(ORDERS, vec![0; 4_000_000]); 17];
    let error = refusal(&store, Uuid::new_v4(), flood).await;
    assert_says(error.unwrap().applied().unwrap(), "over 64 MiB");
}

async fn a_group_publishes_in_one_statement_and_with_no_attempt(db: &TestDb<Postgres>) {
    let store = db.store().await;
    let plans = labels(200, 5);
    let plans: Vec<_> = plans.iter().map(|it| plan(it, [say(it)])).collect();
    let results = store.batch(&plans, once).await;
    assert!(results.iter().all(Result::is_ok));
    let distinct = |of| format!("SELECT count(DISTINCT {of}) FROM idem_outbox");
    let transactions = db.int(&distinct("xmin::text")).await;
    assert!(transactions < 100, "{transactions}");
    assert_eq!(
        db.int(&distinct("(xmin::text, cmin::text)")).await,
        transactions
    );
    assert_eq!(db.int("SELECT count(*) FROM idem_callers").await, 0);
}

async fn a_plain_transaction_that_publishes_waits_for_the_disk(db: &TestDb<Postgres>) {
    let store = db.store().await;
    let mut transaction = store.pool().begin().await.unwrap();
    let lax = sqlx::raw_sql("SET LOCAL synchronous_commit = off");
    lax.execute(&mut *transaction).await.unwrap();
    store
        .publish(&mut transaction, labelled("x"))
        .await
        .unwrap();
    let level = sqlx::query_scalar::<_, String>("SHOW synchronous_commit");
    assert_eq!(level.fetch_one(&mut *transaction).await.unwrap(), "on");
}
