//! What pruning removes and what it leaves, on every database and layout.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use idem_runtime::{PruneReport, Store, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{Dialect, TestBackend};
use idem_support::wait::within;
use tokio::sync::Notify;

use crate::harness::{APPLIED, DAY, DUPLICATE, Keeps, age, counts, prune_for, run_now};

database_tests!(
    each_handler_has_its_own_retention,
    a_departed_handler_is_pruned_and_an_unknown_one_is_not,
    six_nodes_remove_exactly_the_expired_claims,
    a_dry_run_counts_and_changes_nothing,
    only_settled_attempts_go_and_only_after_the_retention,
    versions_and_dead_letters_stay,
    a_retention_raised_midway_holds_at_once,
    a_cancelled_prune_leaves_the_pool_clean,
);
database_tests!(servers: pruning_does_not_wait_for_a_running_handler);
database_tests!(postgres:
    a_claim_outlasts_the_last_second_of_its_retention,
    a_run_of_expired_claims_after_live_ones_goes_in_short_transactions,
);

async fn each_handler_has_its_own_retention<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let tenant = store.scoped("tenant");
    for handler in [Keeps::Day, Keeps::Week, Keeps::Forever] {
        handler.expect(&store, "a", APPLIED).await;
    }
    Keeps::Day.expect(&tenant, "a", APPLIED).await;

    age(db, DAY - 3600).await;
    assert_eq!(store.prune().await.unwrap().claims, counts([]));

    age(db, 7200).await;
    Keeps::Day.expect(&store, "a", DUPLICATE).await;
    assert_eq!(store.prune().await.unwrap().claims, counts([("day", 2)]));
    Keeps::Week.expect(&store, "a", DUPLICATE).await;

    age(db, 10_000 * DAY).await;
    assert_eq!(store.prune().await.unwrap().claims, counts([("week", 1)]));
    Keeps::Forever.expect(&store, "a", DUPLICATE).await;
    Keeps::Week.expect(&store, "a", APPLIED).await;
    Keeps::Day.expect(&tenant, "a", APPLIED).await;
}

async fn a_claim_outlasts_the_last_second_of_its_retention(db: &TestDb<sqlx::Postgres>) {
    let store = db.store().await;
    db.set_claim_clock(0).await;
    Keeps::Day.expect(&store, "a", APPLIED).await;
    db.set_claim_clock(DAY).await;
    assert_eq!(store.prune().await.unwrap().claims, counts([]));
    db.set_claim_clock(DAY + 1).await;
    assert_eq!(store.prune().await.unwrap().claims, counts([("day", 1)]));
}

async fn a_run_of_expired_claims_after_live_ones_goes_in_short_transactions(
    db: &TestDb<sqlx::Postgres>,
) {
    let store = db.store().await;
    db.run(
        "INSERT INTO idem_claims (digest, handler, claimed_at)
         SELECT gen_random_uuid(), (SELECT id FROM idem_handlers WHERE name = 'day'), idem_clock() * (n <= 10000)::int
         FROM generate_series(1, 15000) n",
    )
    .await;

    let mut totals = vec![0];
    let prune = store
        .prune()
        .on_progress(|progress| totals.push(progress.removed));
    assert_eq!(prune.await.unwrap().claims, counts([("day", 5000)]));
    assert!(
        totals.windows(2).all(|pair| pair[1] - pair[0] <= 1200),
        "{totals:?}"
    );
}

async fn a_departed_handler_is_pruned_and_an_unknown_one_is_not<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    Keeps::Day.expect(&store, "a", APPLIED).await;
    Keeps::Week.expect(&store, "a", APPLIED).await;
    age(db, 100 * DAY).await;
    db.run(
        "UPDATE idem_handlers SET name = 'departed' WHERE name = 'day';
         DELETE FROM idem_handlers WHERE name = 'week'",
    )
    .await;

    let report = store.prune().await.unwrap();
    assert_eq!(report.claims, counts([("departed", 1)]));
    Keeps::Week.expect(&store, "a", DUPLICATE).await;
}

