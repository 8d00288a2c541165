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
//! | `sql-checks` (default) | Compile-time checks of the SQL in a handler's body, and `stage!` |
//! | `reqwest` | `middleware`, which keys a handler's POST and PATCH requests |
//! | `ulid`, `ksuid`, `bson` | `Ulid`, `Ksuid` and `ObjectId` as keys |
//! | `chrono`, `jiff`, `time` | That crate's times as versions |
//! | `sea-orm` | `Tx::orm`, for SeaORM 2 entities inside a handler |
//! | `testing` | `testing`, which proves a handler under redelivery |
//! | `metrics` | Counters and histograms through the `metrics` crate |
//! | `opentelemetry` | The current trace context in the headers of each message for the [`outbox`] |

// A crate that only passes a `Store<DB>` along selects no database, and leaves their parts unused.
#![cfg_attr(
    not(all(
        feature = "mysql",
        feature = "postgres",
        feature = "sql-checks",
        feature = "sqlite"
    )),
    allow(dead_code)
)]

// Each layer uses only those above it. See ARCHITECTURE.md.
mod identity;

mod error;

mod db;

mod tables;

mod store;

mod flow;

mod batch;
#[cfg(feature = "sea-orm")]
mod orm;
mod outbound;
pub mod outbox;
mod replay;
#[cfg(feature = "sql-checks")]
mod staged;
#[cfg(feature = "testing")]
pub mod testing;

mod upkeep;

#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;

#[doc = include_str!("shared_fields.md")]
pub use idem_macros::SharedFields;
pub use idem_macros::StableKey;
#[doc = include_str!("idempotent.md")]
pub use idem_macros::idempotent;
#[cfg(feature = "sql-checks")]
#[doc = include_str!("staged/stage.md")]
pub use idem_macros::stage;
pub use sqlx;

pub use crate::db::{Backend, Isolation};
use crate::error::Result;
pub use crate::error::{Error, ErrorKind};
pub use crate::flow::{Ambient, Outcome, RunOn, Slot, Tx};
pub use crate::identity::{StableKey, looks_unset};
#[cfg(feature = "sea-orm")]
pub use crate::orm::Orm;
#[cfg(feature = "reqwest")]
pub use crate::outbound::middleware;
pub use crate::outbound::{OutboundKey, Reconciled, Step};
pub use crate::outbox::Outgoing;
pub use crate::replay::Reply;
pub use crate::store::{Store, StoreOptions};
pub use crate::tables::schema::Layout;
pub use crate::upkeep::retention::{Prune, PruneProgress, PruneReport};
pub use crate::upkeep::{admin, dead_letters};
