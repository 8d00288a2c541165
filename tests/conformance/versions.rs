//! `versioned` ends on the newest version, whatever the order of arrival.

use std::cmp::Ordering;

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use idem_runtime::{ErrorKind, Outcome, Store, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{Dialect, TestBackend, run};

use crate::contention::stores;
use crate::harness::{APPLIED, DUPLICATE, Handled, STALE, assert_fails};

database_tests!(
    outcomes_follow_versions,
    every_order_ends_on_the_newest,
    a_race_on_a_new_entity_ends_on_the_newest,
    one_version_under_two_keys_is_an_error,
    a_late_update_does_not_undo_a_delete,
    handlers_of_different_streams_keep_their_own_versions,
    a_failed_body_does_not_advance_the_version,
    composite_versions_compare_by_value,
    one_event_goes_to_one_handler_of_a_stream,
    verify_tells_a_second_change_from_a_copy,
    verify_judges_only_what_it_has_seen,
    of_two_racing_changes_with_one_version_one_is_refused,
);

struct Change {
    event_id: String,
    entity_id: u32,
    version: i128,
}

fn change(entity_id: u32, version: i128) -> Change {
    let event_id = format!("{entity_id} v{version}");
    Change {
        event_id,
        entity_id,
        version,
    }
}

#[idempotent(key = "event_id", strategy = "versioned", stream = "orders")]
async fn update<DB: TestBackend>(tx: &mut Tx<DB>, event: &Change) -> Result<()> {
    let Change {
        entity_id, version, ..
    } = event;
    let upsert = match DB::DIALECT {
        Dialect::MySql => "ON DUPLICATE KEY UPDATE",
        _ => "ON CONFLICT (id) DO UPDATE SET",
    };
    let sql =
        format!("INSERT INTO orders VALUES ({entity_id}, {version}) {upsert} version = {version}");
    run(&mut *tx, &sql).await?;
    Ok(())
}

#[idempotent(key = "event_id", strategy = "versioned", stream = "orders")]
async fn delete<DB: TestBackend>(tx: &mut Tx<DB>, event: &Change) -> Result<()> {
    run(
        &mut *tx,
        &format!("DELETE FROM orders WHERE id = {}", event.entity_id),
    )
    .await?;
    Ok(())
}

#[idempotent(key = "event_id", strategy = "versioned")]
async fn observe<DB: TestBackend>(_tx: &mut Tx<DB>, event: &Change) -> Result<()> {
    Ok(())
}

fn outcome_of(against_the_newest: Ordering) -> Outcome<()> {
    match against_the_newest {
        Ordering::Greater => APPLIED,
        Ordering::Equal => DUPLICATE,
        Ordering::Less => STALE,
    }
}

const ORDERS: &str = "CREATE TABLE orders (id INT PRIMARY KEY, version INT NOT NULL)";

async fn orders<DB: TestBackend>(db: &TestDb<DB>) -> Store<DB> {
    db.run(ORDERS).await;
    db.store().await
}

async fn send<DB: TestBackend>(store: &Store<DB>, entity: u32, version: i128) -> Handled {
    update(store, &change(entity, version)).await
}

pub async fn assert_outcomes_follow_versions<DB: TestBackend>(store: &Store<DB>) {
    let (signed, unsigned) = (i128::from(i64::MAX), i128::from(u64::MAX));
    let rising = [
        i128::MIN,
        -10,
        -9,
        -1,
        0,
        9,
        10,
        256,
        signed,
        signed + 1,
        unsigned,
        unsigned + 1,
        i128::MAX,
    ];
    let mut previous = None;
    for version in rising {
        let outcome = async |version| observe(store, &change(1, version)).await.unwrap();
        assert_eq!(outcome(version).await, APPLIED, "{version}");
        assert_eq!(outcome(version).await, DUPLICATE, "{version}");
        if let Some(previous) = previous.replace(version) {
            assert_eq!(outcome(previous).await, STALE, "{previous}");
        }
    }
    assert_eq!(observe(store, &change(2, 0)).await.unwrap(), APPLIED);
}

async fn outcomes_follow_versions<DB: TestBackend>(db: &TestDb<DB>) {
    assert_outcomes_follow_versions(&db.store().await).await;
}

async fn every_order_ends_on_the_newest<DB: TestBackend>(db: &TestDb<DB>) {
    let store = orders(db).await;
    let permutations = [
        [1, 2, 3],
        [1, 3, 2],
        [2, 1, 3],
        [2, 3, 1],
        [3, 1, 2],
        [3, 2, 1],
    ];
    for (entity, versions) in (1..).zip(permutations) {
        let mut newest = 0;
        for version in versions.repeat(2) {
            let expected = outcome_of(version.cmp(&newest));
            assert_eq!(
                send(&store, entity, version).await.unwrap(),
                expected,
                "{versions:?}"
            );
            newest = newest.max(version);
        }
    }
    assert_eq!(db.column("SELECT version FROM orders").await, ["3"; 6]);
}

async fn a_race_on_a_new_entity_ends_on_the_newest<DB: TestBackend>(db: &TestDb<DB>) {
    let store = orders(db).await;
    let mut random = fastrand::Rng::with_seed(1);
    for entity in 1..=12 {
        let mut versions = [0, 1, 2, 3].repeat(2);
        random.shuffle(&mut versions);
        let race = try_join_all(
            versions
                .iter()
                .map(|&version| send(&store, entity, version)),
        );
        let outcomes = versions.iter().zip(race.await.unwrap());

        let mut applied: Vec<_> = outcomes
            .filter(|(_, outcome)| *outcome == APPLIED)
            .collect();
        applied.sort_by_key(|(version, _)| **version);
        assert!(
            applied.is_sorted_by(|a, b| a.0 < b.0),
            "applied twice: {applied:?}"
        );
    }
    assert_eq!(db.column("SELECT version FROM orders").await, ["3"; 12]);
}

async fn one_version_under_two_keys_is_an_error<DB: TestBackend>(db: &TestDb<DB>) {
    let store = orders(db).await;
    assert_eq!(send(&store, 1, 5).await.unwrap(), APPLIED);
    let rival = Change {
        event_id: "another event".to_owned(),
        ..change(1, 5)
    };
    for _ in 0..2 {
        assert_fails(update(&store, &rival).await, ErrorKind::KeyConflict);
        assert_fails(delete(&store, &rival).await, ErrorKind::KeyConflict);
    }
    assert_eq!(send(&store, 1, 5).await.unwrap(), DUPLICATE);
}

async fn a_late_update_does_not_undo_a_delete<DB: TestBackend>(db: &TestDb<DB>) {
    let store = orders(db).await;
    assert_eq!(send(&store, 1, 5).await.unwrap(), APPLIED);
    assert_eq!(delete(&store, &change(1, 7)).await.unwrap(), APPLIED);
    assert_eq!(send(&store, 1, 6).await.unwrap(), STALE);
    assert_eq!(delete(&store, &change(1, 7)).await.unwrap(), DUPLICATE);
    assert_eq!(db.int("SELECT count(*) FROM orders").await, 0);

    assert_eq!(send(&store, 1, 8).await.unwrap(), APPLIED);
    assert_eq!(delete(&store, &change(1, 7)).await.unwrap(), STALE);
    assert_eq!(db.column("SELECT version FROM orders").await, ["8"]);
}

async fn handlers_of_different_streams_keep_their_own_versions<DB: TestBackend>(db: &TestDb<DB>) {
    let store = orders(db).await;
    assert_eq!(send(&store, 1, 5).await.unwrap(), APPLIED);
    assert_eq!(observe(&store, &change(1, 4)).await.unwrap(), APPLIED);
    assert_eq!(send(&store.scoped("tenant"), 1, 3).await.unwrap(), APPLIED);
}

async fn a_failed_body_does_not_advance_the_version<DB: TestBackend>(db: &TestDb<DB>) {
    let store = orders(db).await;
    assert_eq!(send(&store, 1, 1).await.unwrap(), APPLIED);
    db.run("DROP TABLE orders").await;
    assert_fails(send(&store, 1, 3).await, ErrorKind::Database);
    db.run(ORDERS).await;
    assert_eq!(send(&store, 1, 2).await.unwrap(), APPLIED);
    assert_eq!(send(&store, 1, 3).await.unwrap(), APPLIED);
}

struct BinlogRow {
    id: u32,
    file: u16,
    pos: u64,
    row: Option<i32>,
}

#[idempotent(
    key = "id",
    strategy = "versioned",
    assume_stable = "one change a version",
    entity = "id",
    version = "file, pos, row"
)]
async fn replicate<DB: TestBackend>(_tx: &mut Tx<DB>, event: &BinlogRow) -> Result<()> {
    Ok(())
}

