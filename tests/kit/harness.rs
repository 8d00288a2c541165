//! What the tests share: messages, a sound handler, and a database that can be made fresh.

use std::fmt::Display;

use idem_runtime::testing::{Failure, Kit};
use idem_runtime::{Slot, Store, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::sql::{TestBackend, record};
use idem_support::wait::PATIENCE;
use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Deserialize)]
pub struct Deposit {
    pub event_id: String,
    pub account: String,
    pub amount: i64,
}

pub const DEPOSITS: [&str; 3] = [
    r#"{"event_id": "a", "account": "ann", "amount": 5}"#,
    r#"{"event_id": "b", "account": "bob", "amount": 7}"#,
    r#"{"event_id": "c", "account": "ann", "amount": 9}"#,
];

#[idempotent(key = "event_id", strategy = "dedup_table")]
pub async fn credit<DB: TestBackend>(tx: &mut Tx<DB>, deposit: &Deposit) -> sqlx::Result<()> {
    record(&mut *tx, &deposit.event_id).await
}

/// A kit that outwaits a loaded machine.
pub fn kit<M: DeserializeOwned>(messages: impl IntoIterator<Item = impl Display>) -> Kit<M> {
    Kit::json(messages).time_limit(PATIENCE).schedules(6)
}

/// Makes `store` fresh by emptying the application's `table` and idem's own.
pub async fn emptied<DB: TestBackend>(
    db: &TestDb<DB>,
    store: &Store<DB>,
    table: &str,
) -> Store<DB> {
    db.run(&format!(
        "DELETE FROM {table}; DELETE FROM idem_claims; DELETE FROM idem_versions"
    ))
    .await;
    store.clone()
}

/// Checks a handler whose state is the `effects` table.
pub async fn check<DB: TestBackend, M, T, E: Display>(
    db: &TestDb<DB>,
    kit: Kit<M>,
    handler: impl AsyncFn(Slot<DB>, &M) -> Result<T, E>,
) -> Result<(), Failure> {
    let store = db.store().await;
    let fresh = async || emptied(db, &store, "effects").await;
    kit.check(fresh, handler, async |_| db.effects().await)
        .await
}

#[track_caller]
pub fn assert_says(verdict: Result<(), Failure>, phrases: &[&str]) {
    let failure = verdict.expect_err("the kit should fail").to_string();
    for phrase in phrases {
        assert!(failure.contains(phrase), "no {phrase:?} in:\n{failure}");
    }
}

/// Requires a failure whose schedule is exactly `steps`.
#[track_caller]
pub fn assert_shown_by(verdict: Result<(), Failure>, steps: &[&str]) {
    let failure = verdict.expect_err("the kit should fail").to_string();
    let schedule = failure
        .lines()
        .skip_while(|line| !line.contains("(seed 1):"));
    let shown: Vec<_> = schedule
        .filter_map(|line| Some(line.split_once(". ")?.1))
        .collect();
    assert_eq!(shown, steps, "{failure}");
}
