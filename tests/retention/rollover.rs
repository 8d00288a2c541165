//! Copies of a message on both sides of a change to the partitions, at every isolation level.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use idem_runtime::{ErrorKind, Outcome, Store, Tx, idempotent};
use idem_support::database::TestDb;
use sqlx::Postgres;

use crate::harness::{APPLIED, DAY, DUPLICATE, Keeps, Transaction, partitioned, prune_at, stages};

macro_rules! at_every_isolation_level {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            at_every_isolation_level!(@ $test, read_committed, "read committed");
            at_every_isolation_level!(@ $test, repeatable_read, "repeatable read");
            at_every_isolation_level!(@ $test, serializable, "serializable");
        }
    )*};
    (@ $test:ident, $name:ident, $level:literal) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs PostgreSQL"]
        async fn $name() {
            let db = super::partitioned($level).await;
            Box::pin(super::$test(&db)).await;
            db.remove().await;
        }
    };
}

at_every_isolation_level!(
    two_copies_apply_once_in_every_order,
    an_old_snapshot_finds_a_claim_whose_partition_is_dropped,
    copies_race_three_pruners_through_many_days,
);

#[derive(Clone, Copy, Debug)]
enum Step {
    FirstClaims,
    FirstCommits,
    SecondBegins,
    SecondClaims,
    Opens,
    Seals,
}

/// Every way to merge two sequences.
fn interleavings(left: &[Step], right: &[Step]) -> Vec<Vec<Step>> {
    let ([first, left_rest @ ..], [second, right_rest @ ..]) = (left, right) else {
        return vec![[left, right].concat()];
    };
    let after = |step: Step, rests: Vec<Vec<Step>>| {
        rests
            .into_iter()
            .map(move |rest| [vec![step], rest].concat())
    };
    after(*first, interleavings(left_rest, right))
        .chain(after(*second, interleavings(left, right_rest)))
        .collect()
}

async fn two_copies_apply_once_in_every_order(db: &TestDb<Postgres>) {
    use Step::{FirstClaims, FirstCommits, Opens, Seals, SecondBegins, SecondClaims};
    let store = db.store().await;
    let impatient = store.clone().with_guard_wait(Duration::ZERO);
    let copies = interleavings(&[FirstClaims, FirstCommits], &[SecondBegins, SecondClaims]);
    let orders = copies
        .iter()
        .filter(|order| !matches!(order[..], [SecondBegins, SecondClaims, ..]))
        .flat_map(|order| interleavings(order, &[Opens, Seals]));

    let mut ids = Vec::new();
    for order in orders {
        let id = format!("{order:?}");
        db.run("UPDATE idem_partitions SET staged_at = -86400 WHERE stage = 'open'")
            .await;
        // A bystander's transaction lets each prune take one step and no more.
        let mut bystander = Transaction::begin(&store).await;
        assert!(impatient.prune().await.unwrap().postponed);
        let (mut first, mut second) = (None, None);
        for step in order {
            match step {
                FirstClaims => {
                    let first = first.insert(Transaction::begin(&store).await);
                    assert_eq!(first.deliver(Keeps::Week, &id).await.unwrap(), APPLIED);
                }
                FirstCommits => first.take().unwrap().commit().await,
                SecondBegins => second = Some(Transaction::begin(&impatient).await),
                SecondClaims => {
                    let second = second.take().unwrap();
                    assert_not_applied(second.deliver(Keeps::Week, &id).await, &id);
                    second.commit().await;
                }
                Opens | Seals => {
                    let next = Transaction::begin(&store).await;
                    std::mem::replace(&mut bystander, next).commit().await;
                    impatient.prune().await.unwrap();
                }
            }
        }
        bystander.commit().await;
        // The second drops what the first has made one partition too many.
        for _ in 0..2 {
            assert!(!store.prune().await.unwrap().postponed);
        }
        ids.push(id);
    }

    assert_eq!(db.int("SELECT max(part) FROM idem_partitions").await, 76);
    for id in &ids {
        Keeps::Week.expect(&store, id, DUPLICATE).await;
    }
    ids.sort();
    assert_eq!(db.effects().await, ids);
}

#[track_caller]
fn assert_not_applied(result: Result<Outcome<()>>, id: &str) {
    match result {
        Ok(outcome) => assert_eq!(outcome, DUPLICATE, "{id}"),
        Err(error) => assert_eq!(ErrorKind::of(&*error), Some(ErrorKind::Busy), "{error}"),
    }
}

