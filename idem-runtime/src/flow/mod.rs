//! The one protocol of a call: record, begin, guard, body, flush, prove, commit.
//!
//! `protocol` has the steps. Lone, grouped and nested calls differ only in their `host`.

mod ambient;
mod attempt;
mod body;
mod executor;
mod flush;
pub(crate) mod guard;
mod host;
mod late;
mod outcome;
mod protocol;
mod run_on;
mod savepoint;
mod slot;
mod statement;
mod telemetry;
mod tx;
mod verdict;

pub use self::ambient::Ambient;
pub(crate) use self::attempt::Use;
pub(crate) use self::body::Surroundings;
pub(crate) use self::flush::Work;
pub use self::outcome::Outcome;
pub(crate) use self::protocol::{Run, enter};
pub use self::run_on::RunOn;
pub use self::slot::Slot;
pub(crate) use self::slot::{Answer, Handback, Position, Request};
pub use self::tx::Tx;
pub(crate) use self::verdict::Verdict;
