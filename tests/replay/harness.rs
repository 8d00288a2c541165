//! A handler whose every run returns another value, so that a reply shows which run it came from.

use anyhow::{Result, bail};
use idem_runtime::{ErrorKind, Reply, Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::sql::{TestBackend, record};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub const NAME: &str = "replay.pay";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Payment {
    pub id: String,
    pub amount: i64,
    /// What the receipt is to carry.
    pub note: String,
    pub fails: bool,
}

pub fn payment(id: &str) -> Payment {
    Payment {
        id: id.to_owned(),
        ..Payment::default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// The label of the run's row in `effects`.
    pub run: String,
    pub note: String,
}

#[idempotent(
    name = "replay.pay",
    key = "id",
    verify = "amount",
    strategy = "dedup_table",
    replay = "1h"
)]
pub async fn pay<DB: TestBackend>(tx: &mut Tx<DB>, payment: &Payment) -> Result<Receipt> {
    let run = new_label(&payment.id);
    record(&mut *tx, &run).await?;
    if payment.fails {
        bail!("declined");
    }
    let note = payment.note.clone();
    Ok(Receipt { run, note })
}

/// A handler without `replay`, to nest others in.
#[idempotent(name = "replay.outer", key = "id", strategy = "dedup_table")]
pub async fn within<DB: TestBackend, T>(
    tx: &mut Tx<DB>,
    id: &str,
    body: impl AsyncFnOnce(&mut Tx<DB>) -> Result<T>,
) -> Result<T> {
    body(tx).await
}

pub fn new_label(id: &str) -> String {
    format!("{id} {}", Uuid::new_v4())
}

#[track_caller]
pub fn applied<T: std::fmt::Debug>(reply: Result<Reply<T>>) -> T {
    match reply.unwrap() {
        Reply::Applied(value) => value,
        other => panic!("not applied: {other:?}"),
    }
}

pub fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    ErrorKind::of(result.err()?.as_ref())
}

pub async fn stored_replies<DB: TestBackend>(db: &TestDb<DB>) -> i64 {
    db.int("SELECT count(*) FROM idem_replies").await
}

/// Moves every claim and reply so many seconds into the past.
pub async fn age<DB: TestBackend>(db: &TestDb<DB>, seconds: i64) {
    db.run(&format!(
        "UPDATE idem_claims SET claimed_at = claimed_at - {seconds}; \
         UPDATE idem_replies SET stored_at = stored_at - {seconds}"
    ))
    .await;
}