/// Stores enough claims for several slices, of random handlers and ages. Each one's fingerprint is
/// 1 if it has expired. Returns how many have.
async fn fill<DB: TestBackend>(db: &TestDb<DB>, store: &Store<DB>) -> i64 {
    Keeps::Forever.expect(store, "now", APPLIED).await;
    let now = db.int("SELECT claimed_at FROM idem_claims").await;
    let mut handlers = Vec::new();
    for (name, days) in [("day", 1), ("month", 35), ("forever", i64::MAX)] {
        let id = format!("SELECT id FROM idem_handlers WHERE name = '{name}'");
        handlers.push((db.int(&id).await, days));
    }
    let prefix = if DB::DIALECT == Dialect::Postgres {
        ""
    } else {
        "x"
    };
    let mut random = fastrand::Rng::with_seed(6);
    let mut rows = vec![
        format!("({prefix}'{:032x}',{},0,1)", 0, handlers[0].0),
        format!("({prefix}'{:032x}',{},0,1)", u128::MAX, handlers[0].0),
    ];
    rows.extend((0..8000).map(|_| {
        let ((handler, days), age) = (handlers[random.usize(..3)], random.i64(0..50));
        let (digest, claimed_at) = (random.u128(..), now - age * DAY - DAY / 2);
        let expired = u8::from(age >= days);
        format!("({prefix}'{digest:032x}',{handler},{claimed_at},{expired})")
    }));
    db.run(&format!(
        "INSERT INTO idem_claims (digest, handler, claimed_at, fingerprint) VALUES {}",
        rows.join(",")
    ))
    .await;
    stored(db).await.0
}

/// How many of the claims from [`fill`] are stored: expired ones, and live ones.
async fn stored<DB: TestBackend>(db: &TestDb<DB>) -> (i64, i64) {
    let count = "SELECT count(*) FROM idem_claims WHERE fingerprint =";
    let expired = db.int(&format!("{count} 1")).await;
    (expired, db.int(&format!("{count} 0")).await)
}

fn total(report: &PruneReport) -> i64 {
    report.claims.values().sum::<u64>().try_into().unwrap()
}

async fn six_nodes_remove_exactly_the_expired_claims<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let expired = fill(db, &store).await;
    let nodes = join_all((0..6).map(|_| db.store())).await;

    let prunes = join_all(nodes.iter().map(|node| node.prune().into_future()));
    let claims = async {
        for id in 0..30 {
            Keeps::Day.expect(&store, &id.to_string(), APPLIED).await;
        }
    };
    let (reports, ()) = tokio::join!(prunes, claims);
    let removed = reports.into_iter().map(|report| total(&report.unwrap()));
    assert_eq!(removed.sum::<i64>(), expired);
    assert_eq!(stored(db).await, (0, 8002 - expired));
}

async fn a_dry_run_counts_and_changes_nothing<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let expired = fill(db, &store).await;

    let mut steps = Vec::new();
    let dry_run = store.prune().dry_run().on_progress(|progress| {
        if progress.table.starts_with("idem_claims") && progress.table != "idem_claims_1" {
            steps.push((progress.fraction, progress.removed));
        }
    });
    let foretold = dry_run.await.unwrap();
    assert_eq!((total(&foretold), stored(db).await.0), (expired, expired));
    assert!(steps.len() > 1 && steps.is_sorted(), "{steps:?}");
    assert_eq!(steps.last(), Some(&(1.0, expired.unsigned_abs())));
    assert_eq!(store.prune().await.unwrap().claims, foretold.claims);
}