async fn composite_versions_compare_by_value<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let mut random = fastrand::Rng::with_seed(2);
    let mut newest = None;
    for step in 0..60 {
        let file = step / 6 + random.u16(8..11);
        let pos = random.choice([9, 10, 255, 256, u64::MAX]).unwrap();
        let row = random.i32(-1..2);
        let version = Some((file, pos, row));
        let expected = outcome_of(version.cmp(&newest));
        let event = BinlogRow {
            id: 1,
            file,
            pos,
            row: Some(row),
        };
        assert_eq!(
            replicate(&store, &event).await.unwrap(),
            expected,
            "{version:?} after {newest:?}"
        );
        newest = newest.max(version);
    }
    let unversioned = BinlogRow {
        id: 1,
        file: 99,
        pos: 0,
        row: None,
    };
    assert_fails(replicate(&store, &unversioned).await, ErrorKind::InvalidKey);
}

async fn one_event_goes_to_one_handler_of_a_stream<DB: TestBackend>(db: &TestDb<DB>) {
    let store = orders(db).await;
    assert_eq!(send(&store, 1, 5).await.unwrap(), APPLIED);
    let refusal = assert_fails(delete(&store, &change(1, 5)).await, ErrorKind::KeyConflict);
    assert!(
        refusal.contains("versions::update` already applied it"),
        "{refusal}"
    );
}

