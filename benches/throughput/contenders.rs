//! The ways to handle a message that are compared.

use std::borrow::Cow;
use std::fmt;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Result, ensure};
use idem_runtime::{RunOn, StableKey, Store, Tx, idempotent};
use sqlx::pool::PoolOptions;
use sqlx::{Connection, Executor, Pool};
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::statements::Statements;
use crate::workload::{EventId, Job, Measurement, Message, Traffic};

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/Cargo.toml");

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    /// `pool.begin()`, the guard, the write, `commit()`: the baseline.
    Recipe,
    RecipeOnHeldConnection,
    /// The write alone, on the pool.
    NoGuard,
    Peer(&'static str),
    Single,
    Batch(usize),
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Recipe => write!(f, "hand-written recipe"),
            Self::RecipeOnHeldConnection => write!(f, "recipe, held connection"),
            Self::NoGuard => write!(f, "bare write, no guard"),
            Self::Peer(name) => write!(f, "{name}"),
            Self::Single => write!(f, "idem, single call"),
            Self::Batch(size) => write!(f, "idem, batch of {size}"),
        }
    }
}

impl StableKey for EventId {
    fn key_text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Uuid(id) => id.key_text(),
            Self::Text(id) => id.key_text(),
        }
    }
}

async fn body<'e, DB: Statements>(
    executor: impl Executor<'e, Database = DB> + 'e,
    message: &Message,
) -> sqlx::Result<()> {
    DB::write(executor, message).await?;
    if message.fails {
        Err(sqlx::Error::RowNotFound)
    } else {
        Ok(())
    }
}

#[idempotent(key = "event_id", strategy = "dedup_table")]
async fn credit<DB: Statements>(tx: &mut Tx<DB>, message: &Message) -> sqlx::Result<()> {
    body(&mut *tx, message).await
}

#[idempotent(key = "event_id", strategy = "dedup_table")]
async fn credit_on_connection<DB: Statements>(
    tx: &mut Tx<DB>,
    message: &Message,
) -> sqlx::Result<()> {
    body(DB::as_executor(tx), message).await
}

#[idempotent(key = "event_id", strategy = "versioned")]
async fn project<DB: Statements>(tx: &mut Tx<DB>, message: &Message) -> sqlx::Result<()> {
    body(&mut *tx, message).await
}

async fn with_idem<DB: Statements>(on: impl RunOn<DB>, traffic: Traffic, message: &Message) {
    let result = match traffic {
        Traffic::Versioned => project(on, message).await,
        Traffic::OnBareConnection => credit_on_connection(on, message).await,
        _ => credit(on, message).await,
    };
    expect(result.map(drop), message);
}

async fn by_hand<DB: Statements>(
    connection: &mut DB::Connection,
    traffic: Traffic,
    message: &Message,
) -> sqlx::Result<()> {
    let mut transaction = connection.begin().await?;
    let guard = if traffic == Traffic::Versioned {
        DB::raise_version
    } else {
        DB::mark_processed
    };
    if guard(&mut transaction, message).await? == 1 {
        body(DB::as_executor(&mut transaction), message).await?;
    }
    transaction.commit().await
}

fn expect(result: sqlx::Result<()>, message: &Message) {
    if !message.fails {
        result.expect("only the messages that are meant to fail do");
    }
}

impl Contender {
    pub async fn run<DB: Statements>(self, job: &Job) -> Result<Measurement> {
        let pool: Pool<DB> = PoolOptions::new()
            .max_connections(job.pool_size())
            .connect(&job.url)
            .await?;
        let measurement = self.run_on(&pool, job).await;
        pool.close().await;
        measurement
    }

    async fn run_on<DB: Statements>(self, pool: &Pool<DB>, job: &Job) -> Result<Measurement> {
        let (traffic, pool) = (job.traffic, pool.clone());
        let mut held = Vec::new();
        for _ in 0..job.workers {
            held.push(Mutex::new(pool.acquire().await?));
        }
        if self != Self::RecipeOnHeldConnection {
            held.clear();
        }
        let (held, store) = (Arc::new(held), Store::open(pool.clone()).await?);
        let at_once = match self {
            Self::Peer(name) => return run_peer(name, job).await,
            Self::Batch(size) => size,
            _ => 1,
        };
        let deliver = move |worker: usize, messages: Vec<Message>| {
            let (pool, held, store) = (pool.clone(), Arc::clone(&held), store.clone());
            async move {
                let (first, acquire) = (&messages[0], async || {
                    pool.acquire().await.expect("a connection")
                });
                match self {
                    Self::Recipe => expect(
                        by_hand::<DB>(&mut *acquire().await, traffic, first).await,
                        first,
                    ),
                    Self::RecipeOnHeldConnection => {
                        expect(
                            by_hand::<DB>(&mut **held[worker].lock().await, traffic, first).await,
                            first,
                        );
                    }
                    Self::NoGuard => expect(
                        body(DB::as_executor(&mut *acquire().await), first).await,
                        first,
                    ),
                    Self::Single => with_idem(&store, traffic, first).await,
                    _ => drop(
                        store
                            .batch(&messages, |slot, message| with_idem(slot, traffic, message))
                            .await,
                    ),
                }
            }
        };
        Ok(job.drive(at_once, deliver).await)
    }
}

/// The peers use sqlx 0.8, so they are a program of their own, which the first run builds.
async fn run_peer(name: &str, job: &Job) -> Result<Measurement> {
    let output = Command::new(env!("CARGO"))
        .args([
            "run",
            "--quiet",
            "--release",
            "--locked",
            "--manifest-path",
            PEERS,
            "--",
            name,
        ])
        .arg(serde_json::to_string(job)?)
        .stdout(Stdio::piped())
        .spawn()?
        .wait_with_output()
        .await?;
    ensure!(output.status.success(), "{name} failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}