async fn a_retention_raised_midway_holds_at_once<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let expired = fill(db, &store).await;

    let mut at_deploy = None;
    let prune = store.prune().on_progress(|progress| {
        if progress.removed > 0 && at_deploy.is_none() {
            at_deploy = Some(progress.removed);
            run_now(db, "UPDATE idem_handlers SET retention_secs = NULL");
        }
    });
    let removed = total(&prune.await.unwrap());
    assert_eq!(Some(removed.unsigned_abs()), at_deploy);
    assert!(removed < expired);
    assert_eq!(stored(db).await.0, expired - removed);
}

async fn a_cancelled_prune_leaves_the_pool_clean<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store_on(db.pool(1).await).await;
    let expired = fill(db, &store).await;

    for polls in 1..60 {
        prune_for(polls, &store).await;
        let mut connection = store.pool().acquire().await.unwrap();
        let write = "INSERT INTO effects VALUES ('plain')";
        DB::on_connection(&mut connection, write).await.unwrap();
        let visible = "SELECT count(*) FROM effects WHERE label = 'plain'";
        assert_eq!(db.int(visible).await, i64::from(polls));
    }
    store.prune().await.unwrap();
    assert_eq!(stored(db).await, (0, 8002 - expired));
}

#[idempotent(key = "id", strategy = "dedup_table", name = "hangs")]
async fn hangs<DB: TestBackend>(tx: &mut Tx<DB>, id: u8, running: &Notify) -> Result<()> {
    idem_support::sql::record(&mut *tx, &id.to_string()).await?;
    running.notify_one();
    std::future::pending().await
}

async fn pruning_does_not_wait_for_a_running_handler<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let expired = fill(db, &store).await;
    let running = Notify::new();
    let mut handler = pin!(hangs(&store, 1, &running));
    tokio::select! {
        result = &mut handler => panic!("{result:?}"),
        () = running.notified() => {}
    }

    let impatient = store.clone().with_guard_wait(Duration::ZERO);
    let report = within("pruning", impatient.prune().into_future()).await;
    assert_eq!(total(&report.unwrap()), expired);
}

#[idempotent(key = "id", strategy = "natural", name = "calls")]
async fn calls<DB: TestBackend>(tx: &mut Tx<DB>, id: &str) -> Result<()> {
    tx.outbound_key("charge")?;
    ensure!(id == "commits", "the transaction fails after the call");
    Ok(())
}

async fn only_settled_attempts_go_and_only_after_the_retention<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    assert_eq!(calls(&store, "commits").await.unwrap(), APPLIED);
    calls(&store, "fails").await.unwrap_err();
    let settled = "SELECT settled FROM idem_attempts ORDER BY settled";

    age(db, 35 * DAY - 3600).await;
    assert_eq!(store.prune().await.unwrap().attempts, counts([]));
    assert_eq!(db.column(settled).await, ["0", "1"]);

    age(db, 7200).await;
    let report = store.prune().await.unwrap();
    assert_eq!(report.attempts, counts([("calls", 1)]));
    assert_eq!(db.column(settled).await, ["0"]);
}

struct Change {
    entity_id: u8,
    version: u8,
}

#[idempotent(
    key = "entity_id",
    strategy = "versioned",
    assume_stable = "one change a version",
    name = "projects"
)]
async fn projects<DB: TestBackend>(_: &mut Tx<DB>, change: &Change) -> Result<()> {
    Ok(())
}

async fn versions_and_dead_letters_stay<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let change = Change {
        entity_id: 1,
        version: 1,
    };
    assert_eq!(projects(&store, &change).await.unwrap(), APPLIED);
    db.run(
        "INSERT INTO idem_dead_letters (id, consumer, topic, origin, headers, error, attempts, parked_at)
         SELECT entity, 'projects', '', '', version, '', 1, 0 FROM idem_versions;
         UPDATE idem_handlers SET retention_secs = -1; DELETE FROM idem_retentions",
    )
    .await;

    store.prune().await.unwrap();
    assert_eq!(projects(&store, &change).await.unwrap(), DUPLICATE);
    assert_eq!(db.int("SELECT count(*) FROM idem_dead_letters").await, 1);
}
