//! One message handled by idem, and the same by hand.

use std::borrow::Cow;
use std::collections::HashSet;

use idem_runtime::{RunOn, StableKey, Tx, idempotent};
use sqlx::{Connection, Executor, PgPool};
use uuid::Uuid;

use crate::statements::Statements;
use crate::workload::{EventId, Message, Traffic};

impl StableKey for EventId {
    fn key_text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Uuid(id) => id.key_text(),
            Self::Text(id) => id.key_text(),
        }
    }
}

fn ending(message: &Message) -> sqlx::Result<()> {
    if message.fails {
        Err(sqlx::Error::RowNotFound)
    } else {
        Ok(())
    }
}

pub async fn body_on_connection<DB: Statements>(
    connection: &mut DB::Connection,
    message: &Message,
) -> sqlx::Result<()> {
    for write in DB::writes(message) {
        DB::execute(DB::as_executor(connection), write).await?;
    }
    ending(message)
}

async fn body<DB: Statements>(
    tx: &mut Tx<DB>,
    message: &Message,
    stages: bool,
) -> sqlx::Result<()> {
    if stages {
        DB::stage(tx, message);
    } else if message.traffic == Traffic::OnBareConnection {
        return body_on_connection::<DB>(tx, message).await;
    } else {
        for write in DB::writes(message) {
            DB::execute(&mut *tx, write).await?;
        }
    }
    ending(message)
}

#[idempotent(key = "event_id", strategy = "dedup_table")]
async fn credit<DB: Statements>(
    tx: &mut Tx<DB>,
    message: &Message,
    stages: bool,
) -> sqlx::Result<()> {
    body(tx, message, stages).await
}

#[idempotent(key = "event_id", strategy = "versioned")]
async fn project<DB: Statements>(
    tx: &mut Tx<DB>,
    message: &Message,
    stages: bool,
) -> sqlx::Result<()> {
    body(tx, message, stages).await
}

#[idempotent(key = "event_id", strategy = "natural")]
async fn unclaimed<DB: Statements>(
    tx: &mut Tx<DB>,
    message: &Message,
    stages: bool,
) -> sqlx::Result<()> {
    body(tx, message, stages).await
}

#[idempotent(key = "event_id", strategy = "dedup_table")]
async fn outer<DB: Statements>(
    tx: &mut Tx<DB>,
    message: &Message,
    stages: bool,
) -> sqlx::Result<()> {
    credit(tx, message, stages).await.map(drop)
}

#[idempotent(key = "event_id", strategy = "dedup_table")]
async fn charge<DB: Statements>(
    tx: &mut Tx<DB>,
    message: &Message,
    stages: bool,
) -> sqlx::Result<()> {
    tx.outbound_key("charge")?;
    body(tx, message, stages).await
}

pub async fn with_idem<DB: Statements>(
    on: impl RunOn<DB>,
    message: &Message,
    stages: bool,
) -> sqlx::Result<()> {
    let outcome = match message.traffic {
        Traffic::Versioned | Traffic::VersionedUpserts => project(on, message, stages).await,
        Traffic::Natural => unclaimed(on, message, stages).await,
        Traffic::Nested => outer(on, message, stages).await,
        Traffic::CallsOut => charge(on, message, stages).await,
        _ => credit(on, message, stages).await,
    };
    outcome.map(drop)
}

/// The usual recipe.
pub async fn by_hand<DB: Statements>(
    connection: &mut DB::Connection,
    message: &Message,
) -> sqlx::Result<()> {
    let mut transaction = connection.begin().await?;
    let guard = match message.traffic {
        Traffic::Versioned | Traffic::VersionedUpserts => DB::raise_version,
        _ => DB::mark_processed,
    };
    if guard(&mut transaction, message).await? == 1 {
        body_on_connection::<DB>(&mut transaction, message).await?;
    }
    transaction.commit().await
}

/// One claim and one insert for all the messages, as prepared statements over arrays.
pub async fn vectorised(pool: &PgPool, messages: &[Message]) -> sqlx::Result<()> {
    let id = |message: &Message| match message.event_id {
        EventId::Uuid(id) => id,
        EventId::Text(_) => unreachable!("it is benchmarked with UUIDs"),
    };
    // Sorted, so that batches which overlap cannot deadlock.
    let mut ids: Vec<Uuid> = messages.iter().map(id).collect();
    ids.sort_unstable();
    let mut transaction = pool.begin().await?;
    let claim = sqlx::query_scalar::<_, Option<Vec<Uuid>>>(
        "WITH won AS (INSERT INTO processed_events (consumer, event_id) SELECT 'ledger', unnest($1::uuid[]) \
         ON CONFLICT DO NOTHING RETURNING event_id) SELECT array_agg(event_id) FROM won",
    );
    let mut won: HashSet<Uuid> = claim
        .bind(ids)
        .fetch_one(&mut *transaction)
        .await?
        .into_iter()
        .flatten()
        .collect();
    let new = messages.iter().filter(|message| won.remove(&id(message)));
    let (amounts, accounts): (Vec<i64>, Vec<i64>) = new
        .map(|message| (message.amount, message.entity_id))
        .unzip();
    if !amounts.is_empty() {
        let insert = sqlx::query(
            "INSERT INTO ledger (amount, account) SELECT unnest($1::bigint[]), unnest($2::bigint[])",
        );
        transaction
            .execute(insert.bind(amounts).bind(accounts))
            .await?;
    }
    transaction.commit().await
}