async fn an_old_snapshot_finds_a_claim_whose_partition_is_dropped(db: &TestDb<Postgres>) {
    let store = db.store().await;
    for (handler, id) in [(Keeps::Day, "a"), (Keeps::Day, "b"), (Keeps::Forever, "c")] {
        handler.expect(&store, id, APPLIED).await;
    }
    prune_at(db, &store, DAY).await;

    let old = Transaction::begin(&store).await;
    db.set_claim_clock(3 * DAY).await;
    let impatient = store.clone().with_guard_wait(Duration::ZERO);
    let report = impatient.prune().await.unwrap();
    assert_eq!(old.deliver(Keeps::Forever, "c").await.unwrap(), DUPLICATE);
    assert!(report.postponed);
    old.commit().await;

    assert_eq!(store.prune().await.unwrap().partitions_dropped, 1);
    Keeps::Forever.expect(&store, "c", DUPLICATE).await;
}

async fn copies_race_three_pruners_through_many_days(db: &TestDb<Postgres>) {
    const DAYS: i64 = 12;
    let (today, newest) = (Cell::new(0), Cell::new(0_u32));
    let calendar = async {
        while today.get() < DAYS {
            let claimed = newest.get();
            db.set_claim_clock((today.get() + 1) * DAY).await;
            let moved = format!(
                "SELECT count(*) FROM idem_partitions WHERE part > {} + 1 AND stage = 'open'",
                today.get()
            );
            let has_moved = async || newest.get() > claimed && db.int(&moved).await > 0;
            idem_support::wait::until("a rollover", has_moved).await;
            today.set(today.get() + 1);
        }
    };
    let pruner = async |_| {
        let store = db.store().await;
        while today.get() < DAYS {
            store.prune().await.unwrap();
        }
    };
    // The filler expires, so partitions are dropped and the other claims carried.
    let worker = async |seed| {
        let (store, mut random) = (db.store().await, fastrand::Rng::with_seed(seed));
        while today.get() < DAYS {
            let fresh = newest.get();
            let ids = [fresh, random.u32(..=fresh)].map(|id| id.to_string());
            let mut results = store
                .batch(&ids, |slot, id| Keeps::Forever.deliver(slot, id))
                .await;
            let filler: Vec<_> = (0..4).map(|_| random.u64(..)).collect();
            results.extend(store.batch(filler, passes).await);
            for error in results.into_iter().filter_map(Result::err) {
                assert_eq!(ErrorKind::of(&*error), Some(ErrorKind::Busy), "{error}");
            }
            newest.set(newest.get().max(fresh + 1));
        }
    };
    tokio::join!(
        calendar,
        join_all((0..3).map(pruner)),
        join_all((0..3).map(worker))
    );

    let twice = "SELECT label FROM effects GROUP BY label HAVING count(*) > 1";
    assert_eq!(db.column(twice).await, [""; 0]);
    assert!(db.int("SELECT min(part) FROM idem_partitions").await > 1);
    assert!(db.int("SELECT count(*) FROM idem_claims_0").await > 0);
}

#[idempotent(
    key = "id",
    strategy = "dedup_table",
    name = "passes",
    retention = "2d"
)]
async fn passes(_: &mut Tx<Postgres>, id: u64) -> Result<()> {
    Ok(())
}

#[derive(Clone)]
struct Deposit {
    id: u8,
    amount: u8,
}

#[idempotent(
    key = "id",
    strategy = "dedup_table",
    name = "deposit",
    verify = "amount",
    retention = "7d"
)]
async fn deposit(_: &mut Tx<Postgres>, event: &Deposit) -> Result<()> {
    Ok(())
}

async fn deposit_all(store: &Store<Postgres>, deposits: [(u8, u8); 2]) -> Vec<Option<Outcome<()>>> {
    let deposits = deposits.map(|(id, amount)| Deposit { id, amount });
    let results = store.batch(&deposits, deposit).await;
    results.into_iter().map(Result::ok).collect()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_claim_that_wins_in_only_one_open_partition_leaves_nothing() {
    let db = partitioned("read committed").await;
    let store = db.store().await;
    prune_at(&db, &store, DAY).await;
    deposit_all(&store, [(1, 10), (2, 20)]).await;
    // As a claim sees them that read the stages just before the seal.
    db.run("UPDATE idem_partitions SET stage = 'closing' WHERE part = 1")
        .await;
    assert_eq!(stages(&db).await, ["closing", "open"]);

    let outcomes = deposit_all(&store, [(1, 10), (3, 30)]).await;
    assert_eq!(outcomes, [Some(DUPLICATE), Some(APPLIED)]);
    let outcomes = deposit_all(&store, [(2, 99), (3, 30)]).await;
    assert_eq!(outcomes, [None, Some(DUPLICATE)]);
    assert_eq!(db.int("SELECT count(*) FROM idem_claims_1").await, 1);
    db.remove().await;
}
