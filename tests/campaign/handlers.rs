//! The application under test. Every effect adds a row to `ledger`, which has no unique key, and
//! names the delivery that made it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, ensure};
use idem_runtime::{Outcome, RunOn, Store, Tx, idempotent};
use idem_support::sql::{Dialect, TestBackend, run};
use idem_support::stripe::http_client;
use reqwest::StatusCode;

use crate::protocol::{Ack, Delivery, Design, Kind, Message, ROWS};
use crate::worker::Posting;

pub fn schema<DB: TestBackend>() -> String {
    let rows: Vec<_> = (0..ROWS).map(|id| format!("({id})")).collect();
    let rows = rows.join(",");
    let journal = if DB::DIALECT == Dialect::Sqlite {
        "PRAGMA journal_mode = WAL;"
    } else {
        ""
    };
    format!(
        "{journal}
         CREATE TABLE ledger (message BIGINT NOT NULL, delivery BIGINT NOT NULL);
         CREATE TABLE marks (message BIGINT PRIMARY KEY, delivery BIGINT NOT NULL);
         CREATE TABLE seen (message BIGINT PRIMARY KEY);
         CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT NOT NULL DEFAULT 0);
         CREATE TABLE entities (id BIGINT PRIMARY KEY, version BIGINT, setbacks BIGINT NOT NULL DEFAULT 0);
         INSERT INTO accounts (id) VALUES {rows};
         INSERT INTO entities (id) VALUES {rows}"
    )
}

/// A message's writes. Most take two statements, so that half an effect would show too.
fn statements<DB: TestBackend>(
    &Delivery {
        number, message, ..
    }: &Delivery,
) -> Vec<String> {
    let Message {
        id,
        kind,
        row,
        amount,
    } = message;
    let change = match kind {
        Kind::Credit | Kind::Relay | Kind::Charge => {
            format!("UPDATE accounts SET balance = balance + {amount} WHERE id = {row}")
        }
        Kind::Project => format!(
            "UPDATE entities SET setbacks = setbacks + CASE WHEN version >= {id} THEN 1 ELSE 0 END, \
             version = {id} WHERE id = {row}"
        ),
        Kind::Mark => {
            let unless_there = match DB::DIALECT {
                Dialect::MySql => "ON DUPLICATE KEY UPDATE message = message",
                Dialect::Postgres | Dialect::Sqlite => "ON CONFLICT DO NOTHING",
            };
            return vec![format!(
                "INSERT INTO marks VALUES ({id}, {number}) {unless_there}"
            )];
        }
    };
    vec![
        format!("INSERT INTO ledger VALUES ({id}, {number})"),
        change,
    ]
}

/// A body's own error.
#[derive(Debug, thiserror::Error)]
#[error("declined for now")]
pub struct Declined;

/// How many calls of a batch have returned. Bodies that read one value and all committed did so in
/// one transaction.
type Returned = AtomicUsize;

async fn write<DB: TestBackend>(
    tx: &mut Tx<DB>,
    delivery: &Delivery,
    returned: &Returned,
) -> Result<usize> {
    for statement in statements::<DB>(delivery) {
        run(&mut *tx, &statement).await?;
    }
    ensure!(!delivery.fails, Declined);
    Ok(returned.load(Relaxed))
}

#[idempotent(
    key = "message.id",
    strategy = "dedup_table",
    assume_stable = "ids start at 0",
    verify = "message.amount"
)]
async fn credit<DB: TestBackend>(
    tx: &mut Tx<DB>,
    delivery: &Delivery,
    returned: &Returned,
) -> Result<usize> {
    write(tx, delivery, returned).await
}

#[idempotent(
    key = "message.id",
    strategy = "dedup_table",
    assume_stable = "ids start at 0"
)]
async fn relay<DB: TestBackend>(
    tx: &mut Tx<DB>,
    delivery: &Delivery,
    returned: &Returned,
) -> Result<usize> {
    let inner = credit(&mut *tx, delivery, returned).await?;
    Ok(inner.applied().expect("the two claims commit together"))
}

