//! The ways to handle a message that are compared.

use std::any::Any;
use std::fmt;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Result, ensure};
use idem_runtime::Store;
use sqlx::Pool;
use sqlx::pool::PoolOptions;
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::handlers::{body_on_connection, by_hand, vectorised, with_idem};
use crate::statements::Statements;
use crate::workload::{Job, Measurement, Message};

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/Cargo.toml");

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    /// `pool.begin()`, the guard, the write, `commit()`: the baseline.
    Recipe,
    RecipeOnHeldConnection,
    /// The write alone, on the pool.
    NoGuard,
    Peer(&'static str),
    /// A batch that was vectorised by hand.
    Vectorised(usize),
    Single,
    /// A single call, with connection reuse.
    Reusing,
    Batch(usize),
    /// A batch, or for 1 a single call, whose body stages its writes.
    Staged(usize),
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Recipe => write!(f, "hand-written recipe"),
            Self::RecipeOnHeldConnection => write!(f, "recipe, held connection"),
            Self::NoGuard => write!(f, "bare write, no guard"),
            Self::Peer(name) => write!(f, "{name}"),
            Self::Single => write!(f, "idem, single call"),
            Self::Vectorised(size) => write!(f, "vectorised by hand, {size}"),
            Self::Reusing => write!(f, "idem, single call, reuse"),
            Self::Staged(1) => write!(f, "idem, staged single call"),
            Self::Staged(size) => write!(f, "idem, staged batch of {size}"),
            Self::Batch(size) => write!(f, "idem, batch of {size}"),
        }
    }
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
        let pool = pool.clone();
        let mut held = Vec::new();
        for _ in 0..job.workers {
            held.push(Mutex::new(pool.acquire().await?));
        }
        if self != Self::RecipeOnHeldConnection {
            held.clear();
        }
        let (held, store) = (Arc::new(held), Store::open(pool.clone()).await?);
        let store = if self == Self::Reusing {
            store.with_connection_reuse()
        } else {
            store
        };
        let at_once = match self {
            Self::Peer(name) => return run_peer(name, job).await,
            Self::Batch(size) | Self::Staged(size) | Self::Vectorised(size) => size,
            _ => 1,
        };
        let deliver = move |worker: usize, messages: Vec<Message>| {
            let (pool, held, store) = (pool.clone(), Arc::clone(&held), store.clone());
            async move {
                let (first, acquire) = (&messages[0], async || {
                    pool.acquire().await.expect("a connection")
                });
                let result = match self {
                    Self::Recipe => by_hand::<DB>(&mut *acquire().await, first).await,
                    Self::RecipeOnHeldConnection => {
                        by_hand::<DB>(&mut **held[worker].lock().await, first).await
                    }
                    Self::NoGuard => body_on_connection::<DB>(&mut *acquire().await, first).await,
                    Self::Vectorised(_) => {
                        let pool = <dyn Any>::downcast_ref(&pool).expect("PostgreSQL");
                        vectorised(pool, &messages).await
                    }
                    Self::Single | Self::Reusing => with_idem(&store, first, false).await,
                    Self::Staged(1) => with_idem(&store, first, true).await,
                    Self::Peer(_) | Self::Batch(_) | Self::Staged(_) => {
                        let stages = matches!(self, Self::Staged(_));
                        let results = store
                            .batch(&messages, |slot, message| with_idem(slot, message, stages))
                            .await;
                        return results
                            .into_iter()
                            .zip(&messages)
                            .for_each(|(result, message)| expect(result, message));
                    }
                };
                expect(result, first);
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
