//! Runs one job of the throughput benchmark on a peer crate, as that crate's documentation shows.

#[allow(dead_code, reason = "peers run only some of the scenarios")]
#[path = "../../throughput/workload.rs"]
mod workload;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use durare::{DurableContext, DurableEngine, PostgresProvider, Tx, WorkflowOptions, params};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;
use uuid::Uuid;

use crate::workload::{EventId, Job, Measurement, Message};

#[tokio::main]
async fn main() -> Result<()> {
    let [_, peer, job] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("the throughput benchmark runs this program");
    };
    let job: Job = serde_json::from_str(job)?;
    let pool = PgPoolOptions::new().max_connections(job.pool_size()).connect(&job.url).await?;
    let measurement = match peer.as_str() {
        "backbone-outbox" => backbone(pool, &job).await?,
        "durare" => durare(pool, &job).await?,
        _ => bail!("no peer is called {peer}"),
    };
    Ok(serde_json::to_writer(std::io::stdout(), &measurement)?)
}

fn uuid(message: &Message) -> Uuid {
    let EventId::Uuid(id) = message.event_id else { panic!("peers run with UUID keys") };
    id
}

async fn backbone(pool: PgPool, job: &Job) -> Result<Measurement> {
    sqlx::query("DROP SCHEMA IF EXISTS backbone CASCADE").execute(&pool).await?;
    backbone_outbox::outbox::migrate(&pool, "backbone").await?;
    let deliver = move |_, messages: Vec<Message>| {
        let pool = pool.clone();
        async move { backbone_credit(&pool, &messages[0]).await.expect("a handled message") }
    };
    Ok(job.drive(1, deliver).await)
}

async fn backbone_credit(pool: &PgPool, message: &Message) -> Result<()> {
    let mut tx = pool.begin().await?;
    if backbone_outbox::inbox::once(&mut *tx, "backbone", "ledger", uuid(message)).await? {
        let insert = sqlx::query("INSERT INTO ledger (amount, account) VALUES ($1, $2)");
        insert.bind(message.amount).bind(message.entity_id).execute(&mut *tx).await?;
    }
    Ok(tx.commit().await?)
}

#[durare::transaction]
async fn write(ctx: &DurableContext, tx: &mut Tx<'_>, amount: i64, account: i64) -> durare::Result<()> {
    tx.execute("INSERT INTO ledger (amount, account) VALUES (?, ?)", &params![amount, account]).await?;
    Ok(())
}

#[durare::workflow]
async fn credit(ctx: DurableContext, entry: (i64, i64)) -> durare::Result<()> {
    write(&ctx, entry.0, entry.1).await
}

async fn durare(pool: PgPool, job: &Job) -> Result<Measurement> {
    let engine = Arc::new(DurableEngine::new(Arc::new(PostgresProvider::from_pool(pool))).await?);
    engine.launch().await?;
    let running = Arc::clone(&engine);
    let deliver = move |_, messages: Vec<Message>| {
        let engine = Arc::clone(&running);
        async move {
            let message = &messages[0];
            let options = WorkflowOptions::with_id(uuid(message).to_string());
            let started = engine.start_with(Credit, (message.amount, message.entity_id), options).await;
            started.expect("a started workflow").await.expect("a handled message");
        }
    };
    let measurement = job.drive(1, deliver).await;
    engine.shutdown(Duration::from_secs(1)).await?;
    Ok(measurement)
}