#[idempotent(
    key = "message.id",
    strategy = "dedup_table",
    assume_stable = "ids start at 0"
)]
async fn charge<DB: TestBackend>(
    tx: &mut Tx<DB>,
    delivery: &Delivery,
    returned: &Returned,
    service: &Service<DB>,
) -> Result<usize> {
    let Message { id, amount, .. } = delivery.message;
    let request = service
        .http
        .post(&service.charges_url)
        .form(&[("message", id), ("amount", amount)]);
    let response = request
        .header("Idempotency-Key", tx.outbound_key("charge")?)
        .send()
        .await?;
    ensure!(response.status() != StatusCode::CONFLICT, Declined);
    response.error_for_status()?;
    write(tx, delivery, returned).await
}

#[idempotent(
    key = "message.id",
    strategy = "versioned",
    assume_stable = "ids start at 0",
    entity = "message.row",
    version = "message.id"
)]
async fn project<DB: TestBackend>(
    tx: &mut Tx<DB>,
    delivery: &Delivery,
    returned: &Returned,
) -> Result<usize> {
    write(tx, delivery, returned).await
}

#[idempotent(
    key = "message.id",
    strategy = "natural",
    assume_stable = "ids start at 0"
)]
async fn mark<DB: TestBackend>(
    tx: &mut Tx<DB>,
    delivery: &Delivery,
    returned: &Returned,
) -> Result<usize> {
    write(tx, delivery, returned).await
}

pub struct Service<DB: TestBackend> {
    store: Store<DB>,
    design: Design,
    http: reqwest::Client,
    charges_url: String,
}

impl<DB: TestBackend> Service<DB> {
    pub fn new(store: Store<DB>, posting: &Posting) -> Self {
        Self {
            store,
            design: posting.design,
            http: http_client(),
            charges_url: format!("{}/v1/charges", posting.stripe),
        }
    }

    pub async fn handle(&self, deliveries: &[Delivery]) -> Vec<Result<Ack>> {
        let returned = &Returned::default();
        let results = match deliveries {
            [delivery] => vec![self.dispatch(&self.store, delivery, returned).await],
            _ => {
                self.store
                    .batch(0..deliveries.len(), |slot, index| {
                        self.dispatch(slot, &deliveries[index], returned)
                    })
                    .await
            }
        };
        let readings: Vec<_> = results
            .iter()
            .flatten()
            .filter_map(|outcome| outcome.applied())
            .collect();
        let ack = |outcome| match outcome {
            Outcome::Applied(reading) => Ack::Applied {
                in_group: readings.iter().filter(|&&other| other == reading).count() > 1,
            },
            Outcome::Duplicate => Ack::Duplicate,
            Outcome::Stale => Ack::Stale,
        };
        results.into_iter().map(|result| result.map(ack)).collect()
    }

    async fn dispatch(
        &self,
        on: impl RunOn<DB>,
        delivery: &Delivery,
        returned: &Returned,
    ) -> Result<Outcome<usize>> {
        let result = match delivery.message.kind {
            _ if self.design != Design::Idem => self.without_idem(delivery).await,
            Kind::Credit => credit(on, delivery, returned).await,
            Kind::Relay => relay(on, delivery, returned).await,
            Kind::Charge => charge(on, delivery, returned, self).await,
            Kind::Project => project(on, delivery, returned).await,
            Kind::Mark => mark(on, delivery, returned).await,
        };
        returned.fetch_add(1, Relaxed);
        result
    }

    async fn without_idem(&self, delivery: &Delivery) -> Result<Outcome<usize>> {
        let pool = self.store.pool();
        if self.design == Design::GuardOutside {
            let claim = format!("INSERT INTO seen VALUES ({})", delivery.message.id);
            match DB::on_connection(&mut *pool.acquire().await?, &claim).await {
                Err(sqlx::Error::Database(error)) if error.is_unique_violation() => {
                    return Ok(Outcome::Duplicate);
                }
                claimed => claimed?,
            };
        }
        let mut transaction = pool.begin().await?;
        for statement in statements::<DB>(delivery) {
            DB::on_connection(&mut transaction, &statement).await?;
        }
        transaction.commit().await?;
        Ok(Outcome::Applied(delivery.number))
    }
}