#[derive(Clone, Copy, Debug)]
struct Row {
    id: u32,
    version: u8,
    balance: u8,
}

fn row(id: u32, version: u8, balance: u8) -> Row {
    Row {
        id,
        version,
        balance,
    }
}

#[idempotent(
    key = "id",
    strategy = "versioned",
    entity = "id",
    verify = "balance",
    stream = "rows"
)]
async fn mirror<DB: TestBackend>(_tx: &mut Tx<DB>, row: Row) -> Result<()> {
    anyhow::ensure!(row.balance != FAILING, "the body fails");
    Ok(())
}

const FAILING: u8 = 3;

#[idempotent(key = "id", strategy = "natural")]
async fn relay<DB: TestBackend>(tx: &mut Tx<DB>, row: Row) -> Result<Handled> {
    Ok(mirror(&mut *tx, row).await)
}

async fn verify_tells_a_second_change_from_a_copy<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let mut random = fastrand::Rng::with_seed(3);
    let rows = (0..120).map(|step| {
        row(
            random.u32(1..4),
            step / 24 + random.u8(..2),
            random.u8(..=FAILING),
        )
    });
    let rows: Vec<_> = rows.collect();
    let mut newest = [None; 4];
    let expected = rows.iter().map(|row| {
        let held: &mut Option<Row> = &mut newest[row.id as usize];
        match Some(row.version).cmp(&held.map(|held| held.version)) {
            Ordering::Equal if held.unwrap().balance != row.balance => {
                Err(Some(ErrorKind::KeyConflict))
            }
            Ordering::Greater if row.balance == FAILING => Err(None),
            order => {
                *held = if order.is_gt() { Some(*row) } else { *held };
                Ok(outcome_of(order))
            }
        }
    });
    let expected: Vec<_> = expected.collect();
    assert!(
        expected.contains(&Err(Some(ErrorKind::KeyConflict))) && expected.contains(&Ok(DUPLICATE))
    );

    let (mut alone, mut nested) = (Vec::new(), Vec::new());
    for &row in &rows {
        alone.push(mirror(&store.scoped("alone"), row).await);
        nested.push(
            relay(&store.scoped("nested"), row)
                .await
                .unwrap()
                .applied()
                .unwrap(),
        );
    }
    for results in [alone, nested, store.batch(rows, mirror).await] {
        let kinds = results
            .into_iter()
            .map(|result| result.map_err(|error| ErrorKind::of(&*error)));
        assert_eq!(kinds.collect::<Vec<_>>(), expected);
    }
}

async fn verify_judges_only_what_it_has_seen<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    assert_eq!(mirror(&store, row(1, 1, 1)).await.unwrap(), APPLIED);
    // A release without `verify`, or on format 1, applies the next version and leaves the fingerprint.
    db.run("CREATE TABLE saved AS SELECT * FROM idem_fingerprints")
        .await;
    assert_eq!(mirror(&store, row(1, 2, 2)).await.unwrap(), APPLIED);
    db.run("DELETE FROM idem_fingerprints; INSERT INTO idem_fingerprints SELECT * FROM saved")
        .await;
    assert_eq!(mirror(&store, row(1, 2, 2)).await.unwrap(), DUPLICATE);

    store
        .stream("rows")
        .await
        .unwrap()
        .reset(drop)
        .await
        .unwrap();
    assert_eq!(db.int("SELECT count(*) FROM idem_fingerprints").await, 0);
}

async fn of_two_racing_changes_with_one_version_one_is_refused<DB: TestBackend>(db: &TestDb<DB>) {
    let at_each_level = (1..).zip(stores(db, 4).await);
    for (id, store, version) in
        at_each_level.flat_map(|(id, store)| [1, 2, 3].map(|version| (id, store.clone(), version)))
    {
        let race = [1, 2, 1, 2].map(|balance| mirror(&store, row(id, version, balance)));
        let results = join_all(race).await;
        let kinds = results
            .into_iter()
            .map(|result| format!("{:?}", result.map_err(|error| ErrorKind::of(&*error))));
        let mut kinds: Vec<_> = kinds.collect();
        kinds.sort();
        let conflict = "Err(Some(KeyConflict))";
        assert_eq!(
            kinds,
            [conflict, conflict, "Ok(Applied(()))", "Ok(Duplicate)"]
        );
    }
}
