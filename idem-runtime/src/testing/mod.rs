//! Proves a handler under redelivery, on its own schema and database.
//!
//! A [`Kit`] delivers each message once to learn the right state. It then repeats that on fresh
//! stores with duplicates, concurrent copies, failures between body and commit, and lost acks, and
//! requires the same state each time. It also checks the handler's keys, and that it
//! publishes the same messages. [`published`] shows those.
//!
//! ```
//! # #[cfg(feature = "sqlite")]
//! # mod example {
//! use idem_runtime::testing::{Failure, Kit};
//! use idem_runtime::{Store, Tx, idempotent};
//! use sqlx::{Sqlite, SqlitePool};
//!
//! #[derive(serde::Deserialize)]
//! struct Deposit {
//!     event_id: String,
//!     amount: i64,
//! }
//!
//! #[idempotent(key = "event_id", strategy = "dedup_table")]
//! async fn credit(tx: &mut Tx<Sqlite>, deposit: &Deposit) -> sqlx::Result<()> {
//!     let insert = sqlx::query("INSERT INTO ledger (amount) VALUES (?)");
//!     insert.bind(deposit.amount).execute(&mut *tx).await?;
//!     Ok(())
//! }
//!
//! async fn fresh_store() -> Store<Sqlite> {
//!     let pool = SqlitePool::connect("sqlite::memory:").await.unwrap();
//!     sqlx::query("CREATE TABLE ledger (amount INTEGER)").execute(&pool).await.unwrap();
//!     Store::open(pool).await.unwrap()
//! }
//!
//! async fn amounts(pool: &SqlitePool) -> Vec<i64> {
//!     sqlx::query_scalar("SELECT amount FROM ledger ORDER BY 1").fetch_all(pool).await.unwrap()
//! }
//!
//! #[tokio::main]
//! # pub
//! async fn main() -> Result<(), Failure> {
//!     Kit::json([r#"{"event_id": "a", "amount": 5}"#, r#"{"event_id": "b", "amount": 7}"#])
//!         .check(fresh_store, credit, amounts)
//!         .await
//! }
//! # }
//! # fn main() {
//! #     #[cfg(feature = "sqlite")]
//! #     example::main().unwrap();
//! # }
//! ```

mod failure;
mod json;
mod keys;
mod outbox;
mod probe;
mod schedule;
mod search;
mod trial;

use std::fmt::{self, Debug, Display};
use std::time::Duration;

use futures_util::FutureExt;
use serde::de::DeserializeOwned;
use sqlx::Pool;

pub use self::failure::Failure;
pub use self::outbox::published;
use self::search::Effort;
use self::trial::Subject;
use crate::{Backend, Slot, Store};

type Decoder<M> = dyn Fn(&[u8]) -> Result<M, String>;

/// Messages of type `M`, and how hard to try a handler with them.
///
/// It holds the messages as they arrive and decodes them anew for every delivery, as a consumer
/// does, so that an id made up while decoding shows.
#[must_use = "a kit does nothing until `check` is awaited"]
pub struct Kit<M> {
    payloads: Vec<Vec<u8>>,
    decode: Box<Decoder<M>>,
    effort: Effort,
    time_limit: Duration,
}

impl<M> Kit<M> {
    /// A kit for JSON messages, given as text or as `serde_json::Value`s, in their producer's order.
    pub fn json(messages: impl IntoIterator<Item = impl Display>) -> Self
    where
        M: DeserializeOwned,
    {
        let payloads = messages.into_iter().map(|message| message.to_string());
        Self::with_decoder(payloads, |payload| serde_json::from_slice(payload))
    }

    /// A kit for payloads in any format, with the application's own way of decoding them.
    ///
    /// Payloads that are JSON get the same key checks as with [`json`](Self::json).
    pub fn with_decoder<E: Display>(
        payloads: impl IntoIterator<Item = impl Into<Vec<u8>>>,
        decode: impl Fn(&[u8]) -> Result<M, E> + 'static,
    ) -> Self {
        Self {
            payloads: payloads.into_iter().map(Into::into).collect(),
            decode: Box::new(move |payload| decode(payload).map_err(|error| format!("{error:#}"))),
            effort: Effort {
                seed: 1,
                random_schedules: 16,
                reorders: false,
            },
            time_limit: Duration::from_secs(20),
        }
    }

    /// Also lets messages, and copies of them, arrive after later ones. Ask for this unless your
    /// broker and your consumer both keep the order.
    pub fn reordering(mut self) -> Self {
        self.effort.reorders = true;
        self
    }

    /// Seeds the random schedules. The default is 1, so that a test tries the same ones each time.
    pub fn seed(mut self, seed: u64) -> Self {
        self.effort.seed = seed;
        self
    }

    /// Sets how many random schedules follow the fixed ones, which try each mishap on each message.
    /// The default is 16.
    pub fn schedules(mut self, count: usize) -> Self {
        self.effort.random_schedules = count;
        self
    }

    /// Sets how long one delivery may take before it counts as hung. The default is 20 seconds.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Runs the checks.
    ///
    /// - `fresh_store` is called before each schedule. It returns a store that has handled nothing,
    ///   with the application's tables in their starting state.
    /// - `handler` is an annotated function, or a closure that passes the slot to one. Any `Ok`
    ///   counts as an ack.
    /// - `observe` reads the state that the messages should leave, in a fixed order, and without
    ///   clock times or generated ids.
    ///
    /// # Errors
    ///
    /// The first fault found. If it takes a schedule to show it, the [`Failure`] has the seed and
    /// that schedule, cut down until nothing more can be left out.
    pub async fn check<DB: Backend, T, E: Display, S: PartialEq + Debug>(
        &self,
        fresh_store: impl AsyncFn() -> Store<DB>,
        handler: impl AsyncFn(Slot<DB>, &M) -> Result<T, E>,
        observe: impl AsyncFn(&Pool<DB>) -> S,
    ) -> Result<(), Failure> {
        let (handler, observe) = (&handler, &observe);
        let subject = Subject {
            fresh_store: &|| fresh_store().boxed_local(),
            decodes: &|payload| (self.decode)(payload).map(drop),
            handle: &|slot, payload| {
                let message = (self.decode)(payload);
                Box::pin(async move {
                    let result = handler(slot, &message?).await;
                    result.map(drop).map_err(|error| format!("{error:#}"))
                })
            },
            observe: &|pool| Box::pin(async move { observe(&pool).await }),
            time_limit: self.time_limit,
        };
        Box::pin(search::find_fault(&subject, &self.payloads, self.effort)).await
    }
}

impl<M> Debug for Kit<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kit")
            .field("messages", &self.payloads.len())
            .field("effort", &self.effort)
            .finish_non_exhaustive()
    }
}
