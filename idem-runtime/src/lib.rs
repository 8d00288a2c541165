//! Message handlers that are safe under at-least-once delivery.
//!
//! Brokers redeliver. [`#[idempotent]`](idempotent) runs a handler in a sqlx transaction that
//! begins with a guard, so that a message's effects commit once however often it arrives, and
//! gives its outbound calls keys that are the same on every delivery.
//!
//! ```
//! # #[cfg(feature = "sqlite")]
//! # mod example {
//! use idem_runtime::{Outcome, Store, Tx, idempotent};
//! use sqlx::{Sqlite, SqlitePool};
//!
//! struct Deposit {
//!     event_id: String,
//!     amount: i64,
//! }
//!
//! #[idempotent(key = "event_id", strategy = "dedup_table")]
//! async fn credit(tx: &mut Tx<Sqlite>, deposit: &Deposit) -> sqlx::Result<()> {
//!     sqlx::query("INSERT INTO ledger (amount) VALUES (?)")
//!         .bind(deposit.amount)
//!         .execute(&mut *tx)
//!         .await?;
//!     Ok(())
//! }
//!
//! #[tokio::main]
//! # pub
//! async fn main() -> sqlx::Result<()> {
//!     let pool = SqlitePool::connect("sqlite::memory:").await?;
//!     sqlx::query("CREATE TABLE ledger (amount INTEGER)").execute(&pool).await?;
//!     let store = Store::open(pool).await?;
//!
//!     let deposit = Deposit { event_id: "evt_1".into(), amount: 500 };
//!     assert_eq!(credit(&store, &deposit).await?, Outcome::Applied(()));
//!     assert_eq!(credit(&store, &deposit).await?, Outcome::Duplicate);
//!     Ok(())
//! }
//! # }
//! # fn main() {
//! #     #[cfg(feature = "sqlite")]
//! #     example::main().unwrap();
//! # }
//! ```
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `sqlite` (default), `postgres`, `mysql` | That database; `mysql` covers MariaDB |
//! | `sql-checks` (default) | Compile-time checks of the SQL in a handler's body |
//! | `reqwest` | `middleware`, which keys a handler's POST and PATCH requests |
//! | `testing` | `testing`, which proves a handler under redelivery |
//! | `metrics` | Counters and histograms through the `metrics` crate |

// A crate that only passes a `Store<DB>` along selects no database, and leaves their parts unused.
#![cfg_attr(
    not(all(feature = "mysql", feature = "postgres", feature = "sqlite")),
    allow(dead_code)
)]

pub mod admin;
mod backend;
mod batch;
mod call;
pub mod dead_letters;
mod error;
mod fields;
mod flow;
mod guard;
mod handler;
mod key;
mod lease;
mod outbound;
mod outcome;
mod registry;
mod retention;
mod run_on;
mod schema;
mod store;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;
mod tx;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use idem_macros::StableKey;
#[doc = include_str!("fields/idempotent.md")]
pub use idem_macros::idempotent;
pub use sqlx;

pub use crate::backend::Backend;
pub use crate::batch::Slot;
pub use crate::error::{Error, ErrorKind};
pub use crate::fields::StableKey;
#[cfg(feature = "reqwest")]
pub use crate::outbound::middleware;
pub use crate::outbound::{Ambient, OutboundKey, Step};
pub use crate::outcome::Outcome;
pub use crate::retention::{Prune, PruneProgress, PruneReport};
pub use crate::run_on::RunOn;
pub use crate::schema::Layout;
pub use crate::store::Store;
pub use crate::tx::Tx;
